"""Finding where the writing is: a small network run over the picture at each of several scales."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from digitus.digits.convolution import as_columns
from digitus.digits.network import Network, sigmoid
from digitus.digits.pictures.views import CELL, FINDABLE, as_boxes, local_contrast, resized

MOST_PIXELS = 450_000  # at the finest scale: 775 × 580 for a phone's picture
FAINTEST = 0.15  # a lower score is not worth reading
MOST_MARKS = 2000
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
    """Return the marks in a picture."""
    found = []
    for level in pyramid(grey):
        margins = [(MARGIN, MARGIN + -side % CELL) for side in level.shape]
        z = finder.apply(as_columns(np.pad(local_contrast(level), margins)[None]))[..., 0].transpose(1, 0, 2)
        rows, columns = np.nonzero(sigmoid(z[0]) > FAINTEST)
        boxes = as_boxes(z[3:, rows, columns], (columns + 0.5) * CELL - MARGIN, (rows + 0.5) * CELL - MARGIN)
        boxes *= np.tile(np.divide(grey.shape, level.shape)[::-1], 2)
        found.append(np.c_[boxes, sigmoid(z[:3, rows, columns].T)])
    table = np.concatenate(found)
    marks = Marks(table[:, :4], *table[:, 4:].T)
    larger = 0.03 * np.log2(marks.boxes[:, 3])  # an 8 beats its own loops
    kept = distinct(marks.boxes, marks.is_mark + larger, ALIKE)
    marks, ranks = marks[kept], 10 * larger[kept]
    # Between sizes, whole lines compete: a block of writing can look like one digit, and a broad stroke like several.
    for line in into_lines(marks.boxes):
        ranks[line] += log_odds(marks.is_mark[line]).clip(0).sum()
    return marks[distinct(marks.boxes, ranks)]


def overlaps(box: Array, boxes: Array) -> Array:
    """Return the area that a box shares with each of some others, as a share of the smaller one's."""
    sides = np.minimum((box[2:] + boxes[:, 2:]) / 2 - abs(box[:2] - boxes[:, :2]), np.minimum(box[2:], boxes[:, 2:]))
    return sides.clip(0).prod(axis=1) / np.minimum(box[2:].prod(), boxes[:, 2:].prod(axis=1))


def distinct(boxes: Array, ranks: Array, alike: float = np.inf) -> Array:
    """Return the places of the boxes that no better one of a like height overlaps (non-maximum suppression)."""
    left, kept = np.argsort(-ranks), []
    while len(left) and len(kept) < MOST_MARKS:
        kept.append(left[0])
        best, left = boxes[left[0]], left[1:]
        left = left[(overlaps(best, boxes[left]) < 0.5) | (abs(np.log(boxes[left, 3] / best[3])) > alike)]
    return np.array(kept, int)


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
