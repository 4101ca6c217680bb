"""How late a recording's labels are, and the labels put back in step. Times here are in frames."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import Akima1DInterpolator
from scipy.ndimage import median_filter

REACH = 20  # the longest delay that is looked for, either way
GAP = 2.5  # labels further apart than this many of their usual steps say nothing of the time between them
APART = 10_000  # takes are set this far from each other
FEWEST_PAIRS = 60
CORRELATED = 0.2  # the least correlation of any cell with the labels' speed
STRETCHES = 4  # of the recording, which must agree on the delay


@dataclass(frozen=True)
class Delay:
    """How much later than its frames a row's label was taken. Negative where it was taken earlier."""

    frames: float
    seconds: float | None = None  # None where the data has no times

    def __str__(self) -> str:
        milliseconds = "" if self.seconds is None else f" ({1000 * abs(self.seconds):.0f} ms)"
        return f"{abs(self.frames):g} frames{milliseconds} {'late' if self.frames > 0 else 'early'}"


def labels_at(wanted: np.ndarray, moments: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Interpolate labels (N, K, 3), taken at `moments` (N,), to other moments. They are NaN outside the recording."""
    result = np.full((*wanted.shape, *labels.shape[1:]), np.nan)
    for keypoint in range(labels.shape[1]):
        known = np.flatnonzero(np.isfinite(labels[:, keypoint, 0]))
        times, firsts = np.unique(moments[known], return_index=True)
        if len(times) > 2:
            after = np.searchsorted(times, wanted).clip(1, len(times) - 1)
            steps = np.diff(times)
            bridged = (steps <= GAP * median_filter(steps, 9, mode="mirror")) & (steps < APART / 2)  # rates may differ
            covered = bridged[after - 1] | (times[after] == wanted) | (times[after - 1] == wanted)
            curve = Akima1DInterpolator(times, labels[known[firsts], keypoint], method="makima")
            result[covered, keypoint] = curve(wanted[covered])
    return result


def find_delay(changes: np.ndarray, starts: np.ndarray, moments: np.ndarray, labels: np.ndarray) -> float:
    """Return the delay at which the labels move just when the pictures change, or 0 if none is clear.

    `changes` (P, cells) is how much parts of the pictures change in the frames that begin at `starts` (P,), in order.
    """
    if len(starts) < FEWEST_PAIRS:
        return 0.0
    times = np.unique(moments)
    steps = np.ma.masked_invalid(np.linalg.norm(np.diff(labels_at(times, moments, labels), axis=0), axis=-1)).mean(1)
    steps[np.diff(times) > 1.5] = np.ma.masked
    if steps.count() < FEWEST_PAIRS:
        return 0.0
    known = ~np.ma.getmaskarray(steps)
    speed = Akima1DInterpolator(times[:-1][known], np.sqrt(steps.data[known]), method="makima")
    # Between unrelated poses there is nothing to interpolate, though whole rows can still be out of step.
    smooth = np.ma.median(steps) < 0.5 * np.nanmean(np.linalg.norm(labels - np.nanmean(labels, 0), axis=-1))
    delays = np.linspace(-REACH, REACH, 2 * REACH * (20 if smooth else 1) + 1)
    speeds = np.ma.masked_invalid(speed(starts[:, None] - delays))

    def best(pairs: np.ndarray) -> tuple[float, float]:
        correlation = standardised(changes[pairs]).T @ standardised(speeds[pairs])
        peak = np.square(correlation.clip(0)).sum(0).argmax()
        return float(delays[peak]), float(correlation[:, peak].max())

    pairs = np.arange(len(starts))
    (delay, strength), parts = best(pairs), np.array([best(some)[0] for some in np.array_split(pairs, STRETCHES)])
    doubt = np.sort(np.abs(parts - delay))[-2]  # one stretch may be at rest
    return round(delay, 2) if strength > CORRELATED and doubt < 1 and abs(delay) > 0.1 + doubt else 0.0


def standardised(columns: np.ndarray) -> np.ndarray:
    centred = np.ma.filled(columns - columns.mean(0), 0).astype(np.float32)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-9)
