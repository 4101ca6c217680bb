import numpy as np

from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.prediction import Measurement
from digitus.keypoints.tracking.lock import Lock

ABOUT = Description(["a", "b"], [], {}, ["x", "y"], "m", np.ones(2), 0.03, np.log(16))
POINTS, ASIDE, SIGMA = np.array([[0.0, 0, 0.1], [0.05, 0, 0.1]]), np.array([[0.02, 0, 0], [0, 0, 0]]), 0.001


def found(points, by_views=None, used=(True, True)):
    """Return a measurement of fused points (K, 3), whose views put them at `by_views` (V, K, 3)."""
    by_views = np.array([points, points] if by_views is None else by_views)
    planes = np.concatenate([np.broadcast_to(np.eye(3), (2, 2, 3, 3)), -by_views[..., None]], -1) / SIGMA
    return Measurement(points, None, np.array(used), None, None, planes)


def aimed(lock, time, confirmed=None):
    return np.isfinite(lock.aim(time, POINTS, np.full(2, time if confirmed is None else confirmed))).all(1).tolist()


def test_a_point_is_aimed_at_once_a_prediction_has_come_true():
    lock = Lock(ABOUT)
    lock.note(0, np.nan * POINTS, found(POINTS))
    assert aimed(lock, 0.03) == [False, False]
    lock.note(0.03, POINTS, found(POINTS + ASIDE))
    assert aimed(lock, 0.06) == [False, True]


def test_a_lock_outlasts_a_blind_frame_but_neither_a_pause_nor_long_doubts():
    lock = Lock(ABOUT)
    lock.note(0, POINTS, found(POINTS))
    lock.note(0.03, POINTS, found(POINTS + 1, used=(False, False)))
    assert aimed(lock, 0.06) == [True, True]
    assert aimed(lock, 0.3) == aimed(lock, 0.06, confirmed=-1) == [False, False]


def test_a_point_slips_if_it_is_out_of_reach_or_no_view_in_use_supports_it():
    lock, elsewhere = Lock(ABOUT), POINTS + ASIDE
    assert lock.slipped(POINTS, found(elsewhere)).tolist() == [True, False]
    assert lock.slipped(POINTS, found(POINTS, [elsewhere, elsewhere])).tolist() == [True, False]
    assert lock.slipped(POINTS, found(POINTS, [elsewhere, POINTS], (True, False))).tolist() == [True, False]
    assert not lock.slipped(POINTS, found(POINTS, [elsewhere, POINTS])).any()
    assert not lock.slipped(np.nan * POINTS, found(POINTS, [elsewhere, elsewhere])).any()
