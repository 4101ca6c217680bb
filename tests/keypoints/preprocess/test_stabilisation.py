import functools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import grid, project, unimodular
from digitus.keypoints.preprocess.stabilisation import Stabiliser, correlations

WIDTH, HEIGHT = 160, 120
SIZES = torch.tensor([[WIDTH, HEIGHT]]).float()
INTRINSICS = torch.tensor([[190, 0, 79.5], [0, 220, 59.5], [0, 0, 1]])  # pixels that are not square
PIXELS = (grid(HEIGHT, WIDTH) + 1) * SIZES / 2 - 0.5


def shoot(degrees, room=0, block=20):
    """Return pictures of a room from a turned camera, with a moving block in front, and the true homographies."""
    turns = torch.tensor(Rotation.from_rotvec(degrees, degrees=True).as_matrix()).float()
    truth = INTRINSICS @ turns @ INTRINSICS.inverse()
    wall = torch.rand(1, 4, 40, 40, generator=torch.Generator().manual_seed(room)).expand(len(truth), -1, -1, -1)
    where = (project(truth.inverse(), PIXELS) / 130 - 0.6).view(-1, HEIGHT, WIDTH, 2)
    pictures = F.grid_sample(wall, where, "bicubic", align_corners=False).clamp(0, 1).permute(0, 2, 3, 1)
    pictures = pictures * (150 + 80 * torch.rand(len(truth), 1, 1, 1)) + 4 * torch.rand_like(pictures)
    for picture, (x, y) in zip(pictures, torch.randint(30, 60, (len(truth), 2)), strict=True):
        picture[y : y + 40, x : x + 3 * block] = 20
    return pictures.to(torch.uint8)[:, None], truth


def fitted(pictures, labels=None):
    stabiliser = Stabiliser(SIZES)
    present = torch.ones(len(pictures), 1, dtype=torch.bool)
    stabiliser.fit(pictures, present, torch.randn(len(pictures), 2, 3) if labels is None else labels)
    return stabiliser


@functools.cache
def trained(bump, knows_lens=False):
    torch.manual_seed(0)
    pictures, _ = shoot(bump * torch.randn(6, 3).repeat(8, 1))
    stabiliser = fitted(pictures)
    lens = INTRINSICS if knows_lens else INTRINSICS * torch.nan
    stabiliser.learn_lenses(pictures, torch.ones(len(pictures), 1, dtype=torch.bool), lens[None])
    return stabiliser


@pytest.mark.parametrize(("bump", "knows_lens", "pixels"), [(0, False, 1), (0.7, False, 0.3), (0, True, 0.15)])
@given(degrees=st.tuples(*[st.floats(-2, 2)] * 3))
def test_a_bump_after_training_is_measured_to_a_fraction_of_a_pixel(bump, knows_lens, pixels, degrees):
    stabiliser = trained(bump, knows_lens)
    torch.manual_seed(1)
    pictures, truth = shoot([(0, 0, 0), degrees])
    before, after = stabiliser(pictures)[0][:, 0]
    assert (project(after @ before.inverse(), PIXELS) - project(truth[1], PIXELS)).norm(dim=-1).mean() < pixels


@given(st.tuples(*[st.floats(-5, 5)] * 3), st.floats(0.5, 2))
def test_a_turns_homography_at_any_scale_gives_the_depth_along_the_new_axis(degrees, scale):
    turn = torch.tensor(Rotation.from_rotvec(degrees, degrees=True).as_matrix()).float()
    point = torch.tensor([0.1, -0.07, 0.4])
    moved = unimodular(scale * INTRINSICS @ turn @ INTRINSICS.inverse()) @ INTRINSICS @ point
    assert float(moved[2]) == pytest.approx(float((turn @ point)[2]), abs=1e-5)


def test_a_frame_of_another_room_is_left_as_it_is():
    motion, match = trained(0)(shoot([(0, 0, 0)], room=1)[0])
    torch.testing.assert_close(motion[0, 0], torch.eye(3), atol=1e-4, rtol=0)
    assert match < 0.3


def test_a_view_without_a_static_background_is_not_steadied():
    torch.manual_seed(0)
    assert not fitted(torch.cat([shoot([(0, 0, 0)], room, block=0)[0] for room in range(32)])).enabled.any()


def test_motion_that_goes_with_the_labels_is_kept():
    torch.manual_seed(0)
    degrees = torch.randn(48, 3)
    pictures, _ = shoot(degrees)
    assert fitted(pictures).enabled.all()
    assert not fitted(pictures, labels=degrees[:, None]).enabled.any()


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_the_search_for_a_shift_is_a_cross_correlation(seed, reach):
    torch.manual_seed(seed)
    textures, patterns = torch.randn(3, 2, 5, 7), torch.randn(2, 5, 7)
    expected = F.conv2d(textures, patterns[:, None], padding=reach, groups=2)
    torch.testing.assert_close(correlations(textures, patterns, reach), expected, atol=1e-4, rtol=0)
