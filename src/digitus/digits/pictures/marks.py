"""Finding the separate marks on a page, in reading order."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array

from digitus.digits.pictures.framing import FRAME, border, frame, looks_framed, resize
from digitus.digits.pictures.ink import Ink, find_ink

THUMBNAIL = 40  # a picture no longer than this is one sample of a data set, and no page
FAINTEST_PEN = 0.09
MOST_PIECES = 2000  # only the largest are looked at


@dataclass
class Mark:
    """Pieces of ink that belong together, and the box around them."""

    pieces: list[int]
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    def gaps(self, other: Mark) -> tuple[int, int]:
        """Return the space between two boxes, across and down. An overlap is negative."""
        return (
            max(self.left, other.left) - min(self.right, other.right),
            max(self.top, other.top) - min(self.bottom, other.bottom),
        )

    def absorb(self, other: Mark) -> None:
        self.pieces += other.pieces
        self.left, self.top = min(self.left, other.left), min(self.top, other.top)
        self.right, self.bottom = max(self.right, other.right), max(self.bottom, other.bottom)


def as_it_is(grey: Array) -> Array:
    """Return a whole picture, changed only to have a dark background."""
    return 1 - grey if np.quantile(border(grey), 0.25) > 0.5 else grey


def read_marks(grey: Array, single: bool = False) -> list[list[Array]]:
    """Return each line of writing, top first, as its marks from the left, each framed (28, 28).

    With `single`, the page is known to hold one mark, however many strokes it has. A blank page has no lines.
    """
    if max(grey.shape) <= THUMBNAIL:
        return read_thumbnail(grey)
    ink = find_ink(grey)
    numbers, pieces = find_pieces(ink)
    marks = join(pieces)
    if single and marks:
        for mark in marks[1:]:
            if max(marks[0].gaps(mark)) < marks[0].height:
                marks[0].absorb(mark)
        marks = marks[:1]
    return [[frame(cut_out(mark, numbers, ink.amount)) for mark in line] for line in into_lines(marks)]


def read_thumbnail(grey: Array) -> list[list[Array]]:
    """Return the one mark in a small picture, untouched if it is framed already."""
    paper = np.median(border(grey))
    ink = np.maximum(paper - grey if paper - grey.min() > grey.max() - paper else grey - paper, 0)
    if ink.max() < max(FAINTEST_PEN, 6 * np.median(np.abs(border(grey) - paper))):
        return []
    ink /= ink.max()
    return [[resize(ink[None], FRAME)[0] if looks_framed(ink[None]) else frame(ink)]]


def find_pieces(ink: Ink) -> tuple[Array, list[Mark]]:
    """Return a picture of piece numbers, and the connected pieces that a pen made."""
    side = max(ink.amount.shape)
    floor = max(FAINTEST_PEN / 2, 3 * ink.noise)
    numbers, boxes, darkness = label(ink.amount, floor)
    long = boxes[:, 2:4].max(axis=1) >= max(8, side / 70)
    inner = inside(boxes, ink.paper) | ink.close_up
    candidates = long & (darkness >= max(FAINTEST_PEN, 8 * ink.noise))
    if not candidates.any():
        return numbers, []
    pen = darkness[candidates & inner].max() if (candidates & inner).any() else darkness[candidates].max()
    numbers, boxes, darkness = label(ink.amount, max(floor, 0.3 * pen))
    width, height = boxes[:, 2], boxes[:, 3]
    keep = (darkness >= 0.45 * pen) & (
        width < 12 * height + side / 4
    )  # the last: an underline, or what is left of a rule
    inner = inside(boxes, ink.paper) | ink.close_up
    if (keep & inner).any() and height[keep & inner].max() >= max(side / 30, 0.2 * height[keep].max()):
        # The sheet's edge, a shadow or a finger comes in from outside. A digit that touches the edge is like the rest.
        tallest = height[keep & inner].max()
        keep &= inner | ((height > 0.7 * tallest) & (height < 1.4 * tallest) & (width < 1.2 * tallest))
    chosen = [index for index in np.argsort(-boxes[:, 4]) if keep[index]][:MOST_PIECES]
    pieces = [Mark([index + 1], x, y, x + w, y + h) for index in chosen for x, y, w, h in [boxes[index, :4].tolist()]]
    return numbers, pieces if any(piece.height >= max(8, side / 70) for piece in pieces) else []


def label(amount: Array, threshold: float) -> tuple[Array, Array, Array]:
    """Return each pixel's piece (from 1), and each piece's left, top, width, height and area, and its darkness."""
    inked = amount > threshold
    count, numbers, boxes, _ = cv2.connectedComponentsWithStats(inked.view(np.uint8))
    darkness = np.zeros(count, np.float32)
    np.maximum.at(darkness, numbers[inked].astype(np.intp), amount[inked])
    return numbers, boxes[1:], darkness[1:]


def inside(boxes: Array, paper: Array) -> Array:
    """Return which boxes lie clear of the edges of the picture and of the paper."""
    left, top, width, height = boxes[:, :4].T
    margined = np.pad(paper, 2)
    rows, columns = np.stack([top, top + height + 3]), np.stack([left, left + width + 3])
    return margined[rows[:, None], columns[None]].all(axis=(0, 1))


def join(pieces: list[Mark]) -> list[Mark]:
    """Return whole marks, largest first: a 5 gets its cap back, a skipping pen is forgiven, and specks are dropped."""
    pieces = sorted(pieces, key=lambda piece: -piece.height)
    for _ in range(2):  # a piece may reach a mark only once that has grown
        marks: list[Mark] = []
        for piece in pieces:
            hosts = [mark for mark in marks if belongs(piece, mark, pieces[0].height)]
            if hosts:  # pens move rightwards, so a piece belongs where its left end is
                min(
                    hosts,
                    key=lambda mark: (
                        max(mark.left - piece.left, piece.left - mark.right, 0) + max(mark.gaps(piece)[1], 0)
                    ),
                ).absorb(piece)
            elif piece.height >= 0.15 * pieces[0].height:
                marks.append(piece)
        pieces = sorted(marks, key=lambda mark: -mark.height)
    return [mark for mark in pieces if mark.height >= 0.4 * pieces[0].height]


def belongs(piece: Mark, mark: Mark, tallest: int) -> bool:
    """Return whether a piece is part of a mark that is at least as tall."""
    across, down = mark.gaps(piece)
    if across + mark.width + piece.width > max(1.5 * tallest, mark.width):  # too wide for one digit
        return False
    if piece.height < 0.4 * mark.height:  # too small to be a digit, but a full stop on the line is no part of one
        is_stop = across > 0 and piece.top > mark.top + 0.75 * mark.height and piece.width < 0.25 * mark.height
        reach = (0.4 if piece.width > 0.35 * mark.height else 0.2) * mark.height  # a dash strays further than a speck
        return not is_stop and max(across, down) < reach
    stacked = -down < 0.5 * piece.height  # halves of one digit, whereas neighbours lie side by side
    if stacked:
        return across < 0.1 * tallest and down < 0.2 * tallest
    return -across > 0.7 * min(piece.width, mark.width)


def into_lines(marks: list[Mark]) -> list[list[Mark]]:
    """Return marks in reading order. Each continues the line whose end it is level with, so lines may slope."""
    lines: list[list[Mark]] = []
    for mark in sorted(marks, key=lambda mark: mark.left + mark.right):
        line = min(lines, key=lambda line: line[-1].gaps(mark)[1], default=None)
        if line and line[-1].gaps(mark)[1] < 0:
            line.append(mark)
        else:
            lines.append([mark])
    return sorted(lines, key=lambda line: line[0].top)


def cut_out(mark: Mark, numbers: Array, amount: Array) -> Array:
    """Return a mark's own ink, without that of neighbours which reach into its box."""
    box = np.s_[mark.top : mark.bottom, mark.left : mark.right]
    return amount[box] * np.isin(numbers[box], mark.pieces)
