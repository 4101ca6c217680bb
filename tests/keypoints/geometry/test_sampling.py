import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from digitus.keypoints.geometry.cameras import grid, project, whole_picture
from digitus.keypoints.geometry.sampling import sample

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
