import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.calibration import likeness as calibration
from digitus.keypoints.geometry.warps import grid, lift, project
from digitus.keypoints.preprocess.footage import standardise

NO_HUNCHES = torch.empty(0, 3, 4)


def blobs(camera, labels, shade):
    """Draw each keypoint as a blob on a grey ground."""
    near = (-((project(camera, labels)[:, :, None] - grid(48, 48)) / 0.08).square().sum(-1)).exp().amax(1)
    images = 120 + (shade - 120) * near.view(-1, 1, 48, 48) + 10 * torch.rand(len(labels), 4, 48, 48)
    return standardise(images)


@pytest.mark.parametrize(("seed", "mirror", "shade"), [(0, 1, 240), (1, -1, 240), (2, 1, 10)])
def test_a_camera_is_found_from_blobs_even_if_mirrored_or_dark(seed, mirror, shade):
    torch.manual_seed(seed)
    turn = torch.linalg.qr(torch.randn(3, 3))[0] * torch.tensor([[0.3 * mirror], [0.3], [0.1]])
    camera, labels = torch.cat([turn, torch.tensor([[0.1], [-0.05], [1]])], 1), 3 * torch.rand(600, 3, 3) - 1.5
    images = blobs(camera, labels, shade)
    partial = labels.masked_fill(torch.rand(600, 3, 1) < 0.2, torch.nan)
    found, likeness = calibration.search_around(
        calibration.likeness, calibration.find_camera(images, partial, NO_HUNCHES)[0], images, partial
    )
    assert likeness > 0.5
    assert (project(found, labels) - project(camera, labels)).norm(dim=-1).mean() < 2 / 48  # a cell
    assert calibration.find_camera(images, labels.flip(0), NO_HUNCHES)[1] < 0.1


@given(st.integers(0, 10**6))
def test_the_depth_row_is_fitted_through_a_third_of_wrong_readings(seed):
    torch.manual_seed(seed)
    points, row = (
        torch.randn(300, 3),
        torch.cat([torch.nn.functional.normalize(torch.randn(3), dim=0), torch.ones(1) * 9]),
    )
    readings = lift(points) @ row + 0.02 * torch.randn(300)
    readings[:100] -= 4 * torch.rand(100)
    torch.testing.assert_close(calibration.fit_depth(points, readings), row, atol=0.02, rtol=0)
    assert calibration.fit_depth(points, readings[torch.randperm(300)]) is None
