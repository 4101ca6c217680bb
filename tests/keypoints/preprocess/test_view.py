import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.geometry.warps import project
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.preprocess.intake import Intake, gather
from digitus.keypoints.preprocess.view import View, measure_view


def reduced(view, frame):
    return Intake([view])(*gather([view], [[frame]])[:2])[0, 0].numpy()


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
