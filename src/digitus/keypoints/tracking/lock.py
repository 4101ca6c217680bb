"""Where the model is told to look, and when it must search again. Shapes: V views, K keypoints.

A model that looks closely where a keypoint is expected seldom takes another for it, and is spared its search. But it
answers from wherever it is aimed, so an aim must never outlive the evidence for it.
"""

import numpy as np

from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.prediction import Measurement
from digitus.keypoints.tracking.filter import FILTER, Track

REACH = 0.5  # how far from its aim a close look still finds a keypoint, over the keypoints' spread


def aim_at(expected: Track, unconfirmed: np.ndarray, about: Description) -> np.ndarray:
    """Return the points (K, 3) that should be within reach, and NaN for those that must be searched for.

    `unconfirmed` (K,) is the time since each was ok in a frame. Doubts end a lock when a gap would lose the point.
    """
    within_reach = np.sqrt(np.linalg.trace(expected.covariance)) < REACH * about.spread
    return np.where((within_reach & (unconfirmed <= FILTER.longest_gap))[:, None], expected.points, np.nan)


def slipped(aim: np.ndarray, seen: Measurement, about: Description) -> np.ndarray:
    """Tell which aimed points (K,) were found out of reach, or where none of the views in use puts them by itself."""
    points = np.column_stack([seen.points, np.ones(len(aim))])
    disagreement = np.log1p(np.square(np.matvec(seen.planes, points)).sum(-1) / 3)  # (V, K)
    witnesses = seen.used[:, None] & seen.planes.any((2, 3))
    supported = (witnesses & (disagreement <= about.disagreement_limit)).any(0) | ~witnesses.any(0)
    far = np.linalg.norm(seen.points - aim, axis=-1) > REACH * about.spread
    return np.asarray(np.isfinite(aim[:, 0]) & seen.used.any() & (far | ~supported))
