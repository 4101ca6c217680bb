"""Where a chart's lines and ticks go. The template draws them as SVG, which is sharp at any size and quick to make."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

WIDTH, HEIGHT = 380, 250
LEFT, RIGHT, TOP, BOTTOM = 46, 368, 10, 206  # of the plotting area
MOST_TICKS = 6


@dataclass(frozen=True)
class Series:
    name: str
    style: str  # a class of the style sheet: main, other, guide or cloud
    x: ArrayLike
    y: ArrayLike


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]  # where each is, and what it reads
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[Series, list[list[float]]]]  # and their points, in the drawing's coordinates
    box = WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM


def chart(title: str, x_label: str, series: Sequence[Series], log_x: bool = False, log_y: bool = False) -> Chart:
    """Lay out series, without the points that an axis cannot show."""
    kept = []
    for one in series:
        pairs = np.column_stack([np.asarray(one.x, float), np.asarray(one.y, float)])
        pairs = pairs[(np.isfinite(pairs) & ((pairs > 0) | [not log_x, not log_y])).all(1)]
        if len(pairs):
            kept.append((one, pairs))
    every = np.concatenate([pairs for _, pairs in kept] or [np.ones((1, 2))])
    across, up = Axis.around(every[:, 0], log_x, LEFT, RIGHT), Axis.around(every[:, 1], log_y, BOTTOM, TOP)
    lines = [(one, np.column_stack([across.place(xy[:, 0]), up.place(xy[:, 1])]).tolist()) for one, xy in kept]
    return Chart(title, x_label, across.ticks(), up.ticks(), lines)


@dataclass(frozen=True)
class Axis:
    low: float  # these two are powers of ten on a logarithmic axis
    high: float
    log: bool
    start: float  # in the drawing
    end: float

    @classmethod
    def around(cls, values: np.ndarray, log: bool, start: float, end: float) -> Axis:
        low, high = np.log10([values.min(), values.max()]) if log else (values.min(), values.max())
        margin = 0.05 * (high - low) or 0.1 * abs(high) or 0.1
        return cls(low - margin, high + margin, log, start, end)

    def place(self, values: np.ndarray) -> np.ndarray:
        shares = ((np.log10(values) if self.log else values) - self.low) / (self.high - self.low)
        return np.asarray(self.start + shares * (self.end - self.start)).round(1)

    def ticks(self) -> list[tuple[float, str]]:
        low, high = (10**self.low, 10**self.high) if self.log else (self.low, self.high)
        if self.log and high > 6 * low:
            decades = 10.0 ** np.arange(math.floor(self.low), math.ceil(self.high) + 1)
            values = np.outer(decades, [1, 2, 5] if high < 400 * low else [1]).ravel()
        else:
            least = (high - low) / MOST_TICKS
            step = next(s for s in np.array([1, 2, 5, 10]) * 10.0 ** math.floor(math.log10(least)) if s >= least)
            values = step * np.arange(math.ceil(low / step), high / step)
        values = values[(values >= low) & (values <= high)]
        values = values[:: math.ceil(max(len(values), 1) / (MOST_TICKS + 2))]
        return [(place, f"{value + 0:g}") for place, value in zip(self.place(values).tolist(), values, strict=True)]
