"""Labels and clocks as loggers spoil them. The right labels are known, so nothing here trains."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from digitus import InputError
from digitus.keypoints.io.dataset import Dataset, Frame
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.preprocess.delay import Delay, find_delay
from digitus.keypoints.preprocess.labels import label_changes, likely_unit, mended_labels, require_motion
from digitus.keypoints.preprocess.splits import split
from digitus.keypoints.preprocess.timeline import timeline

SECONDS = np.arange(600) / 30


def hand(seconds, keypoints=2):
    """Fingertips that wander by some centimetres at about 0.2 m/s, in metres."""
    rng = np.random.default_rng(0)
    rates, places = rng.uniform(1, 7, (keypoints, 3, 8)), rng.uniform(0.1, 0.2, (keypoints, 3))
    return places + np.sin(seconds[:, None, None, None] * rates + 40 * rates).sum(-1) / 80


def dataset(labels, times=None, groups=None, pictures=None):
    def read(row, _):
        return [Frame(np.array([row if pictures is None else pictures[row]]), None)]

    ids, names = list(map(str, range(len(labels)))), [f"k{n}" for n in range(labels.shape[1])]
    groups = None if groups is None else list(map(str, groups))
    return Dataset(Path("log.csv"), ids, ["top"], names, labels.copy(), read, None, [], times, groups)


def measured_delay(data, truth):
    """The delay that shows in 40 cells of pictures, each of which sees some mix of the true coordinates."""
    clock, rng = timeline(data), np.random.default_rng(1)
    pictures = np.tanh((truth - truth.mean(0)).reshape(len(truth), -1) @ rng.normal(0, 5, (6, 40)))[clock.order]
    moments = clock.moments[clock.order]
    pairs = np.flatnonzero(np.abs(np.diff(moments) - 1) < 0.5)
    frames = find_delay(np.abs(np.diff(pictures, axis=0))[pairs], moments[pairs], clock.moments, data.labels)
    return Delay(frames, frames * clock.period)


def assert_put_back(data, truth, seconds, most_lost):
    assert measured_delay(data, truth).seconds == pytest.approx(seconds, abs=0.01)
    delay = Delay(seconds / timeline(data).period)
    error = np.linalg.norm(mended_labels(data, delay) - truth, axis=-1)
    assert np.isnan(error[:, 0]).sum() <= most_lost and np.sqrt(np.nanmean(error**2)) < 0.0003
    assert f"leaves out {np.isnan(error).sum()} at the ends" in label_changes(data, delay)[-1].text


def left_out(data):
    return np.isnan(mended_labels(data, None)[..., 0])


@pytest.mark.parametrize("grouped", [True, False])
@pytest.mark.parametrize("slow", [200, 600])
def test_recordings_at_two_rates_both_keep_their_labels(grouped, slow):
    seconds = np.r_[SECONDS, 30 + np.arange(slow) / 10]
    assert_put_back(dataset(hand(seconds + 0.05), seconds, seconds > 25 if grouped else None), hand(seconds), 0.05, 3)


CLOCKS = {
    "rounded": SECONDS.round(1),
    "cut to whole seconds": np.floor(SECONDS) + 1.7e9,
    "rounded finely": SECONDS.round(2),
    "restarting": np.arange(600) % 150 / 30,
    "restarting and rounded": (np.arange(600) % 150 / 30).round(1),
    "stepping back": SECONDS - 5 * (SECONDS > 12),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_flawed_clock_neither_spoils_a_delay_nor_invents_one(clock):
    assert_put_back(dataset(hand(SECONDS + 2 / 30), CLOCKS[clock]), hand(SECONDS), 2 / 30, 12)
    assert measured_delay(dataset(hand(SECONDS), CLOCKS[clock]), hand(SECONDS)).frames == 0


@given(st.floats(4, 120))
def test_rounded_times_are_evened_out_at_any_rate(rate):
    clock = timeline(dataset(hand(SECONDS), (np.arange(600) / rate).round(1)))
    evenness = np.diff(clock.moments) * clock.period * rate
    assert np.quantile(np.abs(evenness - 1), 0.9) < 0.06


@pytest.mark.parametrize("order", ["as recorded", "shuffled", "as text", "reversed"])
def test_exact_times_with_dropped_frames_stay_as_they_are_in_any_order_of_rows(order):
    rng = np.random.default_rng(0)
    frames = np.flatnonzero(rng.random(600) > 0.1)
    orders = {"shuffled": rng.permutation(frames), "as text": sorted(frames, key=str), "reversed": frames[::-1]}
    frames = np.array(orders.get(order, frames))
    np.testing.assert_allclose(
        timeline(dataset(hand(frames / 10), frames / 10)).moments, frames - frames.min(), 0, 1e-6
    )


@pytest.mark.parametrize("value", [0, -1, 9999])
@pytest.mark.parametrize("share", [0.02, 0.6])
@pytest.mark.parametrize("centred", [False, True])
def test_placeholders_are_left_out_and_counted(value, share, centred):
    labels = hand(SECONDS) - centred * hand(SECONDS).mean(0)
    missing = np.random.default_rng(0).random((600, 2)) < share
    data = dataset(np.where(missing[..., None], value, labels))
    np.testing.assert_array_equal(left_out(data), missing)
    assert f"{missing.sum()} of 1,200 labels holding a placeholder" in label_changes(data, None)[0].text


def test_the_origin_is_a_label_where_a_keypoint_stays_or_starts_there():
    episodes = np.stack([hand(SECONDS[:100] / 3 + 9 * n) for n in range(6)])
    labels = (episodes - episodes[:, :1]).reshape(600, 2, 3)
    labels[:, 0] = 0
    assert not left_out(dataset(labels)).any()


def test_one_stuck_pose_is_refused():
    require_motion(dataset(hand(SECONDS)))
    with pytest.raises(InputError, match="log was stuck"):
        require_motion(dataset(hand(0 * SECONDS)))


@pytest.mark.parametrize(("start", "end"), [(100, 160), (220, 300), (300, 600)])
def test_a_stalled_log_is_left_out(start, end):
    labels = hand(SECONDS)
    labels[start:end] = labels[start - 1]
    assert np.flatnonzero(left_out(dataset(labels, groups=SECONDS >= 10)).all(1)).tolist() == list(range(start, end))


def test_a_robot_that_rests_or_is_logged_slowly_keeps_its_labels():
    eased = np.cumsum(np.sin(SECONDS).clip(0)) / 30
    for seconds in (eased, SECONDS // 0.2 * 0.2, SECONDS // 1):
        assert not left_out(dataset(hand(seconds))).any()


def test_an_elbow_and_a_second_place_are_kept_and_a_stray_is_not():
    labels = hand(SECONDS, 22)
    labels[:, 21] += [0.6, 0, 0]
    labels[585:] += [0, 1, 0]
    labels[7, 21] += [0, 0, 2]
    labels[40] *= 1000
    assert np.argwhere(left_out(dataset(labels))).tolist() == [[7, 21], *([40, k] for k in range(22))]


@pytest.mark.parametrize(("keypoints", "rows", "factor"), [(1, 20, 1000), (4, 200, 1000), (4, 200, 0.01)])
def test_a_recording_in_another_unit_is_left_out(keypoints, rows, factor):
    labels = hand(SECONDS, keypoints)
    labels[:rows] *= factor
    assert np.flatnonzero(left_out(dataset(labels)).any(1)).tolist() == list(range(rows))


@pytest.mark.parametrize("grouped", [True, False])
@pytest.mark.parametrize("recordings", [1, 6])
def test_a_recording_that_is_listed_twice_is_used_once(grouped, recordings):
    rows = np.tile(np.arange(100 * recordings), 2)
    groups = np.arange(len(rows)) // 100 if grouped else None
    used = rows[np.concatenate(split(dataset(hand(SECONDS)[rows], groups=groups, pictures=rows)))]
    assert sorted(used) == list(range(100 * recordings))
    assert sum(map(len, split(dataset(hand(SECONDS)[rows], groups=groups)))) == len(rows)  # a replay, filmed anew


@pytest.mark.parametrize(("unit", "factor"), [("m", 1), ("cm", 100), ("mm", 1000)])
def test_the_unit_is_told_from_the_size(unit, factor):
    assert likely_unit(dataset(factor * hand(SECONDS, 4))) == unit
    assert likely_unit(dataset(factor * hand(SECONDS, 1))) == unit


@pytest.mark.parametrize(("name", "unit"), [("hands", "mm"), ("kitchen", "m")])
def test_real_labels_are_all_kept(real_data, name, unit):
    data = open_dataset(real_data / name, "train")
    assert (label_changes(data, None), likely_unit(data)) == ([], unit)
