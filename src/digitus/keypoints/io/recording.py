"""A robot's own recording: streams of frames and a log, each on its own clock."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from digitus.keypoints.geometry.interpolation import Series
from digitus.keypoints.geometry.kinematics import Robot

type Reader = Callable[[int], np.ndarray]


class Stream(ABC):
    """One camera's colour, or its depth."""

    times: np.ndarray  # when each frame was taken, in seconds on the log's clock, ascending
    files: Sequence[Path]

    @abstractmethod
    def reader(self) -> Reader:
        """Return a function from a frame's number to (H, W, 3) uint8 RGB, or (H, W) depth.

        It is for one thread at a time, and is quickest if the numbers ascend. Dropping it closes its files.
        """

    def grey_reader(self) -> Reader:
        read = self.reader()
        return lambda number: cv2.cvtColor(read(number), cv2.COLOR_RGB2GRAY)

    def run_ups(self) -> np.ndarray:
        """Return, for each frame, how many frames before it must be decoded to reach it from a keyframe."""
        return np.broadcast_to(0, len(self.times))

    def place(self, number: int) -> str:
        """Name a frame for a message."""
        return f"{self.files[0]}, frame {number}"

    def frames(self, numbers: Iterable[int], grey: bool = False, shrink: int = 1) -> Iterator[np.ndarray]:
        """Yield the frames with these ascending numbers, decoding in order.

        For colour, `grey` gives (H, W) uint8, and `shrink` averages blocks of that many pixels a side.
        """
        for frame in map(self.grey_reader() if grey else self.reader(), map(int, numbers)):
            height, width = frame.shape[0] // shrink, frame.shape[1] // shrink
            whole = frame[: height * shrink, : width * shrink]
            yield frame if shrink == 1 else cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class Log:
    """The robot's state, at its own rate. It has a robot and its angles, or the poses of keypoints, or neither.

    What was not read at some time is NaN there, as when an arm and a hand report in turns.
    """

    times: np.ndarray  # (T,) seconds, ascending
    angles: np.ndarray | None = None  # (T, J) radians or metres, in the order of `Robot.joints`
    points: np.ndarray | None = None  # (T, K, 3)
    orientations: np.ndarray | None = None  # (T, K, 4) quaternions x, y, z, w; NaN for a keypoint with none
    keypoints: tuple[str, ...] = ()
    robot: Robot | None = None

    def at(self, times: np.ndarray) -> Log:
        """Return the state at other times (N,), in any order. It is NaN outside the log and in its gaps."""
        times = np.asarray(times, float)
        angles, points, orientations = (
            np.stack([one(times) for one in series], 1) if series else None for series in self.series
        )
        angles = None if angles is None else angles[..., 0]
        return replace(self, times=times, angles=angles, points=points, orientations=orientations)

    @functools.cached_property
    def series(self) -> list[list[Series]]:
        def each(values: np.ndarray | None, kind: Literal["numbers", "angles", "quaternions"]) -> list[Series]:
            return (
                []
                if values is None
                else [Series(self.times, one, kind) for one in np.atleast_3d(values).swapaxes(0, 1)]
            )

        return [each(self.angles, "angles"), each(self.points, "numbers"), each(self.orientations, "quaternions")]

    def labels(self) -> np.ndarray:
        """Return the keypoints (T, K, 3)."""
        if self.robot is not None and self.angles is not None:
            return self.robot.points(self.angles)
        return np.empty((len(self.times), 0, 3)) if self.points is None else self.points

    @property
    def links(self) -> list[str]:
        """The rigid bodies that have poses: the robot's links, or else one for each keypoint."""
        return self.robot.links if self.robot else list(self.keypoints)

    def poses(self) -> np.ndarray:
        """Return the poses (T, L, 4, 4) of `links` in the labels' frame. One with no orientation has NaN for it."""
        if self.robot is not None and self.angles is not None:
            return self.robot.poses(self.angles)
        poses = np.tile(np.eye(4), (len(self.times), len(self.keypoints), 1, 1))
        poses[..., :3, :3], poses[..., :3, 3] = np.nan, self.labels()
        if self.orientations is not None and (known := np.isfinite(self.orientations).all(-1)).any():
            poses[known, :3, :3] = Rotation.from_quat(self.orientations[known]).as_matrix()
        return poses


@dataclass(frozen=True)
class Recording:
    name: str
    log: Log
    colour: dict[str, Stream]  # by camera
    depth: dict[str, Stream] = field(default_factory=dict)

    @property
    def lead(self) -> tuple[str, Stream]:
        """The camera and the stream whose frames are the samples: that with the most, and colour before depth."""
        return max((self.colour or self.depth).items(), key=lambda item: len(item[1].times))
