import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from digitus.keypoints.preprocess.delay import find_delay, labels_at

MOMENTS = np.arange(600.0)


def pose(moments):
    """Two keypoints that wander, and never repeat themselves."""
    rates = np.random.default_rng(0).uniform(0.03, 0.25, (2, 3, 16))
    return np.sin(moments[:, None, None, None] * rates + 40 * rates).sum(-1) / 2


def changes(points):
    """How much 40 cells change that each see some mix of the coordinates."""
    rng = np.random.default_rng(1)
    pictures = np.tanh(points.reshape(len(points), -1) @ rng.normal(0, 0.1, (6, 40)))
    return np.abs(np.diff(pictures + rng.normal(0, 0.003, pictures.shape), axis=0))


@given(st.floats(1, 12), st.sampled_from([-1, 1]))
def test_a_delay_is_found_to_half_a_frame_through_gaps(size, sign):
    labels = pose(MOMENTS + sign * size)
    labels[::17] = labels[3::29, 0] = np.nan
    assert find_delay(changes(pose(MOMENTS)), MOMENTS[:-1], MOMENTS, labels) == pytest.approx(sign * size, abs=0.5)


def test_labels_in_step_or_unrelated_have_no_delay():
    for labels in (pose(MOMENTS), pose(MOMENTS + 5000)):
        assert find_delay(changes(pose(MOMENTS)), MOMENTS[:-1], MOMENTS, labels) == 0


@given(st.floats(-3, 3))
def test_corrected_labels_are_the_true_ones_and_none_is_made_up(delay):
    moments = np.delete(MOMENTS, slice(300, 310))
    corrected = labels_at(moments - delay, moments, pose(moments + delay))
    recorded = ((moments - delay >= 0) & (moments - delay <= 299)) | (abs(moments - delay - 454.5) <= 144.5)
    assert np.isfinite(corrected).all((1, 2)).tolist() == recorded.tolist()
    np.testing.assert_allclose(corrected[recorded], pose(moments)[recorded], atol=0.03)
