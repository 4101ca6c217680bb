import importlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import digitus
from digitus.keypoints.inference.export import ExportError
from digitus.keypoints.inference.export.check import check
from digitus.keypoints.inference.export.inputs import inputs_of
from digitus.keypoints.inference.predictor import InTorch, Model, measurer_of
from digitus.keypoints.models.network import Aim
from digitus.keypoints.models.pipeline import Pipeline
from digitus.keypoints.preprocess.preprocessor import gather
from digitus.keypoints.runtime.frames import samples_of

STORED = Path(__file__).parent / "stored" / "format-1"


@pytest.fixture(scope="module")
def session(onnx_file):
    return onnxruntime.InferenceSession(onnx_file)


@pytest.fixture(scope="module")
def model(run):
    return in_torch(digitus.load(run.folder).run)


def in_torch(run):
    """The Python call runs the graph too, so it would be no check."""
    model = Model(run)
    model.measurer = InTorch(run)
    return model


def assert_same(answer, seen):
    points, sigma, used = answer
    np.testing.assert_allclose(points, seen.points, atol=2.5e-5)
    np.testing.assert_allclose(sigma, seen.sigma, rtol=0.02)
    np.testing.assert_array_equal(used, seen.used)


@pytest.mark.parametrize("batch", [1, 3, 24])
def test_the_file_gives_what_the_python_call_gives_for_any_batch_size(session, model, frames, batch):
    rgb, depth = frames[0][:batch], frames[1][:batch]
    assert_same(session.run(None, {"rgb": rgb, "depth": depth.astype(np.float32)}), model.predict(rgb, depth))


def test_the_file_stands_alone_and_describes_itself(onnx_file, session):
    assert list(onnx_file.parent.iterdir()) == [onnx_file]
    onnx.checker.check_model(onnx_file, full_check=True)
    assert [(one.name, one.type, one.shape) for one in session.get_inputs() + session.get_outputs()] == [
        ("rgb", "tensor(uint8)", ["batch", 3, 96, 96, 3]),
        ("depth", "tensor(float)", ["batch", 3, 96, 96]),
        ("points", "tensor(float)", ["batch", 4, 3]),
        ("sigma", "tensor(float)", ["batch", 4, 3]),
        ("used", "tensor(bool)", ["batch", 3]),
    ]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["keypoints"]) == ["index", "middle", "ring", "thumb"] and metadata["unit"] == "m"
    assert json.loads(metadata["cameras"]) == ["top", "left", "right"]
    assert json.loads(metadata["inputs"])["depth"] == {"kind": "depth", "cameras": ["top", "left", "right"]}
    assert str(Path(digitus.__file__).parent).encode() not in onnx_file.read_bytes()


