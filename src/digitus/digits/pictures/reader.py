"""Reading a picture: find its lines, run a network along each, and say how sure that is."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from digitus.digits.convolution import as_columns
from digitus.digits.ctc import BLANK, align, best_path
from digitus.digits.network import Network, log_softmax, sigmoid
from digitus.digits.pictures.finding import (
    FAINTEST,
    Marks,
    claimed,
    find_marks,
    into_lines,
    log_odds,
    overlaps,
    strongest_first,
)
from digitus.digits.pictures.framing import border
from digitus.digits.pictures.views import FRAME_STEP, STRIP_HEIGHT, Strip, as_boxes, cut_strip, whole
from digitus.digits.pictures.weights import Weights

ZOOMS = (1.1, 0.9)  # of the further looks at a line
FINDERS_SAY = 2.5  # the most log odds that the finder adds to a digit in the line network
UNLIKE = 2.5  # the log odds against a line for each factor of e in its size or its faintness


@dataclass(frozen=True)
class Line:
    """One line's digits, from the left."""

    digits: Array  # (n,) from 0 to 9
    boxes: Array  # (n, 4), as `views` describes them
    chances: Array  # (n,) that each digit is right
    chance: float  # that the whole string is
    light_ink: bool
    contrast: float


@dataclass(frozen=True)
class Look:
    """The line network's outputs along one strip."""

    strip: Strip
    log_h: Array  # (11, frames)
    sizes: Array  # (4, frames)

    def frames(self) -> Array:
        """Return where the best path has its digits, or else where it comes nearest to having one."""
        frames = best_path(self.log_h)
        return frames if len(frames) else self.log_h[:BLANK].max(axis=0).argmax(keepdims=True)

    def boxes(self, frames: Array) -> Array:
        boxes = as_boxes(self.sizes[:, frames], (frames + 0.5) * FRAME_STEP, STRIP_HEIGHT / 2)
        return self.strip.to_picture(np.reshape([self.strip.tightened(box) for box in boxes], (-1, 4)))


def look(network: Network, strip: Strip, marks: Marks) -> Look:
    """Run the line network along a strip. Where the finder is sure of a digit, the blank is less likely."""
    z = network.apply(as_columns(strip.ink[None]))[0, :, :, 0].astype(np.float64)
    centres = (marks.boxes[:, :1] - strip.left) * strip.scale / FRAME_STEP
    near = abs(np.arange(z.shape[1]) + 0.5 - centres) < 1.5
    z[BLANK] -= (near * log_odds(marks.is_digit).clip(0, FINDERS_SAY)[:, None]).max(axis=0)
    return Look(strip, log_softmax(z[: BLANK + 1]), z[BLANK + 1 :])


def read_line(network: Network, grey: Array, marks: Marks) -> Line:
    """Return the digits that are likeliest over several looks at a line. The first look centres the others.

    There is always one at least, however unlikely. Whether the line holds any is for `support` to say.
    """
    light = bool(np.average(marks.light_ink, weights=marks.is_mark) > 0.5)
    looks = [look(network, cut_strip(grey, marks.boxes, light), marks)]
    if looks[0].log_h[:BLANK].max() > np.log(0.02):
        boxes = looks[0].boxes(looks[0].frames())
        unread = [overlaps(box, boxes).max() < 0.3 for box in marks.boxes]
        boxes = np.r_[boxes, marks.boxes[unread]]
        looks += [look(network, cut_strip(grey, boxes, light, zoom), marks) for zoom in ZOOMS]
    candidates: dict[tuple[int, ...], tuple[Look, Array]] = {}
    for one in looks:
        frames = one.frames()
        candidates[tuple(one.log_h[:BLANK, frames].argmax(axis=0).tolist())] = one, frames
    longest = max(map(len, candidates))
    strings = np.array([text + (BLANK,) * (longest - len(text)) for text in candidates], int).T
    chances = np.mean([np.exp(align(one.log_h[..., None].repeat(len(candidates), 2), strings)[0]) for one in looks], 0)
    text, (one, frames) = list(candidates.items())[chances.argmax()]
    each = np.exp(one.log_h[:BLANK, frames].max(axis=0))
    return Line(np.array(text, int), one.boxes(frames), each, chances.max(), light, one.strip.contrast)


def support(line: Line, marks: Marks, leading: Line) -> float:
    """Return the log odds that a line is writing, and not grain, print or the back of the sheet showing through.

    Both networks vote. It counts against a line to be fainter than the page's leading one, or of another size.
    """
    found = log_odds(
        np.array([marks.is_digit[overlaps(box, marks.boxes) > 0.3].max(initial=0.1) for box in line.boxes])
    )
    size = np.log(line.boxes[:, 3].mean() / leading.boxes[:, 3].mean())
    unlike = abs(size) + max(np.log(leading.contrast / line.contrast), 0)
    votes = found.mean() + log_odds(line.chance ** (1 / len(found)))
    return float(votes * len(found) ** 0.5 - UNLIKE * unlike)


def read_page(weights: Weights, grey: Array) -> tuple[list[Line], Array]:
    """Return a picture's lines from the top, and the evidence from which `confidence` judges them."""
    marks = find_marks(weights.finder, grey)
    marks = marks[marks.is_digit > FAINTEST]
    groups = [marks[places] for places in into_lines(marks.boxes)]
    lines: dict[int, Line] = {}
    taken, placed = np.zeros((0, 4)), 1.0
    for place in strongest_first(groups):
        group = groups[place]
        if claimed(group.boxes, taken) or (lines and group.is_digit.max() < 0.5):
            continue
        line = read_line(weights.lines, grey, group)
        exists = sigmoid(np.array(support(line, group, next(iter(lines.values()), line))))
        if exists > 0.5 and line.chances.max() > FAINTEST and not claimed(line.boxes, taken):
            lines[place], taken = line, np.r_[taken, line.boxes]
            placed *= exists
    if not lines and grey.shape[1] <= 1.5 * len(grey):  # a tight crop of one digit shows the finder too little paper
        light = np.median(border(grey)) < grey.mean()
        line = read_line(weights.lines, grey, Marks(whole(grey)[None], np.ones(1), np.zeros(1), np.array([light])))
        if len(line.digits) == 1 and (exists := sigmoid(np.array(support(line, marks, line)))) > 0.5:
            lines[0], taken, placed = line, line.boxes, float(exists)
    missed = [overlaps(box, taken).max(initial=0) < 0.3 for box in marks.boxes]
    unseen = [overlaps(box, marks.boxes).max(initial=0) < 0.3 for box in taken]
    placed *= np.prod(1 - marks.is_digit[missed]) * 0.5 ** sum(unseen)
    chances = np.array([np.prod([line.chance for line in lines.values()]), placed])
    return [lines[place] for place in sorted(lines)], np.r_[1, log_odds(chances)]


def confidence(weights: Weights, evidence: Array) -> float:
    """Return the chance that a whole reading is right."""
    return float(sigmoid(evidence @ weights.calibration))
