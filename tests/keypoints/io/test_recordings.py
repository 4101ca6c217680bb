"""Every layout against one truth: that of recorded/write.py, whose files come from the formats' own writers."""

import json
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.rosbag1 import Reader, Writer
from rosbags.rosbag2 import CompressionFormat, CompressionMode
from rosbags.rosbag2 import Writer as Writer2

from digitus.errors import InputError
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.io.ros.messages import typestore

RECORDED = Path(__file__).parent / "recorded"
TIMES = np.arange(6) / 10
COLOURS = np.array([[200, 30 * n, 40] for n in range(6)], np.uint8)
ANGLES = np.stack([0.2 + TIMES, 0.5 - 2 * TIMES], 1)


def tool(t):
    return np.stack([0.3 * f(0.2 + t) + 0.2 * f(0.7 - t) for f in (np.cos, np.sin)] + [0 * t], -1)


def opened(path, robot=RECORDED / "robot.toml"):
    return open_dataset(path, "train", robot=robot)


def seen(dataset, camera, kind=0):
    return np.array([dataset.read(row, [camera])[0][kind][8, 8] for row in range(len(dataset))], float)


@pytest.mark.parametrize("name", ["ros1.bag", "ros2.mcap", "lerobot-v2.1", "lerobot-v3.0"])
def test_files_of_the_formats_own_writers_give_what_was_written(name, caplog):
    dataset, is_bag = opened(RECORDED / name), name.startswith("ros")
    recordings = [name[:4]] if is_bag else ["0", "1"]
    assert dataset.ids == [f"{one}/{n}" for one in recordings for n in range(6)] and not caplog.text
    numbers = np.arange(len(dataset)) % 6
    np.testing.assert_allclose(dataset.labels[:, 0], tool(TIMES)[numbers], atol=1e-6)
    np.testing.assert_allclose(seen(dataset, "top"), COLOURS[numbers], atol=0 if is_bag else 8)
    np.testing.assert_array_equal(seen(dataset, "side"), COLOURS[numbers])
    if name != "lerobot-v2.1":
        np.testing.assert_allclose(seen(dataset, "top", 1), 500 + 10 * numbers, atol=0 if is_bag else 1)
    if is_bag:
        np.testing.assert_allclose(seen(dataset, "side", 1), 0.5 + numbers / 100, atol=1e-4)
        assert dataset.intrinsics["top"].intrinsics[1, 1] == 21 and dataset.intrinsics["top"].distortion[0] == -0.1


def rewritten(path, edit=lambda topic, message: message, extra=(), mode=None):
    """Copy ros1.bag, uncompressed or to a ROS 2 folder with SQLite, with `edit` applied to each message."""
    old, is_ros1, connections = typestore(True), path.suffix == ".bag", {}
    with Reader(RECORDED / "ros1.bag") as reader:
        found = [(one.topic, at, old.deserialize_ros1(raw, one.msgtype)) for one, at, raw in reader.messages()]
    writer = Writer(path) if is_ros1 else Writer2(path, version=9)
    if mode:
        writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        for topic, at, message in (*found, *extra):
            if (message := edit(topic, message)) is not None and (is_ros1 or "info" not in topic):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=typestore(is_ros1))
                raw = old.serialize_ros1(message, kind)
                writer.write(connections[topic], at, raw if is_ros1 else typestore(False).ros1_to_cdr(raw, kind))
    return path


@pytest.mark.parametrize("mode", [None, CompressionMode.MESSAGE, CompressionMode.FILE])
def test_a_ros_2_folder_with_sqlite_is_read_however_it_is_compressed(tmp_path, mode):
    dataset = opened(rewritten(tmp_path / "monday", mode=mode))
    np.testing.assert_allclose(dataset.labels[:, 0], tool(TIMES), atol=1e-6)
    np.testing.assert_array_equal(seen(dataset, "top"), COLOURS)


