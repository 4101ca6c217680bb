import json
import runpy
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import digitus

LIVE = "examples/live.py"
pytestmark = pytest.mark.filterwarnings("ignore::digitus.CameraWarning")  # so briefly trained, its views may disagree


@pytest.fixture(scope="module")
def live(root):
    return runpy.run_path(str(root / LIVE))


@pytest.fixture(scope="module")
def tracker(live, onnx_file):
    return live["Tracker"](onnx_file, max_sigma_mm=1000)


def test_a_replay_gives_the_python_calls_points_without_torch_or_digitus(root, onnx_file, scene, run, frames):
    barred = "import runpy, sys; sys.modules.update(torch=None, digitus=None, onnx=None); del sys.argv[0]; "
    program = [sys.executable, "-c", barred + "runpy.run_path(sys.argv[0], run_name='__main__')", root / LIVE]
    out = subprocess.check_output([*program, onnx_file, "--replay", scene / "test.csv", "--max-sigma-mm", "1000"])
    lines, model = [json.loads(line) for line in out.splitlines()], digitus.load(run.folder)
    points = [[line["points"][name] for name in model.keypoints] for line in lines]
    seen = model.predict(*frames[:2])
    np.testing.assert_allclose(points, seen.points, atol=5e-5)
    assert [[name in line["used"] for name in model.cameras] for line in lines] == seen.used.tolist()


def test_both_sources_give_rgb(live, tracker, scene, frames, tmp_path):
    """The points would not show it, since the model turns BGR round by itself."""
    rgb, depth, _ = frames
    first = next(live["replay"](scene / "test.csv", tracker.slots))
    np.testing.assert_array_equal(first["left_rgb"], rgb[0, 1])
    np.testing.assert_array_equal(first["left_depth"], depth[0, 1])

    for view, (name, count) in enumerate({"top": 3, "left": 2}.items()):
        video = cv2.VideoWriter(str(tmp_path / f"{name}.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 30, (96, 96))
        for picture in rgb[:count, view]:
            video.write(np.ascontiguousarray(picture[..., ::-1]))
        video.release()
    filmed = list(live["webcams"]({name: str(tmp_path / f"{name}.avi") for name in ("top", "left")}, tracker.slots))
    np.testing.assert_array_equal([sample["top_rgb"] for sample in filmed], rgb[:3, 0])
    assert [tracker(sample)["used"] for sample in filmed] == [["top", "left"], ["top", "left"], ["top"]]


def test_points_are_withheld_when_unsure_or_unseen(live, tracker, onnx_file, scene):
    sample = next(live["replay"](scene / "test.csv", tracker.slots))
    sigma = tracker(sample)["sigma"]
    limit = np.median(list(sigma.values()))
    points = live["Tracker"](onnx_file, max_sigma_mm=1000 * limit)(sample)["points"]
    assert {name for name in points if points[name] is None} == {name for name in sigma if sigma[name] > limit} != set()

    covered = {name: np.ones_like(frame) for name, frame in sample.items()}
    for nothing in (covered, {}):
        seen = tracker(nothing)
        assert seen["used"] == [] and {*seen["points"].values(), *seen["sigma"].values()} == {None}


def test_cameras_that_differ_each_fill_their_own_input(live, tmp_path):
    shapes = {"wide_rgb": (TensorProto.UINT8, [4, 6, 3]), "near_depth": (TensorProto.FLOAT, [2, 2])}
    inputs = [helper.make_tensor_value_info(name, kind, ["batch", *shape]) for name, (kind, shape) in shapes.items()]
    outputs = [helper.make_tensor_value_info("points", TensorProto.FLOAT, None)]
    graph = helper.make_graph([helper.make_node("Identity", ["near_depth"], ["points"])], "rig", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    kinds = {name: {"cameras": name.split("_")[:1], "kind": name.split("_")[1]} for name in shapes}
    helper.set_model_props(model, {"cameras": "[]", "keypoints": "[]", "inputs": json.dumps(kinds), "unit": "m"})
    onnx.save(model, tmp_path / "rig.onnx")
    tracker = live["Tracker"](tmp_path / "rig.onnx")
    assert {name: slot.shape for name, slot in tracker.slots.items()} == {"wide_rgb": (4, 6, 3), "near_depth": (2, 2)}
    assert all(np.shares_memory(tracker.slots[name], tracker.inputs[name]) for name in shapes)


def test_wrong_frames_and_cameras_are_refused_by_name(tracker, script, onnx_file, tmp_path):
    with pytest.raises(ValueError, match=r"top_rgb is \(48, 64, 3\), and was \(96, 96, 3\)"):
        tracker({"top_rgb": np.zeros((48, 64, 3), np.uint8)})
    with pytest.raises(ValueError, match="takes no side_rgb"):
        tracker({"side_rgb": np.zeros((96, 96, 3), np.uint8)})
    status, _, error = script(LIVE, onnx_file, "--camera", f"top={tmp_path / 'gone.avi'}")
    assert status == 2 and "gone.avi' cannot be opened as top_rgb" in error
