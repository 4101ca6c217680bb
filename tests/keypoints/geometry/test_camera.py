import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.geometry.camera import Camera, distort


@st.composite
def scenes(draw):
    """A camera, which may be mirrored, and points in its view."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    focal = draw(st.floats(200, 3000)) * np.array([draw(st.sampled_from([1, -1])), draw(st.floats(0.5, 2))])
    intrinsics = np.vstack([np.column_stack([np.diag(focal), rng.uniform(200, 400, 2)]), [0, 0, 1]])
    distortion = [draw(st.floats(-0.3, 0.3)), *rng.uniform(-1, 1, 4) * [0.05, 0.005, 0.005, 0.01]]
    rotation, translation = cv2.Rodrigues(rng.normal(size=3))[0], rng.normal(size=3)
    seen = rng.uniform([-0.5, -0.5, 1], [0.5, 0.5, 1], (5, 4, 3)) * rng.uniform(0.1, 5, (5, 4, 1))
    return Camera((640, 480), intrinsics, np.array(distortion), rotation, translation), (seen - translation) @ rotation


def by_opencv(camera, points, distortion):
    pixels, _ = cv2.projectPoints(points.reshape(-1, 3), camera.rvec, camera.translation, camera.intrinsics, distortion)
    return pixels.reshape(*points.shape[:-1], 2)


@given(scenes())
def test_points_project_as_in_opencv(scene):
    camera, points = scene
    np.testing.assert_allclose(camera.project(points), by_opencv(camera, points, camera.distortion), atol=1e-6)


@given(scenes())
def test_the_matrix_projects_as_opencv_does_without_distortion(scene):
    camera, points = scene
    np.testing.assert_allclose(
        cv2.perspectiveTransform(points, camera.matrix), by_opencv(camera, points, None), atol=1e-6
    )
    centre = cv2.decomposeProjectionMatrix(camera.matrix)[2][:, 0]
    np.testing.assert_allclose(camera.position, centre[:3] / centre[3], atol=1e-6)
    assert camera.mirrored == (np.linalg.det(camera.matrix[:, :3]) < 0)


@given(scenes())
def test_undistorting_a_pixel_gives_its_points_ray(scene):
    camera, points = scene
    seen = points @ camera.rotation.T + camera.translation
    np.testing.assert_allclose(camera.undistort(camera.project(points)), seen[..., :2] / seen[..., 2:], atol=1e-7)


@given(scenes())
def test_tensors_are_distorted_as_arrays_are(scene):
    camera, points = scene
    x, y = points[..., 0] / 10, points[..., 1] / 10
    bent = distort(torch.tensor(x), torch.tensor(y), torch.tensor(camera.distortion))
    np.testing.assert_allclose(torch.stack(bent), distort(x, y, camera.distortion))


@pytest.mark.parametrize("depth", [0, -1])
def test_a_point_at_or_behind_the_lens_has_no_pixel(depth):
    assert np.isnan(Camera((64, 48), np.eye(3)).project(np.array([0.1, 0.2, depth]))).all()
