import json
from dataclasses import replace
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation

import digitus
from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.calibration.tracked import calibrate_recordings
from digitus.keypoints.diagnostics.checking.calibration import calibration_findings
from digitus.keypoints.io.cameras import read_cameras
from digitus.keypoints.io.layouts import open_dataset


@pytest.fixture(scope="module")
def found(dotted_arm, tmp_path_factory):
    return digitus.calibrate(dotted_arm, tmp_path_factory.mktemp("calibrated") / "cameras.yaml", effort=0.3)


@pytest.mark.parametrize("name", ["side", "wrist"])
def test_each_camera_is_found_on_its_carrier_within_its_uncertainty(found, truth, name):
    estimate, true = found[name], truth.cameras[name]
    assert estimate.trusted and estimate.link == true.link and not estimate.poses
    mm = 1000 * np.linalg.norm(estimate.camera.position - true.position)
    degrees = np.degrees(Rotation.from_matrix(estimate.camera.rotation @ true.rotation.T).magnitude())
    assert mm < min(5, 3 * estimate.position_sigma_mm) and degrees < min(0.5, 3 * estimate.rotation_sigma_deg)
    np.testing.assert_allclose(estimate.camera.intrinsics, true.intrinsics, atol=2)
    assert estimate.camera.distortion[0] == pytest.approx(true.distortion[0], abs=0.04)
    assert estimate.late_ms == pytest.approx(truth.late_ms[name], abs=3)


def test_the_joint_that_is_off_is_named_and_the_written_robot_corrects_the_labels(found, truth, dotted_arm):
    assert found.joints_off == ["elbow"] and "elbow is at +" in calibration_findings(found)[-1].text
    logged, corrected = (open_dataset(dotted_arm, "train", robot=robot) for robot in (None, found.corrected_robot))
    true = logged.robot.points(logged.angles + np.radians([0, 0, truth.elbow_deg, 0]))
    assert np.abs(corrected.labels - true).max() < 0.002 < 0.008 < np.abs(logged.labels - true).max()


def test_opencv_and_ros_load_the_files_and_they_can_be_given_back(found):
    out, side = found.files[0], found["side"].camera
    storage = cv2.FileStorage(str(out), cv2.FILE_STORAGE_READ)
    entry, point = storage.getNode("cameras").at(0), np.array([[0.2, 0.1, 0.1]])
    arguments = (entry.getNode(key).mat() for key in ("rvec", "tvec", "camera_matrix", "distortion_coefficients"))
    np.testing.assert_allclose(cv2.projectPoints(point, *arguments)[0][0], side.project(point))
    info = yaml.safe_load((out.parent / "cameras_ros/side.yaml").read_text())
    assert info["camera_matrix"]["data"] == side.intrinsics.ravel().tolist() and info["image_width"] == 240
    for node, estimate in zip(
        ElementTree.parse(out.parent / "cameras_ros/transforms.launch.xml").getroot(), found.cameras, strict=True
    ):
        *pose, parent, child = node.get("args").split()[1::2]
        assert (parent, child) == (estimate.link or "base", f"{estimate.name}_optical_frame")
        in_parent = Rotation.from_quat(np.array(pose[3:], float)).apply([0, 0, 1]) + np.array(pose[:3], float)
        np.testing.assert_allclose(estimate.camera.project(in_parent), estimate.camera.intrinsics[:2, 2], atol=1e-3)
    for name, camera in read_cameras(out, ["side", "wrist"]).items():
        np.testing.assert_allclose(camera.matrix, found[name].camera.matrix, atol=1e-9)
        assert camera.link == found[name].link
    assert Image.open(out.with_suffix(".png")).width > 900


def test_a_result_survives_json(found):
    plain = Calibration(found.cameras, found.joint_offsets_deg, found.joint_sigmas_deg)
    again = Calibration.from_dict(json.loads(json.dumps(plain.to_dict())))
    assert again.to_dict() == plain.to_dict() and (again["wrist"].camera.matrix == found["wrist"].camera.matrix).all()


def test_a_given_camera_is_kept_unless_the_data_contradicts_it(dotted_arm, truth):
    side, wrist = truth.cameras.values()
    known = {"side": replace(side, translation=side.translation + [0.05, 0, 0])}  # noqa: RUF005
    known["wrist"] = replace(wrist, intrinsics=wrist.intrinsics * [[1.2, 1, 1], [1, 1.2, 1], [1, 1, 1]])
    found = calibrate_recordings(open_dataset(dotted_arm, "train"), known, effort=0.1)
    assert "from the given pose" in found["side"].contradiction and "focal length" in found["wrist"].contradiction
    np.testing.assert_allclose(found["side"].camera.intrinsics, side.intrinsics, atol=0.01)
    assert np.linalg.norm(found["side"].camera.position - side.position) < 0.005
    assert found["wrist"].camera.intrinsics[0, 0] == pytest.approx(190, rel=0.02)


def test_motion_in_a_plane_is_not_written_as_a_calibration(command, planar_arm, tmp_path):
    status, printed, _ = command("calibrate", planar_arm, "--out", tmp_path / "cameras.yaml", "--json", "--effort", 0.1)
    (side,) = json.loads(printed)["cameras"]
    assert status == 0 and not side["trusted"] and "out of that plane" in side["advice"]
    assert "camera_matrix" not in (tmp_path / "cameras.yaml").read_text()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cameras.png", "cameras.yaml"]


@pytest.mark.parametrize("name", ["cameras.yaml", "cameras.png", "cameras_robot.toml"])
def test_a_users_file_is_not_replaced(command, planar_arm, tmp_path, name):
    (tmp_path / name).write_text("mine")
    status, _, error = command("calibrate", planar_arm, "--out", tmp_path / "cameras.yaml")
    assert status == 2 and name in error and (tmp_path / name).read_text() == "mine"
