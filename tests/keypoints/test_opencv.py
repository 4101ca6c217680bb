import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import digitus
from digitus.keypoints.experiments.scene import CAMERAS, camera_matrix


def read(path):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ)
    listed = storage.getNode("cameras")
    return [
        {
            key: n.string() if n.isString() else n.mat() if n.isMap() else n.real()
            for key in keys
            for n in [one.getNode(key)]
        }
        for one in map(listed.at, range(listed.size()))
        for keys in [one.keys()]
    ]


def through(matrix, points):
    return cv2.perspectiveTransform(points[None], matrix)[0]


def test_opencv_reads_a_runs_cameras_and_projects_the_labels_onto_the_fingertips(run, frames):
    labels, saved = frames[2].reshape(-1, 3), read(run.folder / "cameras.yaml")
    assert [camera["name"] for camera in saved] == list(CAMERAS)
    for camera, position in zip(saved, CAMERAS.values(), strict=True):
        arguments = (camera[key] for key in ("rvec", "tvec", "camera_matrix", "distortion_coefficients"))
        pixels = cv2.projectPoints(labels, *arguments)[0][:, 0]
        assert np.abs(pixels - through(camera_matrix(position, 96).numpy(), labels)).mean() < 1.5
        assert np.abs(pixels - through(camera["projection_matrix"], labels)).mean() < 0.3
        assert (camera["image_width"], camera["image_height"], camera["mirrored"]) == (96, 96, 0)
        np.testing.assert_allclose(camera["rotation_matrix"], cv2.Rodrigues(camera["rvec"])[0], atol=1e-9)


def test_a_camera_that_the_data_do_not_determine_is_not_written(run, tmp_path, caplog):
    opened = digitus.load(run.folder).run
    opened.pipeline.network.rig.determined[1] = False
    assert list(digitus.cameras(opened, tmp_path / "rig.yaml")) == ["top", "right"] and "'left'" in caplog.text
    assert [camera["name"] for camera in read(tmp_path / "rig.yaml")] == ["top", "right"]
    assert [estimate.camera is None for estimate in opened.estimates()] == [False, True, False]


def test_names_come_back_as_they_were(run, tmp_path):
    names, opened = ["007", '"a"\nunit: [b\\', "相机 #2"], digitus.load(run.folder).run
    config = opened.pipeline.config
    views = tuple(replace(view, name=name) for view, name in zip(config.views, names, strict=True))
    opened.pipeline.config = replace(config, views=views)
    assert list(digitus.cameras(opened, tmp_path / "named.yaml")) == names
    assert [camera["name"] for camera in read(tmp_path / "named.yaml")] == names


def test_an_earlier_run_gives_its_cameras_and_only_our_own_file_is_replaced(command, tmp_path):
    folder, out = Path(__file__).parent / "stored" / "format-1" / "triangulator", tmp_path / "rig.yaml"
    for _ in range(2):
        assert command("cameras", folder, "--out", out)[0] == 0
    top, _, right = json.loads((folder / "cameras.json").read_text())  # the left is half a pixel from any real camera
    for saved, stored in zip(read(out), (top, right), strict=True):
        np.testing.assert_allclose(saved["projection_matrix"], stored["matrix"], rtol=1e-5)
    shutil.copy(folder / "settings.toml", out)
    assert command("cameras", folder, "--out", out)[0] == 2
    assert out.read_bytes() == (folder / "settings.toml").read_bytes()
