"""What only time can tell about a camera: that it is frozen, late, or has drifted.

Each view's observations are compared with every other's, of this frame and of some earlier ones. A view that fits
another's past better than its present is late, however many views are late with it. Shapes: V views, K keypoints.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.faults import Fault
from digitus.keypoints.runtime.prediction import Measurement

LAGS = (0, 1, 2, 3, 5, 8, 12, 20, 30)  # in frames


@dataclass(frozen=True)
class WatchConfig:
    repeat_seconds: float = 0.09  # a frame that is repeated for less may just be that of a slower camera
    memory_frames: float = 10  # over which disagreement is averaged
    least_frames: float = 0.6  # of that memory, that must be filled before a camera is said to have moved
    lag_margin: float = 0.5  # by which the log of the squared miss must be better at a lag, or again without it
    drift_margin: float = 0.5  # under one sample's limit on disagreement, for an average of many


WATCH = WatchConfig()


class Watch:
    """For each sample, call `bar` before the model, and `judge` after it."""

    def __init__(self, about: Description) -> None:
        views = len(about.cameras)
        self.limit = about.disagreement_limit - WATCH.drift_margin
        self.fingerprints, self.changed = np.full(views, -1), np.zeros(views)
        self.repeated, self.frozen, self.late, self.moved = np.zeros((4, views), bool)
        self.first, self.second = np.nonzero(~np.eye(views, dtype=bool))  # every pair of views, both ways
        self.history: deque[np.ndarray] = deque(maxlen=LAGS[-1] + 1)  # of (V, K, 4, 4), the newest first
        self.sums, self.weights = np.zeros((2, len(LAGS), len(self.first)))  # of the first's now with the second's then
        self.lags = np.zeros(len(self.first), int)  # places in `LAGS`: how far the first is behind the second

    def bar(self, time: float, fingerprints: np.ndarray) -> np.ndarray:
        """Return the cameras (V,) that the model should leave out. A repeated frame shows the past."""
        there = fingerprints >= 0
        self.repeated = there & (fingerprints == self.fingerprints)
        new = there & ~self.repeated
        self.fingerprints[new], self.changed[new] = fingerprints[new], time
        self.frozen = self.repeated & (time - self.changed > WATCH.repeat_seconds)
        sound = new & ~self.late & ~self.moved
        return np.asarray(self.repeated | (there & self.late) | (there & self.moved & (sound.sum() > 1)))

    def judge(self, seen: Measurement, present: np.ndarray) -> np.ndarray:
        """Learn from the model's answer, and return its faults (V,) with those that time shows."""
        planes = seen.planes.astype(float) * ~self.repeated[:, None, None, None]
        self.history.appendleft(planes.mT @ planes)
        if len(self.first):
            self.compare()
            self.find_late()
            self.find_moved(seen.faults & Fault.MOVED > 0)
        found = self.frozen * Fault.FROZEN | self.late * Fault.LATE | (self.moved & ~self.late) * Fault.MOVED
        return np.asarray(seen.faults | found * present)

    def compare(self) -> None:
        then = np.stack([self.history[lag] for lag in LAGS if lag < len(self.history)])[:, self.second]
        now, count = self.history[0][self.first], len(then)
        both = now.any((-1, -2, -3)) & then.any((-1, -2, -3))
        keep = 1 - both / WATCH.memory_frames
        self.sums[:count] = keep * self.sums[:count] + (1 - keep) * disagreement(now + then)
        self.weights[:count] = keep * self.weights[:count] + (1 - keep)

    @property
    def averages(self) -> np.ndarray:
        return np.asarray(np.where(self.weights > 0, self.sums, np.nan) / self.weights.clip(1e-9))

    def find_late(self) -> None:
        """A robot at rest fits every lag alike, so a lag is kept until another fits clearly better."""
        averages, pairs = np.nan_to_num(self.averages, nan=np.inf), np.arange(len(self.first))
        averages[1:][self.weights[1:] < 0.5 * self.weights[0]] = np.inf
        best = averages.argmin(0)
        clear = averages[best, pairs] + WATCH.lag_margin < averages[self.lags, pairs]
        explained = (best == 0) | (averages[best, pairs] < self.limit)
        self.lags = np.where(clear & explained & (self.weights[0] > 0.25), best, self.lags)
        self.late = np.bincount(self.first, self.lags > 0, len(self.late)) > 0

    def find_moved(self, displaced: np.ndarray) -> None:
        """Blame a view that has long disagreed with two that agree, or whose background shows it `displaced`."""
        known, against = np.zeros((2, len(self.late), len(self.late)), bool)
        timely = ~self.late[self.first] & ~self.late[self.second] & (self.weights[0] > WATCH.least_frames)
        known[self.first, self.second], against[self.first, self.second] = timely, self.averages[0] > self.limit
        against, agreeing = known & against, known & ~against
        opposed = ((against @ agreeing) & against).any(1)
        self.moved = displaced | (opposed & ~agreeing.any(1))


def mismatch(misfit: np.ndarray) -> np.ndarray:
    """Put sums of squared misses, in sigmas, on the scale of a run's limit on disagreement."""
    return np.asarray(np.log1p(misfit / 3))


def disagreement(quadrics: np.ndarray) -> np.ndarray:
    """Return how badly planes meet, as `health.compare` does, from the sums (..., K, 4, 4) of their outer products."""
    normal, pull = quadrics[..., :3, :3], quadrics[..., :3, 3:]
    ridge = (1e-12 * np.linalg.trace(normal) + 1e-30)[..., None, None] * np.eye(3)
    misfit = quadrics[..., 3, 3] - (pull.mT @ np.linalg.solve(normal + ridge, pull))[..., 0, 0]
    return np.asarray(np.sort(mismatch(misfit.clip(0)), -1)[..., quadrics.shape[-3] // 2 :].mean(-1))
