"""What every reader gives."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.kinematics import Robot
from digitus.keypoints.io.recording import Recording
from digitus.keypoints.runtime.names import find_name as find_name
from digitus.keypoints.runtime.names import fold

MAX_CAMERAS = 32
MAX_KEYPOINTS = 256


class Frame(NamedTuple):
    """What one camera recorded for one sample. None is a dropped frame, or a kind that the camera lacks."""

    rgb: np.ndarray | None  # (H, W, 3) uint8
    depth: np.ndarray | None  # (H, W) numbers, in the camera's own unit
    rgb_source: str = "rgb"  # where each came from, for messages
    depth_source: str = "depth"


@dataclass(frozen=True)
class Dataset:
    """Samples whose labels are in memory, and whose frames are read on demand."""

    source: Path
    ids: list[str]
    cameras: list[str]
    keypoints: list[str]
    labels: np.ndarray  # (N, K, 3) float64; a keypoint that is not labelled is NaN on every axis
    read: Callable[[int, Sequence[str]], list[Frame]]  # a row's frames for these cameras; safe to call from threads
    recorded: np.ndarray  # (N, V, 2) bool: whether there is colour, and whether there is depth
    files: Iterable[tuple[str, Path]]  # every file that frames come from, after its name in the data
    times: np.ndarray | None = None  # (N,); None where the rows are in time order
    groups: list[str] | None = None
    course: bool = False  # whether predictions take the form of the course's submission
    recordings: tuple[Recording, ...] = ()  # that the rows were sampled from; `groups` has their names
    robot: Robot | None = None
    angles: np.ndarray | None = None  # (N, J) of the robot's joints, in radians or metres
    orientations: np.ndarray | None = None  # (N, K, 4) logged quaternions x, y, z, w; NaN for a keypoint with none
    intrinsics: dict[str, Camera] = field(default_factory=dict)  # that the data states, by camera; without a pose
    frame_numbers: np.ndarray | None = None  # (N, V, 2) in the recording's colour and depth streams; -1 for none
    delays: dict[str, float] = field(default_factory=dict)  # by camera: the seconds that `with_delays` corrected

    def __post_init__(self) -> None:
        if not self.ids:
            raise InputError(f"{self.source} holds no samples.")
        require_distinct(self.ids, self.source)
        self.labels[~np.isfinite(self.labels).all(-1)] = np.nan

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labelled(self) -> np.ndarray:
        """Whether each row has any label."""
        return np.asarray(np.isfinite(self.labels).any((1, 2)))

    def digest(self) -> str:
        """Return text that changes with the ids, names or labels, and not with where the files are."""
        names = ascii((self.ids, self.cameras, self.keypoints)).encode()
        return hashlib.sha256(names + self.labels.astype("<f8").tobytes()).hexdigest()[:32]

    def subset(self, rows: np.ndarray) -> Dataset:
        """Return some rows, as far apart in time as they are here. The files stay those of the whole."""
        return replace(
            self,
            ids=[self.ids[row] for row in rows],
            labels=self.labels[rows],
            read=lambda row, names: self.read(rows[row], names),
            recorded=self.recorded[rows],
            times=rows.astype(float) if self.times is None else self.times[rows],
            groups=self.groups and [self.groups[row] for row in rows],
            angles=None if self.angles is None else self.angles[rows],
            orientations=None if self.orientations is None else self.orientations[rows],
            frame_numbers=None if self.frame_numbers is None else self.frame_numbers[rows],
        )


def require_counts(source: Path, cameras: int, keypoints: int) -> None:
    for count, most, kind in ((cameras, MAX_CAMERAS, "cameras"), (keypoints, MAX_KEYPOINTS, "keypoints")):
        if count > most:
            raise InputError(f"{source} has {count:,} {kind}, past the limit of {most}. Keep fewer.")


def require_distinct(ids: Sequence[str], source: Path, lines: Sequence[int] = ()) -> None:
    firsts: dict[str, int] = {}
    for row, name in enumerate(ids):
        if (first := firsts.setdefault(name, row)) != row:
            where = f", in rows {lines[first]} and {lines[row]}" if lines else ""
            raise InputError(f"{source} has the id {name!r} more than once{where}. Give each sample an id of its own.")


def match_names(wanted: Sequence[str], offered: Sequence[str], kind: str, source: object) -> list[int]:
    """Return where each of the model's cameras or keypoints is among those offered, in any letter case."""
    places = {fold(name): place for place, name in enumerate(offered)}
    if missing := [name for name in wanted if fold(name) not in places]:
        raise InputError(
            f"{source} lacks the model's {kind} {missing[0]!r}: it has {list(offered)}. "
            f"They are matched by name, so rename the {kind}, or give it empty columns."
        )
    return [places[fold(name)] for name in wanted]
