"""What a model makes of some frames."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from digitus.keypoints.geometry.inverse_kinematics import Posture
from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.frames import Sample


class Measurement(NamedTuple):
    """The pipeline's outputs for one sample, or with a leading axis for many."""

    points: np.ndarray
    sigma: np.ndarray
    used: np.ndarray
    faults: np.ndarray
    covariance: np.ndarray
    planes: np.ndarray  # (V, K, R, 4), each view's own: `plane · (point, 1)` is a miss in sigmas. Zeros if it has none

    @staticmethod
    def stack(samples: Iterable[Measurement]) -> Measurement:
        return Measurement(*map(np.array, zip(*samples, strict=True)))

    def row(self, row: int) -> Measurement:
        return Measurement(*(array[row] for array in self))


class Measurer(Protocol):
    """A model, whether onnxruntime or torch runs it."""

    about: Description
    aimable: bool  # whether an aim makes any difference to it

    def measure(
        self, samples: Sequence[Sample], barred: np.ndarray | None = None, aim: np.ndarray | None = None
    ) -> Measurement:
        """Return a batch. The cameras that are `barred` (V,) give their planes, but are not used.

        An aimable model looks closely at `aim` (K, 3), and searches for the keypoints that are NaN there.
        """


@dataclass(frozen=True)
class Prediction:
    """Each array has a leading batch axis if the frames had one."""

    points: np.ndarray  # (K, 3), in the labels' frame and unit
    sigma: np.ndarray  # (K, 3), the standard deviation of each coordinate
    used: np.ndarray  # (V,), which cameras were believed
    faults: np.ndarray  # (V,), what was wrong with each: a sum of `digitus.Fault`
    ok: np.ndarray  # (K,), which points are safe to act on
    covariance: np.ndarray  # (K, 3, 3), with the squares of sigma on its diagonal
    about: Description = field(repr=False)

    @staticmethod
    def of(seen: Measurement, about: Description) -> Prediction:
        ok = about.is_ok(seen.sigma) & seen.used.any(-1, keepdims=True)
        return Prediction(seen.points, seen.sigma, seen.used, seen.faults, ok, seen.covariance, about)

    @property
    def measured(self) -> np.ndarray:
        """Which points (K,) come from the cameras. The others are only a guess."""
        return np.asarray(self.ok | self.used.any(-1, keepdims=True))

    @functools.cached_property
    def posture(self) -> Posture | None:
        """The robot's joints and links that explain the points best, if the run has a robot."""
        if (solver := self.about.inverse_kinematics) is None:
            return None
        return solver.solve(np.where(self.measured[..., None], self.points, np.nan), self.covariance)

    @property
    def joints(self) -> dict[str, np.ndarray]:
        """By name, in radians or metres. Empty if the run has no robot."""
        return self.posture.by_name(self.posture.angles) if self.posture else {}

    @property
    def joint_sigma(self) -> dict[str, np.ndarray]:
        return self.posture.by_name(self.posture.sigma) if self.posture else {}
