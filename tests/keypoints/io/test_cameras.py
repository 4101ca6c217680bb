import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from digitus import InputError
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.camera_writers import camera_info_text, opencv_entry, opencv_text
from digitus.keypoints.io.cameras import read_cameras

K, D = np.array([[600.5, 0, 321], [0, 601, 239], [0, 0, 1]]), np.array([-0.2, 0.05, 1e-05, -0.001, 0])
ROS = """image_width: 640
image_height: 480
camera_name: front_camera
camera_matrix:
  rows: 3
  cols: 3
  data: [600.5,   0.     , 321.,
           0.     , 601., 239.,
           0.     ,   0.     ,   1.     ]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.2, 0.05, 1e-05, -0.001, 0.000000]
projection_matrix:
  rows: 3
  cols: 4
  data: [550, 0, 320, 0, 0, 560, 240, 0, 0, 0, 1, 0]
"""
ECHO = f"header:\n  frame_id: x\nheight: 480\nwidth: 640\nd: {D.tolist()}\nk: {K.ravel().tolist()}\n---\nheight: 1\n"
ANIPOSE = f"""[cam_0]
name = "Front"
size = [640, 480]
matrix = {K.tolist()}
distortions = {D.tolist()}
rotation = [0.1, 0.2, 0.3]
translation = [1.0, 2.0, 3.0]

[metadata]
adjusted = true
"""
TEXTS = {
    "ost.yaml": ROS,
    "front.yaml": ECHO,
    "calibration.toml": ANIPOSE,
    "all.json": json.dumps({"front": {"K": K.tolist(), "dist": [D.tolist()], "size": [640, 480]}}),
}


def assert_is_the_lens(camera):
    assert camera.size == (640, 480) and (camera.intrinsics == K).all() and (camera.distortion == D).all()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", TEXTS)
def test_each_kind_of_file_gives_the_same_lens(tmp_path, name, encoding):
    (tmp_path / name).write_text(TEXTS[name], encoding, newline="\r\n")
    for path in (tmp_path / name, tmp_path):
        cameras = read_cameras(path, ["front", "side"])
        assert list(cameras) == ["front"]
        assert_is_the_lens(cameras["front"])


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_opencvs_own_files_are_read_with_their_pose(tmp_path, suffix):
    storage = cv2.FileStorage(str(path := tmp_path / f"out.{suffix}"), cv2.FILE_STORAGE_WRITE)
    entries = {"image_width": 640, "image_height": 480, "cameraMatrix": K, "distCoeffs": D[:, None]}
    for key, value in (entries | {"rvec": np.array([[0, 0, np.pi / 2]]), "tvec": np.array([[0.0, 0, 2]])}).items():
        storage.write(key, value)
    storage.release()
    assert_is_the_lens(camera := read_cameras(path, ["only"])["only"])
    np.testing.assert_allclose(camera.rotation @ [1, 0, 0] + camera.translation, [0, 1, 2], atol=1e-12)


@given(st.integers(0, 2**32), st.sampled_from([None, "wrist_3 link"]), st.sampled_from(["007", 'a "b": [c', "相机 #2"]))
def test_what_is_written_is_read_back(tmp_path_factory, seed, link, name):
    rng, file = np.random.default_rng(seed), tmp_path_factory.mktemp("cameras") / "cameras.yaml"
    camera = Camera(
        (640, 480), K, rng.normal(0, 0.1, 5), Rotation.random(rng=rng).as_matrix(), rng.normal(size=3), link
    )
    file.write_text(opencv_text({"unit": "m", "cameras": [opencv_entry(name, camera)]}), "utf-8")
    again = read_cameras(file, [name, "other"])[name]
    np.testing.assert_allclose(again.matrix, camera.matrix, atol=1e-8)
    assert again.link == link and (again.distortion == camera.distortion).all()
    file.write_text(camera_info_text("front", camera))
    assert (read_cameras(file, ["front", "other"])["front"].distortion == camera.distortion).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no camera_matrix"),
        ("a: [", "cannot be read"),
        ("k: !!python/object/apply:os.getcwd []", "is not 9 finite numbers"),
        (ROS.replace("600.5", "0"), "is not calibrated"),
        (ROS.replace("600.5", "nan"), "is not 9 finite numbers"),
        (ROS.replace("plumb_bob", "equidistant"), "equidistant lens model"),
        (ROS.replace("front_camera", "rear"), "is named as one of front, side"),
        ("a: &a [1, 1]\nb: &b [*a, *a]\nk: [*b, *b]", "deeper"),
        ("#" * 2_000_000, "under 1 MB"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (file := tmp_path / ("ost.yaml" if "rear" in text else "front.yaml")).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_cameras(file, ["front", "side"])
