import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.geometry.warps import project
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.preprocess.preprocessor import Preprocessor, gather
from digitus.keypoints.preprocess.view import View, measure_view


def reduced(view, frame):
    return Preprocessor([view])(*gather([view], [[frame]])[:2])[0, 0].numpy()


def dot_at(spot):
    rgb, depth = np.full((720, 1280, 3), 60, np.uint8), np.full((360, 640), 900, np.uint16)
    cv2.circle(rgb, spot, 14, (250, 250, 250), -1)
    cv2.circle(depth, (spot[0] // 2, spot[1] // 2), 7, 500, -1)
    return Frame(rgb, depth)


@pytest.mark.parametrize("corner", [(20, 20), (700, 300), (1120, 560)])
def test_a_small_subject_keeps_its_detail_and_its_place(corner):
    spots = (corner + np.random.default_rng(0).integers(70, size=(12, 2)) * 2).tolist()
    view = measure_view("a", [dot_at(spot) for spot in spots], may_crop=True)
    assert view.shrink == 1
    for spot in spots:
        picture = reduced(view, dot_at(spot))
        for channel, slack in ((0, 0.1), (3, 1)):
            centre = np.argwhere(picture[..., channel] == picture[..., channel].max()).mean(0)[::-1].copy()
            np.testing.assert_allclose(project(view.to_raw, torch.tensor(centre).float()[None])[0], spot, atol=slack)


def test_a_subject_that_goes_everywhere_is_not_cropped():
    frames = [dot_at(spot) for spot in ([40, 40], [1240, 680], [600, 300])]
    assert measure_view("a", frames, may_crop=True).crop is None


@given(st.integers(1, 3), st.integers(0, 20), st.integers(0, 20), st.sampled_from([(90, 100), (180, 200), None]))
def test_an_enlarged_picture_reduces_to_itself(shrink, top, left, depth_shape):
    view = View("a", (90, 100), depth_shape, shrink, 300.0, (top, left, 60, 72))
    picture = np.random.default_rng(0).integers(256, size=(*view.shape, 4), dtype=np.uint8)
    picture[..., 3] *= depth_shape is not None
    np.testing.assert_array_equal(reduced(view, view.enlarged(picture)), picture)


def test_a_dull_hand_stays_in_the_crop_when_something_brighter_moves_elsewhere():
    rng = np.random.default_rng(0)
    spots, frames = rng.integers([200, 300], [320, 420], (12, 2)).tolist(), []
    for spot in spots:
        rgb = rng.integers(57, 64, (720, 1280, 3), np.uint8)
        cv2.circle(rgb, spot, 20, (75, 75, 75), -1)
        cv2.circle(rgb, rng.integers([800, 300], [860, 360]).tolist(), 30, (255, 255, 255), -1)
        frames.append(Frame(rgb, None))
    top, left, height, width = measure_view("a", frames, may_crop=True).kept
    assert all(left < x - 20 < x + 20 < left + width and top < y - 20 < y + 20 < top + height for x, y in spots)


@pytest.mark.parametrize("unit", [1, 0.001])
@pytest.mark.parametrize("wall", [2000, 0, 65535])
@pytest.mark.parametrize("strip", [0, 40])
def test_a_small_hand_keeps_its_depth_before_a_wall_and_behind_a_strip(unit, wall, strip):
    rng, frames = np.random.default_rng(0), []
    for number in range(24):
        depth = np.full((240, 320), wall, np.float32)
        depth[: strip and strip + number % 3] = 200  # the camera shakes
        depth[100:110, 10 * number : 10 * number + 10] = 1000 + 5 * number
        depth[rng.integers(240, size=20), rng.integers(320, size=20)] = 50
        depth[200:] = 65535
        frames.append(Frame(None, depth * np.float32(unit)))
    view = measure_view("a", frames)
    for number, frame in enumerate(frames):
        kept = view.enlarged(reduced(view, frame)).depth / unit
        assert np.median(kept[100:110, 10 * number : 10 * number + 10]) == pytest.approx(1000 + 5 * number, abs=3)
        assert not kept[200:].any()