@pytest.mark.parametrize("name", ["ros1.bag", "ros2.mcap", "plain.bag"])
def test_a_bag_that_a_crash_cut_off_gives_its_whole_frames_and_says_so(tmp_path, name, caplog):
    whole = (rewritten(tmp_path / name) if name == "plain.bag" else RECORDED / name).read_bytes()
    (cut := tmp_path / f"cut{Path(name).suffix}").write_bytes(whole[: len(whole) * 3 // 5])
    dataset = opened(cut)
    assert len(dataset) >= 2 and "cut short" in caplog.text
    np.testing.assert_allclose(dataset.labels[:2, 0], tool(TIMES[:2]), atol=1e-6)
    np.testing.assert_array_equal(dataset.read(1, ["top"])[0].rgb[0, 0], COLOURS[1])


@given(st.sampled_from(["ros1.bag", "ros2.mcap"]), st.floats(0, 1), st.binary(max_size=8), st.floats(0.3, 1))
def test_a_damaged_bag_gives_samples_or_a_clear_error(tmp_path_factory, name, place, junk, kept):
    content = bytearray((RECORDED / name).read_bytes())
    content[(start := int(place * len(content))) : start + len(junk)] = junk
    (path := tmp_path_factory.mktemp("bag") / name).write_bytes(content[: int(kept * len(content))])
    try:
        dataset = opened(path)
    except InputError as error:
        assert name in str(error)
    else:
        assert np.nanmax(np.linalg.norm(dataset.labels, axis=-1)) <= 0.5 + 1e-9


def test_a_camera_on_another_clock_is_matched_by_receipt(tmp_path, caplog):
    def edit(topic, message):
        if topic.startswith("/side"):
            message.header.stamp.sec -= 1000
        return message

    dataset = opened(rewritten(tmp_path / "day.bag", edit))
    np.testing.assert_array_equal(seen(dataset, "side"), COLOURS)
    assert "is moved to its clock" in caplog.text


@pytest.mark.parametrize("source", ["tf", "pose"])
def test_without_a_robot_the_labels_are_poses_or_the_ends_of_tf(tmp_path, source):
    types, extra = typestore(True).types, []

    def new(kind, *fields):
        return types[f"geometry_msgs/msg/{kind}"](*fields)

    def header(at, frame):
        return types["std_msgs/msg/Header"](0, types["builtin_interfaces/msg/Time"](*divmod(at, 10**9)), frame)

    def edge(at, parent, child, x, angle):
        turn = new("Quaternion", 0, 0, np.sin(angle / 2), np.cos(angle / 2))
        return new("TransformStamped", header(at, parent), child, new("Transform", new("Vector3", x, 0, 0), turn))

    for ms in range(-20, 600, 20):
        at, t, tree = 1_730_000_000 * 10**9 + ms * 10**6, ms / 1000, types["tf2_msgs/msg/TFMessage"]
        if source == "pose":
            pose = new("Pose", new("Point", *tool(np.array(t))), new("Quaternion", 0, 0, 0, 1))
            extra += [(topic, at, new("PoseStamped", header(at, "base"), pose)) for topic in ("/tool/pose", "/goal")]
        else:
            moving = [edge(at, "base_link", "upper", 0, 0.2 + t), edge(at, "upper", "lower", 0.3, 0.5 - 2 * t)]
            fixed = [edge(at, "lower", "tool", 0.2, 0), edge(at, "lower", "camera_link", 0.1, 0)]
            extra += [("/tf", at, tree(moving)), ("/tf_static", at, tree(fixed))][: 1 + (ms == 0)]
    dataset = opened(rewritten(tmp_path / "day.bag", extra=extra), None)
    assert dataset.keypoints == ["tool"]
    np.testing.assert_allclose(dataset.labels[:, 0], tool(TIMES), atol=1e-6)


def test_a_lerobot_set_with_a_missing_episode_and_nested_names_uses_the_rest(tmp_path, caplog):
    root = shutil.copytree(RECORDED / "lerobot-v2.1", tmp_path / "set")
    next(root.glob("data/*/episode_000000.parquet")).unlink()
    info = json.loads((root / "meta/info.json").read_text())
    info["features"]["observation.state"]["names"] = {"motors": [["shoulder", "elbow"]]}
    (root / "meta/info.json").write_text(json.dumps(info))
    dataset = opened(root)
    assert dataset.groups == 6 * ["1"] and "lists 1 that have no log" in caplog.text
    np.testing.assert_allclose(dataset.labels[:, 0], tool(TIMES), atol=1e-6)


def test_a_video_that_is_a_frame_longer_than_its_log_loses_that_frame(tmp_path, caplog):
    import pyarrow.parquet as pq

    root = shutil.copytree(RECORDED / "lerobot-v2.1", tmp_path / "set")
    path = next(root.glob("data/*/episode_000000.parquet"))
    pq.write_table(pq.read_table(path).slice(0, 5), path)
    np.testing.assert_allclose(seen(opened(root), "top"), [*COLOURS[:5], *COLOURS], atol=8)
    assert "6 frames of episode 0 for 5 rows" in caplog.text


@given(st.lists(st.integers(0, 11), max_size=8))
def test_a_videos_frames_are_the_same_in_any_order(rows):
    dataset = opened(RECORDED / "lerobot-v3.0")
    for row in rows:
        np.testing.assert_allclose(dataset.read(row, ["top"])[0].rgb[8, 8].astype(int), COLOURS[row % 6], atol=8)


@pytest.mark.parametrize("compress", [False, True])
def test_aloha_episodes_end_where_the_recorder_stopped(tmp_path, compress, caplog):
    pictures = np.tile(COLOURS[:, None, None], (1, 32, 32, 1))
    if compress:  # RGB goes to OpenCV as it is, and each JPEG is padded
        pictures = [np.pad(jpeg := cv2.imencode(".jpg", one)[1], (0, 1000 - len(jpeg))) for one in pictures]
    with h5py.File(tmp_path / "episode_0.hdf5", "w") as file:
        file.attrs["compress"] = compress
        file["observations/images/cam_high"], file["observations/qvel"] = pictures, ANGLES
        file["observations/qpos"] = ANGLES * (TIMES < 0.45)[:, None]
    (tmp_path / "episode_1.hdf5").write_bytes((tmp_path / "episode_0.hdf5").read_bytes()[:3000])
    joints = "[joints]\nshoulder = { from = 'qpos_0' }\nelbow = { from = 'qpos_1' }\n"
    (tmp_path / "robot.toml").write_text((RECORDED / "robot.toml").read_text() + joints)
    shutil.copy(RECORDED / "arm.urdf", tmp_path)
    dataset = opened(tmp_path, None)
    assert dataset.ids == [f"episode_0/{n}" for n in range(5)] and dataset.times[1] == 0.02
    assert "whole for 5 of its 6 steps" in caplog.text and "episode_1.hdf5 cannot be read" in caplog.text
    np.testing.assert_allclose(dataset.labels[:, 0], tool(TIMES[:5]), atol=1e-9)
    np.testing.assert_allclose(seen(dataset, "cam_high"), COLOURS[:5], atol=3)


def test_robomimic_demos_are_labelled_by_their_end_effector(tmp_path):
    with h5py.File(tmp_path / "image.hdf5", "w") as file:
        for name in ("demo_10", "demo_2"):
            group = file.create_group(f"data/{name}/obs")
            group.create_dataset("agentview_image", data=np.tile(COLOURS[:, None, None], (1, 32, 32, 1)), compression=1)
            group["agentview_depth"] = np.tile(1 + TIMES[:, None, None, None], (1, 32, 32, 1))
            group["robot0_eef_pos"], group["robot0_eef_quat"] = tool(TIMES), np.tile([0.0, 0, 0, 1], (6, 1))
            group["robot0_eef_vel_lin"] = tool(TIMES)
    dataset = opened(tmp_path / "image.hdf5", None)
    assert dataset.keypoints == ["robot0_eef"] and dataset.groups == 6 * ["demo_2"] + 6 * ["demo_10"]
    np.testing.assert_allclose(dataset.labels[6:, 0], tool(TIMES), atol=1e-9)
    np.testing.assert_array_equal(seen(dataset, "agentview")[6:], COLOURS)
    np.testing.assert_allclose(seen(dataset, "agentview", 1)[6:], 1 + TIMES)


@pytest.mark.parametrize("shape", [(10**8, 64, 64, 3), (5, 10**5, 10**5, 3)])
def test_a_small_file_that_claims_to_be_huge_is_refused(tmp_path, shape):
    with h5py.File(tmp_path / "episode.hdf5", "w") as file:
        file.create_dataset("observations/images/top", shape, "u1", chunks=(1, 16, 16, 3))
    with pytest.raises(InputError, match="limit"):
        opened(tmp_path / "episode.hdf5", None)
