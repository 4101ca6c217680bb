"""A robot's own recording: streams of frames and a log, each on its own clock."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np


class Stream(Protocol):
    """One camera's colour, or its depth."""

    @property
    def times(self) -> np.ndarray:
        """When each frame was taken, in seconds on the log's clock, ascending."""

    def frames(self, numbers: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the frames with these ascending numbers, decoding in order: (H, W, 3) uint8 RGB, or (H, W) depth."""


@dataclass(frozen=True)
class Log:
    """The robot's state, at its own rate. It has angles, or poses of its keypoints."""

    times: np.ndarray  # (T,) seconds, ascending
    angles: np.ndarray | None = None  # (T, J) radians or metres, in the order of `Robot.joints`
    points: np.ndarray | None = None  # (T, K, 3)
    orientations: np.ndarray | None = None  # (T, K, 4) quaternions x, y, z, w; NaN for a keypoint with none


@dataclass(frozen=True)
class Recording:
    name: str
    log: Log
    colour: dict[str, Stream]  # by camera
    depth: dict[str, Stream] = field(default_factory=dict)
