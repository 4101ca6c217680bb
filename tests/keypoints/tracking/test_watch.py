import numpy as np
import pytest

from digitus import Fault
from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.prediction import Measurement
from digitus.keypoints.tracking.watch import Watch

SIGMA, FRAMES = 0.001, 90


def path(frames):
    """Three keypoints at these frames, which move by about 4 mm a frame."""
    return 0.04 * np.sin(np.asarray(frames)[..., None, None] * np.linspace(0.08, 0.2, 9).reshape(3, 3) + np.arange(3))


def watched(points, prints=None):
    """Return the faults and the barred cameras for views that see points (N, V, K, 3) along their rays alone."""
    rng, (count, views) = np.random.default_rng(0), points.shape[:2]
    watch = Watch(Description(list("abc")[:views], [], {}, [], "m", np.ones(3), 0.03, np.log(16)))
    normals = np.stack([np.delete(np.eye(3), view, 0) for view in range(views)])[:, None].repeat(3, 1) / SIGMA
    prints = np.arange(count)[:, None].repeat(views, 1) if prints is None else prints
    faults, barred = [], []
    for frame, seen in enumerate(points + rng.normal(0, SIGMA, points.shape)):
        planes = np.concatenate([normals, -np.matvec(normals, seen)[..., None]], -1)
        barred.append(watch.bar(frame / 30, prints[frame]))
        faults.append(watch.judge(Measurement(*[None] * 3, np.zeros(views, int), None, planes), prints[frame] >= 0))
    return np.array(faults), np.array(barred)


def test_sound_cameras_are_left_alone():
    faults, barred = watched(path(np.arange(FRAMES)[:, None].repeat(3, 1)))
    assert not faults.any() and not barred.any()


@pytest.mark.parametrize("lags", [(0, 3), (0, 0, 2), (4, 0, 4), (0, 10, 0), (0, 7, 3)])
def test_the_late_cameras_are_named_even_if_they_are_most(lags):
    faults, barred = watched(path(np.arange(FRAMES)[:, None] - lags))
    late = np.array(lags) > 0
    assert (faults[40:] == late * Fault.LATE).all() and (barred[40:] == late).all() and not barred[:, ~late].any()


def test_a_late_camera_stays_out_while_the_robot_rests_and_returns_when_it_catches_up():
    moments = np.arange(210.0)
    moving = np.minimum(moments, 60) + np.maximum(moments - 120, 0)
    _, barred = watched(path(np.stack([moving, np.where(moments < 120, np.roll(moving, 3), moving)], 1))[3:])
    assert barred[30:115, 1].all() and not barred[170:].any()


def test_a_camera_that_drifts_from_two_others_is_named_as_moved():
    points = path(np.arange(FRAMES)[:, None].repeat(3, 1))
    points[:, 1] += np.linspace(0, 0.015, FRAMES)[:, None, None]
    faults, barred = watched(points)
    assert faults[-1].tolist() == [0, Fault.MOVED, 0] and barred[-1].tolist() == [False, True, False]


def test_a_repeated_frame_is_left_out_at_once_but_a_slower_camera_is_no_fault():
    frames = np.arange(FRAMES)
    shown = np.stack([frames, frames // 2 * 2, np.minimum(frames, 20)], 1)
    faults, barred = watched(path(shown), shown)
    assert (barred == (shown != frames[:, None])).all()
    assert not faults[:, :2].any() and (faults[23:, 2] == Fault.FROZEN).all()
