"""Readings at their own times, interpolated to any others. Nothing is made up outside a log or in its gaps."""

from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

SHORT_GAP = 0.1  # seconds that are bridged at any rate
ROUNDING = 1e-3  # seconds by which a time may miss a reading's, and still be taken for it


class Series:
    """Readings (T, C) at strictly ascending times. Rows with a NaN are passed over.

    Numbers follow a cubic Hermite spline. Angles do too, the short way round. Quaternions are slerped.
    """

    def __init__(
        self, times: np.ndarray, values: np.ndarray, kind: Literal["numbers", "angles", "quaternions"]
    ) -> None:
        known = np.isfinite(values).all(1)
        self.times, self.values, self.kind = times[known], values[known], kind
        spans, self.changes = np.diff(self.times)[:, None], np.diff(self.values, axis=0)
        if kind == "angles":
            self.changes -= 2 * np.pi * np.round(self.changes / (2 * np.pi))
        self.bridged = spans[:, 0] <= longest_bridge(self.times)
        self.slopes = tangents(spans, self.changes, self.bridged)

    def __call__(self, wanted: np.ndarray) -> np.ndarray:
        """Return the values (N, C) at times (N,), with NaN where there is no telling."""
        result = np.full((len(wanted), self.values.shape[1]), np.nan)
        if not len(self.times):
            return result
        closest = nearest(self.times, wanted)
        met = np.abs(self.times[closest] - wanted) <= ROUNDING
        result[met] = self.values[closest[met]]
        before = np.searchsorted(self.times, wanted, "right") - 1
        inside = np.append(self.bridged, False)[before]  # which -1, before the first reading, also picks
        before = before[inside]
        span = (self.times[before + 1] - self.times[before])[:, None]
        share = (wanted[inside] - self.times[before])[:, None] / span
        if self.kind == "quaternions" and len(before):
            start, end = Rotation.from_quat(self.values[before]), Rotation.from_quat(self.values[before + 1])
            result[inside] = (start * Rotation.from_rotvec(share * (start.inv() * end).as_rotvec())).as_quat()
        else:
            bend = span * share * (1 - share) * ((1 - share) * self.slopes[before] - share * self.slopes[before + 1])
            result[inside] = self.values[before] + share**2 * (3 - 2 * share) * self.changes[before] + bend
        return result


def longest_bridge(times: np.ndarray) -> float:
    """Return the most seconds between two readings that are not a gap."""
    return max(SHORT_GAP + ROUNDING, 1.75 * period_of(times))


def period_of(times: np.ndarray) -> float:
    return float(np.median(np.diff(times))) if len(times) > 1 else 0.0


def tangents(spans: np.ndarray, changes: np.ndarray, bridged: np.ndarray) -> np.ndarray:
    """Return the slope at each reading: that between its neighbours, which jitter in the times hardly disturbs."""
    spans, changes = (np.pad(one * bridged[:, None], ((1, 1), (0, 0))) for one in (spans, changes))
    slopes = (changes[:-1] + changes[1:]) / (spans[:-1] + spans[1:]).clip(1e-12)
    steepest = np.where(spans > 0, 3 * np.abs(changes) / spans.clip(1e-12), np.inf)  # Hyman's limit on overshoot
    limit = np.minimum(steepest[:-1], steepest[1:])
    return np.asarray(slopes.clip(-limit, limit))


def nearest(times: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the place in ascending `times` that is nearest to each wanted time."""
    return np.searchsorted((times[:-1] + times[1:]) / 2, wanted)
