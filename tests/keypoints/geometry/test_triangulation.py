import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.experiments.scene import CAMERAS, camera_matrix
from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import project, ray_planes

SEEDS = st.integers(0, 10**6)
RIG = torch.stack([camera_matrix(position, 200) for position in CAMERAS.values()])


@given(SEEDS, st.integers(2, 3))
def test_exact_rays_meet_at_the_point_whatever_the_guess(seed, views):
    points = 0.05 * torch.randn(2, 4, 3, generator=torch.manual_seed(seed))
    planes = ray_planes(RIG[:views], project(RIG[:views], points[:, None]))
    found, _ = triangulate(planes, torch.full(planes.shape[:-1], 1e6), points + 1, torch.full((2, 4, 1), 1e-3))
    torch.testing.assert_close(found, points, atol=2e-6, rtol=0)


@given(SEEDS, st.floats(-0.05, 0.05))
def test_a_plane_measures_distance_in_space(seed, step):
    points = 0.05 * torch.randn(1, 1, 3, generator=torch.manual_seed(seed))
    planes = ray_planes(RIG, project(RIG, points[:, None]))
    moved = points + step * planes[:, 0, :, 0, :3]
    assert abs(distances(planes, moved)[0, 0, 0, 0] - step) < 1e-6


@given(SEEDS, st.integers(1, 4), st.floats(0, 4))
def test_the_closed_form_agrees_with_least_squares_over_any_range_of_weights(seed, views, decades):
    torch.manual_seed(seed)
    planes, guess = torch.randn(1, views, 1, 2, 4), torch.randn(1, 1, 3)
    weights = 10 ** (decades * (2 * torch.rand(1, views, 1, 2) - 1))
    found, covariance = triangulate(planes, weights, guess, torch.ones(1, 1, 1))
    rows = np.vstack(
        [(planes.double() * weights.double().sqrt()[..., None]).view(-1, 4), np.c_[np.eye(3), -guess[0].T]]
    )
    np.testing.assert_allclose(found[0, 0], np.linalg.lstsq(rows[:, :3], -rows[:, 3])[0], atol=1e-4)
    expected = np.linalg.inv(rows[:, :3].T @ rows[:, :3])
    scales = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(covariance[0, 0] / scales, expected / scales, atol=1e-3)


@given(SEEDS, st.integers(0, 2))
def test_one_sure_ray_and_a_vague_guess_give_the_rays_nearest_point_in_float32(seed, view):
    points = 0.05 * torch.randn(1, 4, 3, generator=torch.manual_seed(seed))
    guess = points + torch.randn(1, 4, 3)
    planes = ray_planes(RIG[view, None], project(RIG[view, None], points[:, None]))
    found, covariance = triangulate(planes, torch.full(planes.shape[:-1], 1e6), guess, torch.full((1, 4, 1), 1e-3))
    along = torch.nn.functional.normalize(torch.linalg.cross(*planes[:, 0, ..., :3].unbind(-2)), dim=-1)
    torch.testing.assert_close(found, points + along * ((guess - points) * along).sum(-1, True), atol=2e-4, rtol=0)
    torch.testing.assert_close(covariance.diagonal(0, -2, -1), along**2 / 1e-3, atol=1e-2, rtol=1e-3)


@given(SEEDS)
def test_gradients_agree_with_finite_differences(seed):
    torch.manual_seed(seed)
    inputs = torch.randn(1, 2, 1, 3, 4), torch.rand(1, 2, 1, 3), torch.randn(1, 1, 3), torch.rand(1, 1, 1) + 0.5
    inputs = [tensor.double().requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(lambda *parts: triangulate(*parts)[0], inputs, fast_mode=True)
