"""Finding where the writing is: a small network run over the picture at each of several scales."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array

from digitus.digits.convolution import as_columns
from digitus.digits.network import Network, sigmoid
from digitus.digits.pictures.views import CELL, FINDABLE, as_boxes, local_contrast, resized

MOST_PIXELS = 450_000  # at the finest scale: 775 × 580 for a phone's picture
FAINTEST = 0.15  # a lower score is not worth reading
MOST_MARKS = 2000
SHOWING_THROUGH = 0.2  # as a share of the contrast of the writing
ALIKE = 0.85  # the most that the logarithms of two heights differ in one line
MARGIN = 4 * CELL  # of bare paper around each scale, as far as the finder sees


@dataclass(frozen=True)
class Marks:
    """Things that may be written characters."""

    boxes: Array  # (n, 4), as `views` describes them
    is_mark: Array  # (n,) chances
    is_digit: Array
    light_ink: Array

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, chosen: Array) -> Marks:
        return Marks(self.boxes[chosen], self.is_mark[chosen], self.is_digit[chosen], self.light_ink[chosen])


def log_odds(chances: Array) -> Array:
    """Return chances as evidence that can be added up. No network is trusted beyond 1,000 to 1."""
    chances = np.clip(chances, 1e-3, 1 - 1e-3)
    return np.log(chances / (1 - chances))


def pyramid(grey: Array) -> Iterator[Array]:
    """Yield a picture at half the size each time, until a digit that filled it would be easy to find."""
    scale = min((MOST_PIXELS / grey.size) ** 0.5, max(1.5, 24 / len(grey)))
    level = resized(grey, scale)
    yield level
    while len(level) > 0.8 * FINDABLE[1] and level.shape[1] > 4:
        yield (level := resized(level, 0.5))


def find_marks(finder: Network, grey: Array) -> Marks:
    """Return the marks in a picture. One may lie within another that is much larger."""
    found: list[Array] = []
    for level in pyramid(grey):
        margins = [(MARGIN, MARGIN + -side % CELL) for side in level.shape]
        z = finder.apply(as_columns(np.pad(local_contrast(level), margins)[None]))[..., 0].transpose(1, 0, 2)
        rows, columns = np.nonzero(sigmoid(z[0]) > FAINTEST)
        boxes = as_boxes(z[3:, rows, columns], (columns + 0.5) * CELL - MARGIN, (rows + 0.5) * CELL - MARGIN)
        clear = boxes[:, 3] > 1.1 * FINDABLE[0] * bool(found)  # a finer scale has seen the smaller ones better
        boxes *= np.tile(np.divide(grey.shape, level.shape)[::-1], 2)
        found.append(np.c_[boxes, sigmoid(z[:3, rows, columns].T)][clear])
    table = np.concatenate(found)
    marks = Marks(table[:, :4], *table[:, 4:].T)
    marks = distinct(marks, marks.is_mark + 0.03 * np.log2(marks.boxes[:, 3]))  # an 8 beats its own loops
    return marks[on_this_side(grey, marks)]


def on_this_side(grey: Array, marks: Marks) -> Array:
    """Return which marks are not far fainter than the writing, as the back of a sheet is where it shows through."""
    low, high = ((marks.boxes[:, :2] + side * marks.boxes[:, 2:] / 2).clip(0).astype(int) for side in (-1, 1))
    parts = (grey[top : bottom + 1, left : right + 1] for (left, top), (right, bottom) in zip(low, high, strict=True))
    contrasts = np.array([np.ptp(part) / max(part.max(), 0.05) if part.size else 0 for part in parts])
    writing = np.sort(contrasts[marks.is_digit > 0.9])[:-2].max(initial=0)  # the boldest two may be the desk's
    return contrasts >= SHOWING_THROUGH * writing


def strongest_first(lines: list[Marks]) -> list[int]:
    """Return the order in which lines should claim their part of a picture.

    Lines of unlike sizes overlap where a block of writing looks like one digit, or a broad stroke like several.
    """
    weights = [log_odds(line.is_mark).clip(0).sum() + np.log(line.boxes[:, 3].mean()) for line in lines]
    return np.argsort(np.negative(weights)).tolist()


def claimed(boxes: Array, taken: Array) -> bool:
    """Return whether most of a line's boxes lie on others that are taken."""
    return bool(np.mean([overlaps(box, taken).max(initial=0) > 0.5 for box in boxes]) > 0.5)


def overlaps(box: Array, boxes: Array) -> Array:
    """Return the area that a box shares with each of some others, as a share of the smaller one's."""
    sides = np.minimum((box[2:] + boxes[:, 2:]) / 2 - abs(box[:2] - boxes[:, :2]), np.minimum(box[2:], boxes[:, 2:]))
    return sides.clip(0).prod(axis=1) / np.minimum(box[2:].prod(), boxes[:, 2:].prod(axis=1))


def distinct(marks: Marks, ranks: Array) -> Marks:
    """Return the marks that better ones of a like height do not cover (non-maximum suppression).

    Each takes the mean box of the cells that agree with it.
    """
    left, covered, boxes = np.argsort(-ranks), np.zeros(len(marks)), []
    kept: list[int] = []
    while len(left) and len(kept) < MOST_MARKS:
        others = marks.boxes[left]
        others[:, 2] = np.maximum(others[:, 2], 0.5 * others[:, 3])  # two finds of one 1 may be too thin to meet
        shared, unlike = overlaps(others[0], others), abs(np.log(others[:, 3] / others[0, 3]))
        agreeing = left[(shared > 0.6) & (unlike < ALIKE / 2)]
        kept.append(left[0])
        boxes.append(np.average(marks.boxes[agreeing], 0, marks.is_mark[agreeing] ** 2))
        covered[left] += shared * (unlike < ALIKE)
        left = left[covered[left] < 0.5]
    return replace(marks[np.array(kept, int)], boxes=np.reshape(boxes, (-1, 4)))


def into_lines(boxes: Array) -> list[Array]:
    """Return the places of the boxes in each line of writing, from the top left."""
    x, y, _, height = boxes.T
    links = link(boxes, 0)
    first, second = np.array(list(links.items()), int).reshape(-1, 2).T
    run, rise = x[second] - x[first], y[second] - y[first]
    near = run < 3 * height[first]
    slope = rise[near].sum() / (run[near].sum() + 3 * height.mean()) if near.any() else 0
    links, lines = link(boxes, slope), []
    for start in set(range(len(boxes))) - set(links.values()):
        line = [start]
        while line[-1] in links:
            line.append(links[line[-1]])
        lines.append(np.array(line))
    return sorted(lines, key=lambda line: np.mean(y[line] - slope * x[line]))


def link(boxes: Array, slope: float) -> dict[int, int]:
    """Return the box that follows each one on a page of this slope, joining the best pairs first."""
    x, y, _, height = boxes.T.astype(np.float32)
    size = (height + height[:, None]) / 2
    run = (x - x[:, None]) / size
    rise = abs((y - y[:, None]) / size - slope * run)
    unlike = abs(np.log(height / height[:, None]))
    first, second = np.nonzero((run > 0.15) & (rise < 0.75) & (unlike < ALIKE))
    links: dict[int, int] = {}
    followers = set()
    order = np.argsort((run + 4 * rise**2 + unlike)[first, second])
    for a, b in zip(first[order].tolist(), second[order].tolist(), strict=True):
        if a not in links and b not in followers:
            links[a] = b
            followers.add(b)
    return links
