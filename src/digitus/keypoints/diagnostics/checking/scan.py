"""Reading as many of a data set's files as there is time for, and noting every one that is bad."""

import hashlib
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from digitus import progress
from digitus.errors import InputError, reading
from digitus.keypoints.diagnostics.checking.finding import Finding
from digitus.keypoints.io.complaints import Complaints
from digitus.keypoints.io.dataset import Dataset, Frame
from digitus.keypoints.io.units import readings_of, spots_of, typical_depth
from digitus.keypoints.preprocess.schedule import in_order

KINDS = ("colour", "depth")
LISTING_SHARE = 0.3  # of the time, for seeing that the files are there
FEWEST = 8  # rows that are read whatever the time


class Notebook(Complaints):
    """Notes every complaint once, and lets the reader go on as if the frame had been dropped."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}  # where each message's file was named
        self.oddities: list[Finding] = []

    def bad(self, message: str, where: str = "") -> None:
        self.places[message] = where or self.places.get(message, "")

    def odd(self, subject: str, text: str, advice: str) -> None:
        self.oddities.append(Finding("warning", subject, text, advice))


class Glimpse(NamedTuple):
    """What is noted of one camera's colour or depth in one sample."""

    shape: tuple[int, ...]
    digest: bytes
    typical: float  # depth, or brightness
    blank: bool  # all of one colour, or without a reading
    holes: float
    source: str


@dataclass
class Scan:
    dataset: Dataset
    notebook: Notebook
    listed: bool = False  # whether every file was looked for
    rows: list[int] = field(default_factory=list)  # those that were read
    glimpses: dict[tuple[str, int], dict[int, Glimpse]] = field(default_factory=dict)  # by camera and kind, then row
    shapes: dict[tuple[str, int], tuple[int, ...]] = field(default_factory=dict)  # the usual ones

    def read(self, row: int, names: Sequence[str]) -> list[Frame]:
        """Read a row's frames, dropping those that are bad or of another size."""
        frames = []
        for name, frame in zip(names, self.dataset.read(row, names), strict=True):
            rgb, depth = (
                array if array is not None and self.fits(name, kind, array.shape[:2], source) else None
                for kind, (array, source) in enumerate(zip(frame[:2], frame[2:], strict=True))
            )
            frames.append(frame._replace(rgb=rgb, depth=depth))
        return frames

    def fits(self, camera: str, kind: int, shape: tuple[int, ...], source: str) -> bool:
        if shape != (usual := self.shapes.setdefault((camera, kind), shape)):
            self.notebook.bad(
                f"{source} is {size(shape)}, and camera {camera!r} mostly gives {KINDS[kind]} of {size(usual)}. "
                "Give every frame as the camera took it, at one size."
            )
        return shape == usual


def scan_files(dataset: Dataset, notebook: Notebook, seconds: float) -> Scan:
    began, scan = time.monotonic(), Scan(dataset, notebook)
    scan.listed = look_for_files(dataset, notebook, began + LISTING_SHARE * seconds)
    deadline = began + seconds

    def work(rows: np.ndarray) -> list[tuple[int, list[list[Glimpse | None]]]]:
        timely = (row for row in rows.tolist() if dataset.recordings or row in certain or time.monotonic() < deadline)
        return [(row, [glimpses_of(frame) for frame in dataset.read(row, dataset.cameras)]) for row in timely]

    order = np.random.default_rng(0).permutation(len(dataset))
    certain = set(order[:FEWEST].tolist())
    for part in in_order(work, dataset, order, deadline, FEWEST):
        if not part:
            break
        for row, cameras in part:
            scan.rows.append(row)
            for camera, pair in zip(dataset.cameras, cameras, strict=True):
                for kind, glimpse in enumerate(pair):
                    if glimpse:
                        scan.glimpses.setdefault((camera, kind), {})[row] = glimpse
        progress.report("Reading", max(len(scan.rows) / len(dataset), (time.monotonic() - began) / seconds))
    for key, seen in scan.glimpses.items():
        scan.glimpses[key] = dict(sorted(seen.items()))
        scan.shapes[key] = statistics.mode(glimpse.shape for glimpse in seen.values())
        for glimpse in seen.values():
            scan.fits(*key, glimpse.shape, glimpse.source)
    return scan


def look_for_files(dataset: Dataset, notebook: Notebook, deadline: float) -> bool:
    for _, path in dataset.files:
        try:
            with reading(path, "a frame"):
                if not path.exists():  # which is also the answer for a name that no file could have
                    raise FileNotFoundError
        except InputError as error:
            notebook.bad(str(error))
        if time.monotonic() > deadline:
            return False
    return True


def glimpses_of(frame: Frame) -> list[Glimpse | None]:
    colour = depth = None
    if (rgb := frame.rgb) is not None:
        spots = spots_of(rgb)
        blank = bool(np.ptp(spots) < 16 and np.ptp(rgb) < 16)
        colour = Glimpse(rgb.shape[:2], digest(rgb), float(spots.mean()), blank, 0, frame.rgb_source)
    if (values := frame.depth) is not None:
        spots, typical = spots_of(values), typical_depth(values)
        holes = 1 - readings_of(spots).size / spots.size
        blank = math.isnan(typical) and not readings_of(values).size
        depth = Glimpse(values.shape, digest(values), typical, blank, holes, frame.depth_source)
    return [colour, depth]


def digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array[::4]).data).digest()[:12]


def size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}×{shape[0]}"
