import csv
import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import cv2
import numpy as np
import onnx
import pytest
from PIL import Image

import digitus
from digitus import Fault, InputError
from digitus.keypoints.geometry.kinematics import Joint, Keypoint, Robot
from digitus.tables import write_csv

CAMERAS, TIPS = ["top", "left", "right"], ["index", "middle", "ring", "thumb"]
pytestmark = pytest.mark.filterwarnings("ignore::digitus.CameraWarning")


def follow(tracker, rgb, depth):
    seen = [tracker.update(*frames, time=number / 30) for number, frames in enumerate(zip(rgb, depth, strict=True))]
    names = "points", "sigma", "ok", "used", "faults", "velocity"
    return SimpleNamespace(**{name: np.array([getattr(one, name) for one in seen]) for name in names})


def confidently_wrong(seen, labels):
    error = np.linalg.norm(seen.points - labels, axis=-1)
    return seen.ok & (error > 0.005) & (error > 5 * seen.sigma.max(-1))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture(scope="module")
def tracked(onnx_file, film):
    return follow(digitus.Tracker(onnx_file), *film[:2])


@pytest.fixture(scope="module")
def table(film, tmp_path_factory):
    """The film as two recordings, of which the second is played backwards and has a blind frame."""
    folder, rows = tmp_path_factory.mktemp("film"), []
    columns = [f"{camera}_{kind}" for kind in ("rgb", "depth") for camera in CAMERAS]
    for number, (rgb, depth) in enumerate(zip(*film[:2], strict=True)):
        for column, frame in zip(columns, [*(rgb * (number != 36)), *depth], strict=True):
            Image.fromarray(frame).save(folder / f"{column}{number}.png")
        time = number if number < 20 else 59 - number
        rows.append([number, number // 20, time / 30, *(f"{column}{number}.png" for column in columns)])
    write_csv(folder / "test.csv", ["id", "group", "time", *columns], rows)
    return folder / "test.csv"


def test_it_beats_single_frames_on_a_hand_at_rest(onnx_file, run, film):
    noise = np.random.default_rng(0).normal(0, 20, film[0].shape)
    rgb, depth = (film[0][5] + noise).clip(0, 255).astype(np.uint8), film[1][[5] * len(noise)]
    single, tracked = digitus.load(run.folder).predict(rgb, depth), follow(digitus.Tracker(onnx_file), rgb, depth)
    assert rms((tracked.points - film[2][5])[10:]) < rms((single.points - film[2][5])[10:])
    assert rms(tracked.points[10:].std(0)) < 0.8 * rms(single.points[10:].std(0))


def test_it_keeps_up_with_a_quick_hand_and_beats_the_differences_of_single_frames(tracked, run, film):
    """Each frame moves by many sigmas, so the earlier ones tell little of the position."""
    single, truth = digitus.load(run.folder).predict(*film[:2]).points, np.gradient(film[2], 1 / 30, axis=0)
    ok = tracked.ok[3:]  # two fingers touch for a while, and are then in doubt
    assert np.median(np.abs(tracked.points - film[2])[3:][ok]) < 1.15 * np.median(np.abs(single - film[2])[3:][ok])
    assert rms((tracked.velocity - truth)[3:][ok]) < rms((30 * np.diff(single, axis=0)[2:] - truth[3:])[ok])
    assert ok.mean() > 0.85 and not confidently_wrong(tracked, film[2]).any()


def test_it_aims_while_it_can_and_a_cut_in_the_film_is_not_followed_blindly(onnx_file, film):
    rows, tracker = np.r_[:8, 18:24, 2:8], digitus.Tracker(onnx_file)
    with mock.patch.object(tracker.model, "measure", wraps=tracker.model.measure) as measure:
        seen = follow(tracker, film[0][rows], film[1][rows])
    aimed = [np.isfinite(call.args[2]).all() for call in measure.call_args_list]
    assert not aimed[0] and all(aimed[3:8]) and aimed[-1] and len(aimed) > len(rows)
    assert not confidently_wrong(seen, film[2][rows]).any() and seen.ok[[13, 19]].all()


def test_a_run_folder_and_its_file_track_alike(tracked, run, film):
    np.testing.assert_array_equal(
        follow(digitus.Tracker(run.folder), film[0][:5], film[1][:5]).points, tracked.points[:5]
    )


@pytest.mark.parametrize("frozen", [[1], [1, 2], [0, 1, 2]])
def test_frozen_cameras_are_named_however_many_they_are(onnx_file, film, frozen, caplog):
    rgb, depth = film[0][:25].copy(), film[1][:25].copy()
    rgb[10:, frozen], depth[10:, frozen] = rgb[9, frozen], depth[9, frozen]
    seen, still = follow(digitus.Tracker(onnx_file), rgb, depth), np.isin(range(3), frozen)
    assert ((seen.faults[13:] & Fault.FROZEN > 0) == still).all() and not seen.used[10:, still].any()
    assert not confidently_wrong(seen, film[2][:25]).any() and caplog.text.count("same frame") == len(frozen)
    assert seen.ok[20:].any() == (len(frozen) < 3) or len(frozen) == 2


def test_two_late_cameras_do_not_outvote_the_third(onnx_file, film):
    rgb, depth = (np.stack([kind[5:, 0], kind[:-5, 1], kind[:-5, 2]], 1) for kind in film[:2])
    seen = follow(digitus.Tracker(onnx_file), rgb, depth)
    assert (seen.faults[25:] & Fault.LATE == [0, Fault.LATE, Fault.LATE]).all()
    assert (seen.used[25:] == [True, False, False]).all()


def test_a_clock_that_steps_back_or_pauses_starts_afresh(onnx_file, tracked, film):
    tracker = digitus.Tracker(onnx_file)
    for time in (-5, 100):
        follow(tracker, film[0][20:23], film[1][20:23])
        seen = tracker.update(film[0][0], film[1][0], time)
        np.testing.assert_array_equal(seen.points, tracked.points[0])
        assert not seen.velocity.any()


def test_a_file_of_the_first_layout_is_tracked_too(onnx_file, film, tmp_path):
    model = onnx.load(onnx_file)
    kept = {
        entry.key: entry.value
        for entry in model.metadata_props
        if entry.key in ("cameras", "keypoints", "inputs", "unit")
    }
    onnx.helper.set_model_props(model, kept | {"format": "1"})
    onnx.save(model, tmp_path / "old.onnx")
    rgb, depth = film[0][:8].copy(), film[1][:8]
    rgb[2:, 1] = rgb[1, 1]
    seen = follow(digitus.Tracker(tmp_path / "old.onnx"), rgb, depth)
    assert np.median(np.abs(seen.points - film[2][:8])) < 0.002 and seen.ok.mean() > 0.9
    assert seen.faults[-1].tolist() == [0, Fault.FROZEN, 0] and not seen.used[2:, 1].any()


def test_bad_input_is_named(onnx_file, film, run, command, tmp_path):
    tracker = digitus.Tracker(onnx_file)
    with pytest.raises(InputError, match="one sample at a time"):
        tracker.update(film[0][:2], film[1][:2])
    with pytest.raises(InputError, match="time is nan"):
        tracker.update(film[0][0], film[1][0], np.nan)
    for arguments, cause in (
        ([run.folder / "run.json", "--camera", "top=a"], "cannot be read as an ONNX file"),
        ([onnx_file], "Give either"),
        ([onnx_file, "--camera", "side=a"], "not among"),
        ([onnx_file, "--camera", "top"], "no source"),
        ([onnx_file, "--camera", f"top={tmp_path / 'gone.avi'}"], "cannot be opened as camera 'top'"),
    ):
        status, _, error = command("track", *arguments)
        assert status == 2 and cause in error


def test_the_command_tracks_videos_with_no_more_than_a_robot_installs(onnx_file, film, tmp_path):
    for view, (name, step) in enumerate({"top": 1, "left": 2}.items()):
        video = cv2.VideoWriter(
            str(tmp_path / f"{name}.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 30 / step, film[0].shape[2:4]
        )
        for picture in film[0][:4:step, view]:
            video.write(np.ascontiguousarray(picture[..., ::-1]))
        video.release()
    barred = "torch", "scipy", "onnx", "PIL", "av", "safetensors", "rich"
    program = f"import sys; sys.modules.update(dict.fromkeys({barred})); from digitus.cli import main; main()"
    cameras = [word for name in ("top", "left") for word in ("--camera", f"{name}={tmp_path / name}.avi")]
    output = subprocess.check_output(
        [sys.executable, "-c", program, "track", onnx_file, *cameras, "--max-sigma-mm", "99"]
    )
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["used"] for line in lines] == [["top", "left"], ["top"]] * 2
    assert [line["time"] for line in lines] == pytest.approx(np.arange(4) / 30)
    assert lines[0]["faults"] == {"top": ["DEPTH"], "left": ["DEPTH"]}  # and not BGR
    assert np.median(np.abs(list(lines[0]["points"].values()) - film[2][0])) < 0.005


def test_a_replay_never_joins_two_recordings(onnx_file, table, tracked):
    seen = list(digitus.track(onnx_file, replay=table))
    assert [one.id for one in seen] == [str(number) for number in (*range(20), *range(39, 19, -1))]
    np.testing.assert_allclose([one.points for one in seen[:20]], tracked.points[:20], atol=1e-6)
    assert not seen[20].velocity.any() and seen[21].velocity.any()


def test_a_table_leaves_out_what_was_not_measured_and_smoothing_fills_it_in(run, table, film, command, tmp_path):
    single = digitus.predict(run, table, tmp_path / "single.csv", uncertainty=True)
    blind = list(csv.DictReader((tmp_path / "single.csv").read_text().splitlines()))[36]
    assert [blind[name] for name in ("ring_x", "ring_x_sigma", "ring_ok", "top_faults")] == ["", "", "0", "1"]
    assert command("predict", run.folder, table, "--out", tmp_path / "smooth.csv", "--smooth")[0] == 0
    points = np.genfromtxt(tmp_path / "smooth.csv", delimiter=",", skip_header=1)[:, 1:].reshape(40, 4, 3)
    assert rms(points - film[2]) < rms(np.delete(single.points - film[2], 36, 0))


def test_a_run_with_a_robot_gives_its_joints_everywhere(run, table, film, tmp_path):
    """A gantry puts each tip anywhere, so its joints are the tip's coordinates."""
    tree = tuple(
        Joint(f"{tip}{at - 1}" if at else "base", f"{tip}{at}", kind="prismatic", axis=tuple(axis), driver=f"{tip}{at}")
        for tip in TIPS
        for at, axis in enumerate(np.eye(3).tolist())
    )
    joints = tuple(joint.driver for joint in tree)
    robot = Robot(tree, "base", joints, ((-1, 1),) * 12, tuple(Keypoint(tip, f"{tip}2") for tip in TIPS))
    run = replace(digitus.load(run.folder).run, robot=robot)
    seen = digitus.Tracker(digitus.export(run, tmp_path / "gantry.onnx").path).update(film[0][0], film[1][0])
    assert seen.to_json()["joints"] == pytest.approx(dict(zip(joints, seen.points.flat, strict=True)), abs=1e-4)
    digitus.predict(run, table, tmp_path / "joints.csv")
    rows = list(csv.DictReader((tmp_path / "joints.csv").read_text().splitlines()))
    assert float(rows[0]["ring1_angle"]) == pytest.approx(float(rows[0]["ring_y"]), abs=1e-4)
    assert [rows[row]["ring_qw"] for row in (0, 36)] == ["1.0", ""] and rows[36]["ring1_angle"] == ""


def test_the_ros_node_publishes_the_trackers_points_to_stand_ins_for_ros(onnx_file, film, tracked):
    class Node:
        def __init__(self, name):
            self.create_subscription, self.create_timer, self.get_logger = mock.Mock(), mock.Mock(), mock.Mock()

        def declare_parameter(self, name, default):
            return SimpleNamespace(value=onnx_file if name == "model" else default)

        def create_publisher(self, *_):
            return mock.Mock()

    names = "rclpy", "rclpy.qos", "geometry_msgs", "sensor_msgs", "sensor_msgs.msg"
    modules = dict.fromkeys(names, mock.Mock()) | {"rclpy.node": mock.Mock(Node=Node)}
    modules["geometry_msgs.msg"] = SimpleNamespace(PointStamped=mock.Mock)
    with pytest.MonkeyPatch.context() as patch:
        for name, module in modules.items():
            patch.setitem(sys.modules, name, module)
        node = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "ros2_node.py"))["TrackerNode"]()
    callbacks = {call.args[1]: call.args[2] for call in node.create_subscription.call_args_list}
    for number in range(3):
        header = SimpleNamespace(stamp=SimpleNamespace(sec=5, nanosec=number * 10**9 // 30))
        for view, camera in enumerate(CAMERAS):
            kinds = {"rgb": ("bgr8", film[0][number, view, ..., ::-1]), "depth": ("16UC1", film[1][number, view])}
            for kind, (encoding, frame) in kinds.items():
                shape = {"height": len(frame), "width": frame.shape[1], "is_bigendian": False}
                callbacks[f"{camera}/{kind}"](
                    SimpleNamespace(header=header, encoding=encoding, data=frame.tobytes(), **shape)
                )
        node.step()
    points = [call.args[0].point for call in node.points[0].publish.call_args_list]
    np.testing.assert_allclose(
        [[one.x, one.y, one.z] for one in points], tracked.points[:3, 0][tracked.ok[:3, 0]], atol=1e-6
    )
