import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from digitus.keypoints.tracking.filter import Filter, Track, smooth

SEEDS, SPREAD, RATE = st.integers(0, 10**6), 0.03, 30
few = settings(max_examples=6)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def recording(seed, count=90, sigmas=(0.001, 0.001, 0.001), pace=1.5):
    """Return times, two points that wander, their velocities, measurements of them, and those's covariances."""
    rng, times = np.random.default_rng(seed), np.arange(count) / RATE
    rates, phases = pace * rng.uniform(0.5, 1, (2, 3)), rng.uniform(0, 7, (2, 3))
    angles = rates * times[:, None, None] + phases
    roots = Rotation.random(2 * count, rng=rng).as_matrix().reshape(count, 2, 3, 3) * sigmas
    truth = SPREAD * np.sin(angles)
    measured = truth + np.matvec(roots, rng.normal(size=truth.shape))
    return times, truth, SPREAD * rates * np.cos(angles), measured, roots @ roots.mT


def filtered(times, points, covariance, spread=SPREAD, max_sigma=np.inf):
    kalman = Filter(points.shape[1], spread, max_sigma)
    steps = zip(np.diff(times, prepend=-np.inf), points, covariance, strict=True)
    return Track(*map(np.stack, zip(*(kalman.step(*step) for step in steps), strict=True)))


def in_sigmas(track, truth):
    return np.abs(track.points - truth) / np.sqrt(track.covariance.diagonal(0, -2, -1))


@few
@given(SEEDS)
def test_filtering_cuts_the_error_without_lag_and_smoothing_cuts_it_again(seed):
    times, truth, velocity, points, covariance = recording(seed)
    track, both_ways = filtered(times, points, covariance), smooth(times, points, covariance, SPREAD)
    assert rms(both_ways.points - truth) < 0.55 * rms(points - truth) and rms(track.points - truth) < 0.8 * rms(
        points - truth
    )
    assert rms((track.velocity - velocity)[5:]) < rms(np.diff(points, axis=0) * RATE - velocity[1:]) / 3
    lag = -np.sum((track.points - truth) * velocity) / np.sum(velocity**2)
    assert abs(lag) < 0.25 / RATE
    assert min(np.mean(in_sigmas(one, truth) < 2) for one in (track, both_ways)) > 0.9


@few
@given(SEEDS)
def test_a_measurement_counts_only_along_the_axes_on_which_it_is_sure(seed):
    times, truth, _, points, covariance = recording(seed, sigmas=(0.0003, 0.0003, 0.02))
    assert rms((filtered(times, points, covariance).points - truth)[5:]) < 0.1 * rms(points - truth)


@few
@given(SEEDS, st.sampled_from([1e-2, 1e3]))
def test_the_frame_and_the_unit_make_no_difference(seed, unit):
    times, _, _, points, covariance = recording(seed, 20, (0.0003, 0.001, 0.003))
    turn = unit * Rotation.random(rng=seed).as_matrix()
    plain = filtered(times, points, covariance)
    turned = filtered(times, points @ turn.T + unit, turn @ covariance @ turn.T, unit * SPREAD)
    np.testing.assert_allclose(turned.points, plain.points @ turn.T + unit, atol=1e-7 * unit)
    np.testing.assert_allclose(turned.covariance, turn @ plain.covariance @ turn.T, atol=1e-10 * unit**2)


@few
@given(SEEDS)
def test_a_short_gap_is_bridged_with_growing_sigma_and_a_long_one_loses_the_point(seed):
    times, truth, _, points, covariance = recording(seed)
    points[30:35, 0] = points[40:85, 1] = np.nan
    track = filtered(times, points, covariance)
    assert np.abs(track.points - truth)[30:35, 0].max() < 0.012 and in_sigmas(track, truth)[30:35].max() < 4
    assert (np.diff(np.linalg.trace(track.covariance[29:35, 0])) > 0).all()
    assert np.isnan(track.points[72:85, 1]).all() and np.abs(track.points - truth)[85:].max() < 0.005


@few
@given(SEEDS, st.floats(0.01, 0.2), st.sampled_from([slice(40, 41), slice(40, None)]))
def test_neither_an_outlier_nor_a_true_jump_leaves_a_sure_point_far_off(seed, size, rows):
    times, truth, _, points, covariance = recording(seed, 60)
    points[rows, :, 0] += size
    if rows.stop is None:
        truth[rows, :, 0] += size
    for track in (filtered(times, points, covariance), smooth(times, points, covariance, SPREAD)):
        assert in_sigmas(track, truth).max() < 5 and np.abs(track.points - truth)[48:].max() < 0.005


@few
@given(SEEDS)
def test_a_needless_doubt_costs_little_accuracy_and_still_widens_sigma(seed):
    times, truth, _, points, covariance = recording(seed, 60, pace=4)
    covariance[30:45] *= 50**2
    wary, hopeful = (filtered(times, points, covariance, max_sigma=limit) for limit in (np.inf, 0.002))
    assert rms((hopeful.points - truth)[30:45]) < min(0.003, 0.5 * rms((wary.points - truth)[30:45]))
    assert (np.linalg.trace(hopeful.covariance)[30:45] >= np.linalg.trace(wary.covariance)[30:45]).all()


@few
@given(SEEDS, st.floats(0.001, 0.008))
def test_doubtful_measurements_that_creep_away_leave_no_sure_point_far_off(seed, pace):
    times, truth, _, points, covariance = recording(seed, 45)
    points[30:, :, 0] += pace * np.arange(15)[:, None]
    covariance[30:] *= 50**2
    assert in_sigmas(filtered(times, points, covariance, max_sigma=0.002), truth).max() < 5


def test_unrelated_poses_come_out_as_they_went_in():
    times, _, _, _, covariance = recording(0, sigmas=(0.0002,) * 3)
    points = np.random.default_rng(0).normal(0, SPREAD, (len(times), 2, 3))
    for track in (filtered(times, points, covariance), smooth(times, points, covariance, SPREAD)):
        assert rms((track.points - points)[3:-3]) < 0.0001


def test_standing_still_does_not_hide_an_error_that_lasts():
    times, _, _, _, covariance = recording(0, 150)
    track = filtered(times, np.zeros((150, 2, 3)), covariance)
    assert np.sqrt(track.covariance[-1, 0, 0, 0]) > 0.0005
