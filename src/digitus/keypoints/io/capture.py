"""A recording as its files have it, before a robot gives its log a meaning. Each layout's reader makes these."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.complaints import Complaints
from digitus.keypoints.io.recording import Stream

MAX_FRAMES = 2_000_000  # 18 hours at 30 Hz
MAX_READINGS = 20_000_000  # of one joint in one recording: 5 hours at 1 kHz
MAX_CHANNELS = 4096
SECONDS = {"seconds": 1, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
SHORTEST_PERIOD = 0.002  # of a camera; the longest is a thousand times that, so that only one unit fits
NOT_POSITIONS = re.compile("velocit|effort|torque|force|current|wrench|environment|_vel$|target|command", re.IGNORECASE)
SENSOR = re.compile(r"(?i)(?<![a-z])(cam(era)?|optical|imu|lidar|laser|d4\d5|zed|realsense|kinect)(?![a-z])")
PLAIN = "observation|observations|obs|images?|rgb|colou?r|depth|raw|rect|compressed|compresseddepth|camera_info"
AFFIX = re.compile(
    rf"^(?:(?:{PLAIN})(?:_|$))+|(?:_(?:{PLAIN}))+$|^aligned_depth_to_.*|^depth_registered$", re.IGNORECASE
)


class Channel(NamedTuple):
    """One logged number, in the order and the unit of the file."""

    times: np.ndarray  # (T,) seconds
    values: np.ndarray  # (T,)


@dataclass
class Capture:
    name: str
    source: Path  # for messages about its log
    channels: Mapping[str, Channel] = field(default_factory=dict)
    colour: dict[str, Stream] = field(default_factory=dict)  # by camera
    depth: dict[str, Stream] = field(default_factory=dict)
    intrinsics: dict[str, Camera] = field(default_factory=dict)
    urdf: bytes | None = None  # of the robot, where the recording carries it
    derived: Callable[[], Mapping[str, Channel]] | None = None  # poses that are worked out only if no robot is given


class Omissions:
    """What was left out of a set, and why. Each kind is told once, with a count."""

    def __init__(self) -> None:
        self.kinds: dict[str, list[str]] = {}

    def add(self, kind: str, text: str) -> None:
        self.kinds.setdefault(kind, []).append(text)

    def tell(self, complaints: Complaints) -> None:
        for kind, texts in self.kinds.items():
            more = f" There are {len(texts) - 3:,} more like these." if len(texts) > 3 else ""
            complaints.odd(kind, " ".join(texts[:3]) + more, "The rest is used.")
        self.kinds.clear()

    def first(self) -> str:
        return next((texts[0] for texts in self.kinds.values()), "")


def require_frames(source: object, count: int) -> None:
    if count > MAX_FRAMES:
        raise InputError(f"{source} has more than the limit of {MAX_FRAMES:,} frames. Split it, or keep fewer.")


def require_readings(source: object, rows: int, columns: int) -> None:
    if rows > MAX_READINGS or columns > MAX_CHANNELS or rows * columns > 10 * MAX_READINGS:
        raise InputError(
            f"{source} logs {rows:,} rows of {columns:,} numbers, past the limit of {MAX_READINGS:,} rows, "
            f"{MAX_CHANNELS:,} columns and {10 * MAX_READINGS:,} numbers. Split it, or keep fewer."
        )


def unit_of(period: float) -> float:
    """Return the seconds in the unit of a camera's timestamps."""
    return next((unit for unit in SECONDS.values() if period * unit < 1000 * SHORTEST_PERIOD), 1e-9)


def camera_names(colour: Iterable[str], depth: Iterable[str]) -> dict[str, str]:
    """Name the camera of each key or topic, so that its colour and its depth get the same name.

    `observation.images.top`, `top_depth` and `/top/color/image_raw` are all `top`. Where two streams of one kind would
    share a name, the first has it, and the others keep their own.
    """
    names: dict[str, str] = {}
    colour = list(colour)
    for keys in (colour, list(depth)):
        taken: set[str] = set()
        for key in keys:
            name = short_name(key) or (names[colour[0]] if keys is not colour and len(colour) == 1 else "camera")
            if name.casefold() in taken:
                name = re.sub("[./]", "_", key.removeprefix("observation.").removeprefix("images.")).strip("_")
            names[key] = name
            taken.add(name.casefold())
    return names


def short_name(key: str) -> str:
    parts = (AFFIX.sub("", part) for part in re.split("[./]", key))
    words = list(dict.fromkeys(filter(None, parts)))  # RealSense's topics begin with /camera/camera
    return key.rpartition(".")[2] if words and words[0][0].isdecimal() else "_".join(words)


def by_numbers(name: object) -> list[tuple[str, int]]:
    """A key that sorts episode_2 before episode_10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", str(name))]
