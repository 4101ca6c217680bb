import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torchvision.transforms import functional as reference

import digitus
from digitus.keypoints.geometry.warps import project
from digitus.keypoints.models.transforms import jitter, paste_scraps, shuffle_hues, undo


class Spy(nn.Module):
    """Keeps what it was last shown."""

    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(12))

    def forward(self, images):
        self.shown = images
        return self.bias.expand(len(images), -1)


@pytest.fixture
def shown(edited, frames, without_report, tmp_path):
    """Return what a user's module is shown of the test frames, after training with some options."""

    def show(**options):
        options = {"epochs": 1, "optimizer": "sgd", "steady": False, "crop": "whole", "resize": 96} | options
        digitus.train(edited(count=100), tmp_path / "run", model=Spy(), **options)
        spy = Spy()
        digitus.load(tmp_path / "run", spy).predict(frames[0][:16], frames[1][:16])
        return spy.shown.numpy()

    return show


def alike(ours, theirs):
    """Whether one is the other, normalised."""
    return np.corrcoef(np.ravel(ours), np.ravel(theirs))[0, 1] > 0.9999


def test_the_baseline_shows_twelve_normalised_channels_of_grey_and_depth(shown, frames):
    images = shown(recipe="baseline")
    grey = reference.rgb_to_grayscale(torch.tensor(frames[0][:16, 1]).permute(0, 3, 1, 2) / 255, 3)
    assert images.shape == (16, 12, 96, 96)
    assert alike(images[:, 4:7], reference.adjust_contrast(grey, 0.75))
    assert np.corrcoef(images[:, 3].ravel(), frames[1][:16, 0].ravel())[0, 1] > 0.999
    np.testing.assert_allclose(images.mean((0, 2, 3)), 0, atol=0.1)
    np.testing.assert_allclose(images.std((0, 2, 3)), 1, atol=0.15)


def test_the_baseline_answers_in_millimetres_and_predicts_in_the_labels_unit(edited, frames, without_report, tmp_path):
    spy = Spy()
    spy.bias.data = torch.arange(12.0)
    run = digitus.train(edited(), tmp_path / "run", recipe="baseline", model=spy, epochs=1, lr=1e-9, resize=32)
    points = digitus.load(run.folder, Spy()).predict(frames[0][0], frames[1][0]).points
    np.testing.assert_allclose(points.ravel(), np.arange(12) / 1000, atol=1e-6)
    (epoch,) = run.history()
    assert epoch["train_loss"] == pytest.approx(epoch["train_rmse_mm"] ** 2, rel=1e-3)


def test_each_view_has_its_own_crop_and_depth_moves_with_colour(shown, frames):
    images = shown(crop="top=10:20:48:48,right=40:0:48:48", center_crop=48, resize=48)
    for view, (x, y) in enumerate([(10, 20), (24, 24), (40, 0)]):
        rgb, depth = (array[:16, view, y : y + 48, x : x + 48] for array in frames[:2])
        assert alike(images[:, 4 * view + 1], rgb[..., 1])
        np.testing.assert_array_equal(images[:, 4 * view + 3] == images[:, 4 * view + 3].min(), depth == 0)


def test_resizing_blends_no_hole_into_depth(shown):
    levels = np.unique(shown(resize=160, views="left", inputs="depth"))
    assert len(levels) < 256 and levels[1] - levels[0] > 10 * np.median(np.diff(levels))


def test_only_the_chosen_views_and_kinds_are_shown(shown, frames):
    images = shown(views="right+top", inputs="rgb")
    assert images.shape[1] == 6 and alike(images[:, 5], frames[0][:16, 2, ..., 2])


@given(st.integers(0, 10**6))
def test_a_jitter_can_be_undone(seed):
    torch.manual_seed(seed)
    spots, moves = torch.randn(5, 3, 2), jitter(torch.empty(5), 3, 0.5, torch.randn(5, 2), flip=True)
    torch.testing.assert_close(undo(moves, project(moves, spots)), spots, atol=1e-5, rtol=0)


@given(st.integers(0, 1000))
def test_other_hues_keep_brightness_depth_and_greys(seed):
    torch.manual_seed(seed)
    values = 120 + 10 * torch.rand(4, 2, 9, 4)
    values[:, :, 0, :3] = 77
    mixed = shuffle_hues(values)
    torch.testing.assert_close(mixed[..., :3].sum(-1), values[..., :3].sum(-1))
    torch.testing.assert_close((mixed[..., 3], mixed[:, :, 0]), (values[..., 3], values[:, :, 0]))
    assert (mixed - values).abs().max() > 0.1


def test_a_scrap_is_a_small_box_of_another_image():
    torch.manual_seed(0)
    images = torch.arange(200.0).view(-1, 1, 1, 1).expand(-1, 4, 48, 48)
    changed = (paste_scraps(images) != images).all(1)
    areas = changed.sum((1, 2))
    assert torch.equal(areas, changed.any(1).sum(1) * changed.any(2).sum(1))
    assert 70 < (areas > 0).sum() < 130 and areas.max() <= 13 * 13
