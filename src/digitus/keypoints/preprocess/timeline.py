"""When each row was recorded, from clocks that may be rounded, restart, step back or differ in rate."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.delay import APART, GAP

ASCENDING = 0.75  # of the steps between rows, if the rows are in the order in which they were recorded
UNEVEN = 0.05  # of the steps, if the times are rounded
FINE = 20  # times with this many ticks in a frame are as good as exact


@dataclass(frozen=True)
class Timeline:
    """A take is a stretch of one recording through which its clock runs forwards."""

    order: np.ndarray  # (N,) the rows, take by take and then by time
    takes: np.ndarray  # (N,) each row's, numbered along `order`
    moments: np.ndarray  # (N,) each row's, in frames of the commonest rate, with the takes far apart
    period: float | None  # that frame's seconds, if they are known
    restarts: int  # how often a clock steps back within a recording
    rounded: bool  # whether times were too coarse to be taken as they are


def once_per_dataset[T](measure: Callable[[Dataset], T]) -> Callable[[Dataset], T]:
    """Keep a function's result with its dataset, as `functools.cached_property` would."""

    @functools.wraps(measure)
    def kept(dataset: Dataset) -> T:
        if (key := f"_{measure.__name__}") not in vars(dataset):
            vars(dataset)[key] = measure(dataset)
        result: T = vars(dataset)[key]
        return result

    return kept


@once_per_dataset
def timeline(dataset: Dataset) -> Timeline:
    timed = dataset.times is not None and np.ptp(dataset.times) > 0
    stamps = np.array(dataset.times if timed else np.arange(len(dataset)), float)
    groups = np.unique(dataset.groups or np.zeros(len(dataset)), return_inverse=True)[1]
    by_group = np.argsort(groups, stable=True)
    recordings = np.split(by_group, np.flatnonzero(np.diff(groups[by_group])) + 1)
    takes = [take for rows in recordings for take in takes_of(rows, stamps[rows])]
    in_seconds = timed and not dataset.course  # whose ids stand in for times
    times = [unrounded(stamps[take]) if in_seconds else stamps[take] for take in takes]
    steps = np.concatenate([np.diff(some, prepend=np.nan) for some in times])
    period = usual_step(steps)
    order, numbers, moments = np.concatenate(takes), np.empty(len(dataset), int), np.empty(len(dataset))
    numbers[order] = np.isnan(steps).cumsum() - 1
    moments[order] = np.nan_to_num(steps / period, nan=APART).cumsum() - APART
    rounded = bool(np.abs(np.concatenate(times) - stamps[order]).max() > 0.25 * period)
    return Timeline(order, numbers, moments, period if in_seconds else None, len(takes) - len(recordings), rounded)


def usual_step(steps: np.ndarray) -> float:
    """Return the median step forwards: one that occurs, and not the mean of two rates."""
    return float(np.quantile(steps[steps > 0], 0.5, method="lower")) if (steps > 0).any() else 1.0


def takes_of(rows: np.ndarray, stamps: np.ndarray) -> list[np.ndarray]:
    """Put a recording's rows in order. Where they cover some time twice, the clock went back and a new take began."""
    steps = np.diff(stamps)
    if (steps >= 0).all():
        return [rows]
    step = usual_step(steps)
    as_listed, by_time = (some[(some > 0) & (some <= GAP * step)].sum() for some in (steps, np.diff(np.sort(stamps))))
    if np.mean(steps >= 0) >= ASCENDING and as_listed > by_time + step / 2:
        return np.split(rows, np.flatnonzero(steps < 0) + 1)
    return [rows[np.argsort(stamps, stable=True)]]


def unrounded(stamps: np.ndarray) -> np.ndarray:
    """Return the even times of which a take's stamps are the rounding, or the stamps if they are none."""
    steps = np.diff(stamps)
    if not steps.any() or not (tick := tick_of(steps)):
        return stamps
    ticks = (steps / tick).round()
    usual = np.quantile(ticks, 0.5, method="lower")
    uneven = np.abs(ticks - usual) == 1
    if usual > FINE or uneven.sum() < 3 or not (uneven.mean() >= UNEVEN or (ticks == 0).any()):
        return stamps
    elapsed = stamps - stamps[0]
    if usual == 1 and ticks.all():  # dropped frames give such steps too, but not at even intervals
        line = best_line(elapsed)
        return stamps[0] + line if np.abs(line - elapsed).max() < 0.6 * tick else stamps
    frames_a_tick, even = len(ticks) / np.count_nonzero(ticks), elapsed.copy()
    for start, end in itertools.pairwise([0, *np.flatnonzero(np.abs(ticks - usual) > 1) + 1, len(stamps)]):
        if end - start > 2:  # a step that rounding cannot explain is real, so smoothing stops there
            line = best_line(elapsed[start:end])
            even[start:end] = line + gaussian_filter1d(elapsed[start:end] - line, 6 * frames_a_tick)
    return stamps[0] + even.clip(elapsed - tick / 2, elapsed + tick / 2)


def tick_of(steps: np.ndarray) -> float | None:
    """Return the coarsest resolution of which all steps are multiples."""
    for tick in (steps[steps > 0].min(), 1, 0.1, 0.01, 0.001):
        if tick < 1.01 * steps.max() and np.abs(steps / tick - (steps / tick).round()).max() < 0.01:
            return float(tick)
    return None


def best_line(values: np.ndarray) -> np.ndarray:
    places = np.arange(len(values)) - (len(values) - 1) / 2
    return np.asarray(values.mean() + places * (places @ values) / (places @ places))
