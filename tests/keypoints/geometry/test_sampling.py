import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.warps import grid, project, whole_picture

SIZES = torch.tensor([[30.0, 20.0], [17.0, 24.0]])


@given(st.integers(0, 10**6))
def test_samples_agree_with_scipy_and_never_come_from_the_padding(seed):
    torch.manual_seed(seed)
    pictures, spots = torch.randint(256, (2, 2, 24, 30, 4), dtype=torch.uint8), 1.3 * grid(5, 5)
    warps = whole_picture(SIZES)[:, None] @ (torch.eye(3) + 0.05 * torch.randn(2, 2, 3, 3, 3))
    values = sample(pictures, SIZES, warps, spots, blended=4)
    for view, (width, height) in enumerate(SIZES.int().tolist()):
        x, y = project(warps[1, view, 2], spots).T
        expected = map_coordinates(pictures[1, view, :height, :width, 3].double(), [y, x], order=1, mode="nearest")
        np.testing.assert_allclose(values[1, view, 2, :, 3], expected, atol=0.6)


def test_the_whole_picture_at_its_own_size_is_the_picture():
    pictures = torch.randint(256, (1, 1, 20, 30, 4), dtype=torch.uint8)
    values = sample(pictures, SIZES[:1], whole_picture(SIZES[0]).view(1, 1, 1, 3, 3), grid(20, 30), blended=0)
    assert torch.equal(values.view_as(pictures), pictures.float())


def test_a_batch_that_is_blended_in_parts_gives_what_its_samples_give_and_depth_is_picked():
    torch.manual_seed(0)
    pictures, spots = torch.randint(256, (7, 2, 300, 320, 4), dtype=torch.uint8), grid(6, 6)
    warps = whole_picture(SIZES)[:, None] @ (torch.eye(3) + 0.05 * torch.randn(7, 2, 3, 3, 3))
    values = sample(pictures, SIZES, warps, spots, blended=3)
    assert torch.equal(values[..., 3], sample(pictures, SIZES, warps, spots, blended=0)[..., 3])
    torch.testing.assert_close(values[6:, ..., :3], sample(pictures[6:], SIZES, warps[6:], spots, blended=4)[..., :3])


@pytest.mark.parametrize("blended", [0, 3])
def test_a_warp_that_has_diverged_reads_nothing_outside_the_pictures(blended):
    pictures, warps = torch.full((1, 2, 24, 30, 4), 7, dtype=torch.uint8), torch.full((1, 2, 1, 3, 3), torch.nan)
    assert (sample(pictures, SIZES, warps, grid(4, 4), blended)[..., 3] == 7).all()


def test_a_grid_that_was_first_made_for_predicting_serves_training():
    with torch.inference_mode():
        grid(3, 7)
    weights = torch.ones(21, requires_grad=True)
    (weights @ grid(3, 7))[0].backward()
    torch.testing.assert_close(weights.grad[:7], torch.linspace(-6 / 7, 6 / 7, 7))
