"""Where the model is told to look, and when it must search again. Shapes: V views, K keypoints.

A model that looks closely where a keypoint is expected seldom takes another for it, and is spared its search. But it
answers from wherever it is aimed, so an aim must never outlive the evidence for it.
"""

import numpy as np

from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.prediction import Measurement
from digitus.keypoints.tracking.filter import FILTER
from digitus.keypoints.tracking.watch import mismatch

REACH = 0.5  # how far from its aim a close look still finds a keypoint, over the keypoints' spread
FORESIGHT = 0.2  # seconds, for which a prediction that came true vouches for later ones


class Lock:
    """For each sample, call `aim` before the model, and `note` after it."""

    def __init__(self, about: Description) -> None:
        self.reach, self.limit = REACH * about.spread, about.disagreement_limit
        self.foreseen = np.full(len(about.keypoints), -np.inf)  # when each was last found where it was expected

    def aim(self, time: float, expected: np.ndarray, confirmed: np.ndarray) -> np.ndarray:
        """Return the expected points (K, 3), with NaN for those that must be searched for.

        `confirmed` (K,) is when each was last ok in a frame. Doubts end a lock in the time that a gap loses a point.
        """
        held = (time - self.foreseen < FORESIGHT) & (time - confirmed <= FILTER.longest_gap)
        return np.where(held[:, None], expected, np.nan)

    def slipped(self, aim: np.ndarray, seen: Measurement) -> np.ndarray:
        """Tell which aimed points (K,) were found out of reach, or where no view in use puts them by itself."""
        misses = np.matvec(seen.planes, np.column_stack([seen.points, np.ones(len(aim))]))  # (V, K, R)
        witnesses = seen.used[:, None] & seen.planes.any((2, 3))
        supported = (witnesses & (mismatch(np.vecdot(misses, misses)) <= self.limit)).any(0) | ~witnesses.any(0)
        return np.asarray(np.isfinite(aim[:, 0]) & seen.used.any() & ~(supported & self.within_reach(aim, seen)))

    def note(self, time: float, expected: np.ndarray, seen: Measurement) -> None:
        if seen.used.any():
            self.foreseen = np.where(self.within_reach(expected, seen), time, -np.inf)

    def within_reach(self, points: np.ndarray, seen: Measurement) -> np.ndarray:
        return np.asarray(np.linalg.norm(seen.points - points, axis=-1) <= self.reach)
