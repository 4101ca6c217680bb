import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import digitus
from digitus.keypoints.calibration.pinhole import fit_pinhole
from digitus.keypoints.experiments.scene import CAMERAS, camera_matrix

CENTRE, SPREAD, SIZE = np.array([0.3, -0.2, 1.0]), 0.04, (1920, 1080)
POINTS = CENTRE + SPREAD * np.random.default_rng(0).uniform(-1.5, 1.5, (200, 3))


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


def made(distance, zoom=(4000, 4000), skew=0.0, aside=0.0):
    """A camera that has `zoom` pixels a metre at this distance, and its position."""
    rotation = cv2.Rodrigues(np.array([0.4, -2.0, 0.9]))[0]
    translation = [aside, 0, distance] - rotation @ CENTRE
    intrinsics = np.array(
        [[zoom[0] * distance, skew * zoom[0] * distance, 959.5], [0, zoom[1] * distance, 539.5], [0, 0, 1]]
    )
    return intrinsics @ np.column_stack([rotation, translation]), -rotation.T @ translation


def miss(pinhole, matrix):
    seen = cv2.projectPoints(POINTS, cv2.Rodrigues(pinhole.rotation)[0], pinhole.translation, pinhole.intrinsics, None)
    return np.sqrt(np.square(seen[0][:, 0] - through(matrix, POINTS)).sum(1).mean())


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


@pytest.mark.parametrize("zoom", [(4000, 4000), (3000, 4000), (-4000, 4000)], ids=["square", "squeezed", "mirrored"])
@pytest.mark.parametrize(("distance", "aside"), [(0.5, 0), (0.2, 0.15)])
def test_a_true_pinhole_is_recovered(zoom, distance, aside):
    matrix, position = made(distance, zoom, aside=aside)
    pinhole = fit_pinhole(matrix, SIZE, CENTRE, SPREAD)
    assert miss(pinhole, matrix) < 0.01 and pinhole.mirrored == (zoom[0] < 0)
    np.testing.assert_allclose(pinhole.position, position, atol=1e-4)
    np.testing.assert_allclose(pinhole.intrinsics.diagonal()[:2], np.multiply(zoom, distance), rtol=1e-3)
    assert np.linalg.det(pinhole.rotation) == pytest.approx(1)


def test_skew_costs_less_than_ignoring_it_would_and_the_cost_is_told():
    matrix, _ = made(0.5, skew=0.02)
    pinhole = fit_pinhole(matrix, SIZE, CENTRE, SPREAD)
    ignored = np.sqrt(np.square(through(made(0.5)[0], POINTS) - through(matrix, POINTS)).sum(1).mean())
    assert miss(pinhole, matrix) < 0.75 * ignored
    assert miss(pinhole, matrix) == pytest.approx(pinhole.error_px, rel=0.25)


def test_a_camera_without_perspective_still_projects_and_is_told_apart():
    matrix = made(1e9)[0] / 1e9
    matrix[2] = 0, 0, 0, 1
    pinhole = fit_pinhole(matrix, SIZE, CENTRE, SPREAD)
    assert miss(pinhole, matrix) < 0.5 and not pinhole.mirrored
    assert not pinhole.credible and fit_pinhole(made(0.5)[0], SIZE, CENTRE, SPREAD).credible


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
    for saved, known in zip(read(out), digitus.load(folder).run.cameras(), strict=True):
        np.testing.assert_allclose(saved["projection_matrix"], known["matrix"])
    shutil.copy(folder / "settings.toml", out)
    assert command("cameras", folder, "--out", out)[0] == 2
    assert out.read_bytes() == (folder / "settings.toml").read_bytes()