def assert_portable(path):
    """Past the cast of the colour, no tensor is of a type that a vendor's runtime may lack."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True)
    assert model.ir_version <= 10 and [(x.domain, x.version) for x in model.opset_import] == [("", 18)]
    colours = {given.name for given in model.graph.input if given.name.endswith("rgb")}
    assert {node.op_type for node in model.graph.node if colours & {*node.input}} == {"Cast"}
    graphs, kinds = [model.graph], set()
    for graph in graphs:
        types = {x.name: x.type.tensor_type.elem_type for x in (*graph.value_info, *graph.output)}
        kinds |= {types[name] for node in graph.node for name in node.output} | {x.data_type for x in graph.initializer}
        graphs += [part.g for node in graph.node for part in node.attribute if part.HasField("g")]
    assert len(graphs) > 1
    assert set(map(onnx.TensorProto.DataType.Name, kinds)) <= {"FLOAT", "BOOL", "INT32", "INT64"}


def test_the_graph_computes_in_float32_alone(onnx_file):
    assert_portable(onnx_file)


def test_a_frame_of_zeros_is_a_dropped_frame(session, model, frames):
    rgb, depth = frames[0][:4].copy(), frames[1][:4].astype(np.float32)
    seen = model.predict({"top": rgb[:, 0], "right": rgb[:, 2]}, {"top": depth[:, 0]})
    rgb[:, 1], depth[:, 1:] = 0, 0
    assert_same(session.run(None, {"rgb": rgb, "depth": depth}), seen)
    assert not seen.used[:, 1].any()


@pytest.mark.filterwarnings("ignore::digitus.CameraWarning")
@pytest.mark.parametrize(
    "spoil",
    [
        lambda rgb, depth: (rgb[..., ::-1], depth),
        lambda rgb, depth: (rgb, depth / 1000),
        lambda rgb, depth: (rgb[:, [1, 0, 2]], depth[:, [1, 0, 2]]),
        lambda rgb, depth: (0 * rgb, 0 * depth),
    ],
    ids=["BGR", "metres", "swapped", "all black"],
)
def test_the_file_meets_faulty_frames_as_the_python_call_does(session, model, frames, spoil):
    rgb, depth = spoil(frames[0][:4], frames[1][:4].astype(np.float32))
    seen = model.predict(rgb, depth)
    assert seen.faults.any(1).all()
    assert_same(session.run(None, {"rgb": rgb, "depth": depth}), seen)


@pytest.mark.parametrize("folder", ["format-2/triangulator", "format-3/voter"])
def test_the_graph_takes_an_aim_as_torch_does(folder):
    stored = digitus.load(STORED.parent / folder).run
    session, pipeline, frames = measurer_of(stored, 1), stored.pipeline, stored.examples()[0]
    rgb, depth, present = gather(pipeline.config.views, [frames])
    sample = samples_of([one.rgb for one in frames], [one.depth for one in frames], session.about)[0]
    searched = session.measure(sample).points
    aim = searched[0] + np.float32(0.004)
    for known in ([True] * 4, [True, False, True, False]):
        seen = session.measure(sample, aim=np.where(np.array(known)[:, None], aim, np.nan))
        with torch.inference_mode():
            given = Aim(torch.tensor(aim), torch.tensor(known))
            assert_same(seen[:3], pipeline.predict(pipeline.preprocessor(rgb, depth), present, aim=given))
        assert np.abs(seen.points - searched).max() > 1e-5
    np.testing.assert_array_equal(session.measure(sample, aim=aim[[0, 0, 0, 0]]).points, searched)  # they all clash


def test_the_check_notices_a_tenth_of_a_millimetre(onnx_file, run):
    moved = digitus.load(run.folder).run
    moved.pipeline.centre[0] += 1e-4
    with pytest.raises(ExportError, match=r"differ from the run's by 0\.(09|10)\d mm"):
        check(onnx.load(onnx_file), moved)


def test_the_command_exports_a_regressor_of_the_first_format_quietly(command, tmp_path):
    status, output, error = command("export", STORED / "small", "--out", tmp_path / "small.onnx")
    assert status == 0 and "takes rgb, depth" in output and error == "Converting the model to ONNX.\n"
    with np.load(STORED / "frames.npz") as stored:
        inputs = {"rgb": stored["rgb"][:, :2], "depth": stored["depth"][:, :2].astype(np.float32)}
        (points,) = onnxruntime.InferenceSession(tmp_path / "small.onnx").run(["points"], inputs)
        np.testing.assert_allclose(points, stored["small_points"], atol=2e-5)


def test_cameras_that_differ_in_size_or_kind_have_inputs_of_their_own(tmp_path):
    small = digitus.load(STORED / "small").run
    usual = small.pipeline.config.views[0]
    views = (
        replace(usual, name="wide", rgb_shape=(90, 130), depth_shape=(48, 64), shrink=2),
        replace(usual, name="web cam", depth_shape=None),
        replace(usual, name="tof", rgb_shape=None, depth_shape=(40, 50)),
    )
    torch.manual_seed(0)
    pipeline = Pipeline(replace(small.pipeline.config, views=views, cameras=("wide", "web cam", "tof"))).eval()
    torch.nn.init.normal_(pipeline.network.body[-1].weight, std=0.1)
    mixed, rng = replace(small, pipeline=pipeline), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(digitus.export(mixed, tmp_path / "mixed.onnx").path)
    assert_portable(tmp_path / "mixed.onnx")

    rgb = {view.name: rng.integers(256, size=(2, *view.rgb_shape, 3), dtype=np.uint8) for view in views[:2]}
    depth = {view.name: rng.uniform(400, 900, (2, *view.depth_shape)).astype(np.float32) for view in views[::2]}
    depth["wide"][:, :20] = np.resize([np.nan, np.inf, -np.inf, -1, 0], 64)
    inputs = {f"{name}_rgb": rgb[name] for name in rgb} | {f"{name}_depth": depth[name] for name in depth}
    assert [one.name for one in session.get_inputs()] == ["wide_rgb", "wide_depth", "web cam_rgb", "tof_depth"]
    assert_same(session.run(None, inputs), in_torch(mixed).predict(rgb, depth))
    without = in_torch(mixed).predict(rgb, {"wide": depth["wide"]})
    assert_same(session.run(None, inputs | {"tof_depth": np.full_like(depth["tof"], np.nan)}), without)


def test_a_rig_without_depth_has_no_such_input(model):
    views = [replace(view, depth_shape=None) for view in model.run.pipeline.config.views]
    assert [(given.name, given.places) for given in inputs_of(views)] == [("rgb", (0, 1, 2))]


def test_a_failed_check_writes_nothing_and_keeps_an_older_file(command, onnx_file, run, tmp_path, monkeypatch):
    spoilt = onnx.load(onnx_file)
    for weights in spoilt.graph.node[-1].attribute[0].g.initializer:
        if len(weights.dims) == 2 and min(weights.dims) >= 64:
            weights.CopyFrom(onnx.numpy_helper.from_array(1.1 * onnx.numpy_helper.to_array(weights), weights.name))
    monkeypatch.setattr(
        importlib.import_module("digitus.keypoints.inference.export.model"), "convert", lambda pipeline: spoilt
    )
    spoilt.ClearField("metadata_props")
    (tmp_path / "old.onnx").write_bytes(b"older")
    assert "--overwrite" in command("export", run.folder, "--out", tmp_path / "old.onnx")[2]
    status, *_ = command("export", run.folder, "--out", tmp_path / "old.onnx", "--overwrite")
    assert "was not written" in status
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.onnx": b"older"}


def test_no_other_kind_of_file_is_replaced(command, run, tmp_path):
    for out, cause in ((run.folder / "model.safetensors", "not an .onnx file"), (tmp_path, "is a folder")):
        status, _, error = command("export", run.folder, "--out", out)
        assert status == 2 and cause in error
