import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from digitus.keypoints.calibration.pinhole import CUBE, fit_pinhole
from digitus.keypoints.calibration.self_calibration import estimate_of

CENTRE, SPREAD, SIZE = np.array([0.3, -0.2, 1.0]), 0.04, (1920, 1080)
POINTS = CENTRE + SPREAD * np.random.default_rng(0).uniform(-1.5, 1.5, (200, 3))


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


@pytest.mark.parametrize("zoom", [(4000, 4000), (3000, 4000), (-4000, 4000)], ids=["square", "squeezed", "mirrored"])
@pytest.mark.parametrize(("distance", "aside"), [(0.5, 0), (0.2, 0.15)])
def test_a_true_pinhole_is_recovered(zoom, distance, aside):
    matrix, position = made(distance, zoom, aside=aside)
    pinhole = fit_pinhole(matrix, SIZE, CENTRE, SPREAD)
    assert miss(pinhole, matrix) < 0.01 and pinhole.mirrored == (zoom[0] < 0)
    np.testing.assert_allclose(pinhole.position, position, atol=1e-4)
    np.testing.assert_allclose(pinhole.intrinsics.diagonal()[:2], np.multiply(zoom, distance), rtol=1e-3)
    assert np.linalg.det(pinhole.rotation) == pytest.approx(1)


def test_a_crop_far_from_the_principal_point_still_gives_its_camera():
    matrix, position = made(0.2, aside=0.15)
    cropped = np.array([[1, 0, -1200], [0, 1, -200], [0, 0, 1]]) @ matrix
    pinhole = fit_pinhole(cropped, (700, 700), CENTRE, SPREAD)
    assert miss(pinhole, cropped) < 0.05
    np.testing.assert_allclose(pinhole.position, position, atol=1e-3)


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


def test_a_mirror_that_only_a_twentieth_of_a_pixel_speaks_for_is_not_believed():
    faint, clear = (fit_pinhole(made(far, (-4000, 4000))[0], SIZE, CENTRE, SPREAD) for far in (200, 2))
    assert faint.perspective_px < 0.1 and not faint.mirrored and not faint.credible
    assert clear.mirrored and clear.credible


@given(st.integers(0, 10**6))
def test_labels_in_a_plane_give_the_camera_on_the_side_that_needs_no_mirror(seed):
    rng, (matrix, position) = np.random.default_rng(seed), made(0.3)
    ahead = (CENTRE - position) / 0.3
    aside = np.cross(ahead, rng.normal(size=3))
    normal = Rotation.from_rotvec(rng.uniform(0.5, 1) * aside / np.linalg.norm(aside)).apply(ahead)
    flat = CUBE - np.outer(CUBE @ normal, normal)
    reflection = np.eye(4)
    reflection[:3] -= 2 * np.outer(normal, [*normal, -normal @ CENTRE])
    pinhole = fit_pinhole(matrix @ reflection, SIZE, CENTRE, SPREAD, flat)
    assert not pinhole.mirrored
    assert np.linalg.norm(pinhole.position - position) < min(3 * pinhole.position_sigma, 0.01)


@pytest.mark.parametrize("extent", [(1, 0, 0), (0.05, 0.05, 0.05), (1, 1, 0)], ids=["line", "narrow", "facing plane"])
def test_a_camera_that_the_motion_leaves_open_projects_and_is_withheld(extent):
    matrix, _ = made(0.5)
    points = CUBE * extent @ cv2.decomposeProjectionMatrix(matrix)[1]
    pinhole = fit_pinhole(matrix, SIZE, CENTRE, SPREAD, points)
    labels = CENTRE + SPREAD * points
    np.testing.assert_allclose(pinhole.project(labels), through(matrix, labels), atol=0.1)
    estimate = estimate_of("side", pinhole, "m")
    assert estimate.camera is None and not estimate.trusted and "nearer and farther" in estimate.advice


@given(st.integers(0, 10**6))
def test_a_camera_is_within_three_sigma_of_the_truth_when_its_matrix_is_off(seed):
    matrix, position = made(0.5)
    error = np.random.default_rng(seed).normal(size=(3, 3)) * [[0.1], [0.1], [0]] * 0.5 / SPREAD  # 0.1 pixels a spread
    pinhole = fit_pinhole(matrix + np.column_stack([error, -error @ CENTRE]), SIZE, CENTRE, SPREAD)
    estimate = estimate_of("side", pinhole, "m")
    assert 1000 * np.linalg.norm(estimate.camera.position - position) < 3 * estimate.position_sigma_mm < 50  # of 500
