"""One unit for a camera whose depth was saved in two ways: as whole millimetres, and as metres in floats."""

import functools
import math
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.io.complaints import Complaints

PROBES = 9  # frames that decide which way is the usual one
NO_READING = 65535  # what many sensors give, beside 0, where they measure nothing
SPOTS = 32  # along a frame's side, at which its depth is judged


class DepthUnit:
    """Brings a camera's frames to the unit that most of them have."""

    def __init__(
        self, camera: str, read: Callable[[int], np.ndarray], rows: np.ndarray, complaints: Complaints
    ) -> None:
        self.camera, self.read, self.rows, self.complaints = camera, read, rows, complaints
        self.said = threading.Lock()  # taken once, and never released

    @functools.cached_property
    def usual(self) -> tuple[bool, float]:
        """Whether most frames hold floats, and the typical depth of those that are like most."""
        typical: dict[bool, list[float]] = {False: [], True: []}
        for row in self.rows[:: math.ceil(len(self.rows) / PROBES)]:
            with suppress(InputError):  # the frame's own turn will come
                if (value := typical_depth(depth := self.read(row))) > 0:
                    typical[depth.dtype.kind == "f"].append(value)
        floats = len(typical[True]) > len(typical[False])
        return floats, float(np.median(typical[floats] or [math.nan]))

    def convert(self, depth: np.ndarray | None, source: str) -> np.ndarray | None:
        if depth is None or (depth.dtype.kind == "f") == self.usual[0]:
            return depth
        floats, ratio = self.usual[0], typical_depth(depth) / self.usual[1]
        steps = ratio if floats else 1 / ratio  # whole numbers to a float's 1
        if not 100 < steps < 40_000:
            return depth
        factor = 1000 if steps < 4000 else 10_000  # millimetres, or tenths of one
        if self.said.acquire(blocking=False):
            self.complaints.odd(
                f"camera {self.camera}",
                f"Its depth files mix metres with whole numbers of {1000 / factor:g} mm. Those like {source} are "
                f"{'divided' if floats else 'multiplied'} by {factor:,} to match the others.",
                "Save them all in one way.",
            )
        return np.where(depth == NO_READING, 0, depth / factor) if floats else depth.astype(np.float64) * factor


def spots_of(picture: np.ndarray) -> np.ndarray:
    return picture[:: math.ceil(picture.shape[0] / SPOTS), :: math.ceil(picture.shape[1] / SPOTS)]


def readings_of(depth: np.ndarray) -> np.ndarray:
    return depth[is_reading(depth)]


def is_reading(depth: np.ndarray) -> np.ndarray:
    values = depth.astype(np.float32, copy=False)
    marked = (values == NO_READING) | (np.abs(values - NO_READING / 1000) < 1e-4)  # as it is, or turned into metres
    return np.asarray(np.isfinite(values) & (values > 0) & ~marked)


def typical_depth(depth: np.ndarray) -> float:
    """Return about the median reading, or NaN if there is none."""
    readings = readings_of(spots_of(depth))
    return float(np.median(readings.astype(np.float64))) if readings.size else math.nan
