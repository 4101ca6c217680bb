"""What a model makes of some frames."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Prediction:
    """Each array has a leading batch axis if the frames had one."""

    points: np.ndarray  # (K, 3), in the labels' frame and unit
    sigma: np.ndarray  # (K, 3), the standard deviation of each coordinate
    used: np.ndarray  # (V,), which cameras were believed
    faults: np.ndarray  # (V,), what was wrong with each: a sum of `digitus.Fault`
    ok: np.ndarray  # (K,), which points are safe to act on
    covariance: np.ndarray  # (K, 3, 3), with the squares of sigma on its diagonal
