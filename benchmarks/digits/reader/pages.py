"""Whole pictures with known digits: thumbnails, cropped lines, pages, whole sheets, close-ups, and no digits at all."""

import math
import string
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
from glyphs import Stock
from numpy import ndarray as Array
from paper import Shape, blurred, captured, inked, lit, noise, printed, scenery, sheet
from writing import Hand, Mark, moved, spread

KINDS = {"thumbnail": 20, "line": 40, "page": 22, "sheet": 6, "close-up": 4, "empty": 8}


@dataclass(frozen=True)
class Line:
    labels: list[str]  # digits, and "?" for other characters
    boxes: Array  # (n, 4): centre and size
    shown: Array  # (n,) the share of each box that is inside the picture


@dataclass(frozen=True)
class Page:
    grey: Array
    lines: list[Line]  # from the top
    light_ink: bool
    size: float  # the usual height of its digits, in pixels


def corners(marks: list[Mark]) -> tuple[Array, Array]:
    points = np.concatenate([mark.glyph.points for mark in marks])
    return points.min(axis=0), points.max(axis=0)


def described(marks: list[Mark], pen: float, shape: Shape, size: float) -> Line:
    marks = [mark for mark in marks if mark.label]
    reach = np.array([max(pen - 0.12 * size * mark.glyph.filled, 1) / 2 for mark in marks])[:, None]
    low = np.array([mark.glyph.points.min(axis=0) for mark in marks]) - reach
    high = np.array([mark.glyph.points.max(axis=0) for mark in marks]) + reach
    shown = ((np.minimum(high, shape[::-1]) - np.maximum(low, 0)).clip(0) / (high - low)).prod(axis=1)
    return Line([mark.label for mark in marks], np.c_[(low + high) / 2, high - low], shown)


def sliver(hand: Hand, centre: Array, edge: float, taken: float) -> Mark:
    """Return a neighbouring digit that a crop cut off, `edge` from its centre and clear of what is `taken`."""
    mark, side = Mark("", hand.shape(hand.random.choice("02345689"))), hand.random.choice([-1, 1])
    half = np.ptp(mark.glyph.points[:, 0]) / 2
    distance = max(edge - hand.random.uniform(0, 0.5) * half, taken) + half
    return moved(mark, np.eye(2, dtype=np.float32), (centre + np.array([side * distance, 0])).astype(np.float32))


def lay_out(stock: Stock, random: Random, kind: str, pen: float) -> tuple[list[list[Mark]], Array, Array, float]:
    """Return lines of marks, the corners of the picture and the lines' angle. Lengths are in digit heights."""
    uniform, paged = random.uniform, kind in ("page", "sheet")
    hand = Hand(stock, random, crowded=0.3 if paged else 0.7)
    angle = random.gauss(0, 0.1 if random.random() < 0.4 else 0.03)
    length = random.choice([1, 1, 2, 3, 5, 7, 9, 12]) if paged else random.randint(2, 8) if kind == "line" else 1
    count = random.choice([1, 1, 2, 3, 4] if kind == "page" else [1, 2, 3, 5, 8]) if paged else 1
    if paged and length == 1:
        count = random.choice([1, 1, 1, 5])
    fragments = kind == "line" and random.random() < 0.15  # of the lines above and below
    pitch = 1 + pen + (spread(random, 0.12, 1.2) if paged else uniform(0.1, 0.5))
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]], np.float32)
    lines, ragged = [], random.choice([0.1, 1])
    column = pen + uniform(0.75, 1.5) if count > 1 and random.random() < 0.4 else 0  # the width of a table's
    if column:
        pitch, ragged, usual = 1 + pen + spread(random, 0.07, 0.6), 0.05, random.choice("1111" + string.digits)
        hand.tails, hand.sloppy, hand.slant, hand.width = 0, hand.sloppy / 2, hand.slant / 2, min(hand.width, 1)
    for row in [-1, 0, 1] if fragments else range(count):
        if column:
            text = [random.choice([usual, random.choice(string.digits)]) for _ in range(min(length, 6))]
            marks = hand.spaced(text, column)
        else:
            marks = hand.line(length, pen, 7.5, digits=random.random() > (0.1 if paged else 0.025))
        start = np.array([uniform(0, ragged), row * pitch], np.float32)
        lines.append([moved(mark, turn, start @ turn) for mark in marks])
    low, high = corners(lines[1] if fragments else [mark for marks in lines for mark in marks])
    if kind == "thumbnail":
        if random.random() < 0.35:  # a data set may stretch each digit to one shape
            width, height = high - low
            stretch = np.diag([min(uniform(0.4, 1) * height / max(width, 0.01), 1.8), 1]).astype(np.float32)
            lines = [[moved(mark, stretch, np.zeros(2, np.float32)) for mark in lines[0]]]
            low, high = corners(lines[0])
        half = (high - low + pen) / 2
        half = np.full(2, half.max()) if random.random() < 0.72 else np.maximum(half, uniform(0.05, 0.25))
        margin = uniform(-0.02, 0.04) if random.random() < 0.5 else uniform(0.05, 0.4)
        centre = (low + high) / 2 + [random.gauss(0, 0.3 * abs(margin) + 0.01) for _ in range(2)]
        if random.random() < 0.07:
            lines[0].append(sliver(hand, centre, half[0] + margin, (high - low)[0] / 2))
        return lines, centre - half - margin, centre + half + margin, angle
    if kind == "line":
        margins = [uniform(0, 0.6), uniform(-0.04, 0.45), uniform(0, 0.6), uniform(-0.04, 0.45)]
    else:
        least, most = {"page": (0.15, 2.5), "sheet": (0.7, 8)}.get(kind, (0.15, 0.6))
        margins = [spread(random, least, most) for _ in range(4)]
    return lines, low - pen / 2 - margins[:2], high + pen / 2 + margins[2:], angle


def compose(stock: Stock, random: Random, kind: str | None = None, size: float | None = None) -> Page:
    """Return a random picture of one of `KINDS`. `size` is the digits' height before any loss of resolution."""
    uniform = random.uniform
    kind = kind or random.choices(list(KINDS), list(KINDS.values()))[0]
    size = size or uniform(*{"close-up": (90, 220), "page": (26, 42), "sheet": (17, 26)}.get(kind, (36, 48)))
    pen = spread(random, 0.04, 0.3) if kind == "thumbnail" else spread(random, 0.02, 0.17)
    lines, low, high, angle = lay_out(stock, random, kind, pen)
    width, height = np.maximum((high - low) * size, 8).astype(int).tolist()
    if kind == "empty":
        lines, height, width = [], random.randint(40, 260), random.randint(40, 300)
    shape, scale = (height, width), np.eye(2, dtype=np.float32) * size
    lines = [[moved(mark, scale, (-low * size).astype(np.float32)) for mark in marks] for marks in lines]
    known = [described(marks, pen * size, shape, size) for marks in lines if any(mark.label for mark in marks)]
    ink = inked(random, shape, [mark for marks in lines for mark in marks], pen * size, size)

    clean = random.random() < (0.6 if kind == "thumbnail" else 0.12)  # drawn on a screen, or scanned and cleaned
    contrast = uniform(0.6 if clean else 0.2 if pen > 0.04 else 0.35, 1 if clean else 0.92)
    paper = 1 if clean else uniform(0.35, 0.93)
    roomy = kind not in ("thumbnail", "line")
    if not clean:
        below = printed(random, shape, [line.boxes for line in known], size, angle, roomy) * uniform(0.6, 1)
        if pen < 0.04:  # a hairline loses as much to blur as the print does
            below *= 0.8
        if random.random() < 0.1:  # writing on the back of the sheet
            behind = np.roll(ink[:, ::-1], (random.randrange(height), random.randrange(width)), (0, 1))
            below += blurred(behind, 0.04 * min(size, 60)) * uniform(0.08, 0.3)
        if random.random() < (0.7 if kind == "empty" else 0.4):
            texture = noise(random, shape, spread(random, 1.05, 5), spread(random, 1, 2))
            below += spread(random, 0.015, min(0.15, 2.5 * pen)) * texture
        ink = ink + below * (1 - ink)
    elif random.random() < 0.6:
        ink = (2.5 * ink).clip(0, 1)
    light_ink = random.random() < (0.4 if clean else 0.1)
    grey = paper * (1 - contrast * ink)
    if light_ink:
        grey = 1 - grey
    if kind == "empty" and random.random() < 0.45:
        grey = scenery(random, shape, stock.photographs)
    elif roomy and not clean and random.random() < 0.5:
        boxes = np.concatenate([line.boxes for line in known] or [np.array([[width / 2, height / 2, 20, 20]])])
        grey = np.where(sheet(random, shape, boxes, size), grey, scenery(random, shape, stock.photographs))
    if not clean:
        grey = lit(random, grey, size)

    smallest = {"thumbnail": 7 if clean and pen > 0.09 else 15, "line": 15, "page": 17}.get(kind, size)
    shrink = spread(random, smallest, size) / size if random.random() < 0.7 else 1
    if smallest == 7 and random.random() < 0.5:
        shrink = uniform(7, 11) / height
    if shrink < 1:
        wider = uniform(1, 1.6) if kind == "thumbnail" and random.random() < 0.2 else 1  # strokes and all
        small = (max(4, round(width * shrink * wider)), max(4, round(height * shrink)))
        factor = np.tile([small[0] / width, small[1] / height], 2)
        grey, size = cv2.resize(grey, small, interpolation=cv2.INTER_AREA), size * shrink
        known = [Line(line.labels, line.boxes * factor, line.shown) for line in known]
    if clean and pen * size > 0.9 and size > 14 and random.random() < 0.3:  # black and white
        lost = grey if light_ink else 1 - grey
        solid = (lost > uniform(0.2, 0.45) * lost.max()).astype(np.float32)
        grey = solid if light_ink else 1 - solid
    grey = captured(random, grey.astype(np.float32), contrast * paper * min(1, 0.3 + 10 * pen), size, clean)
    return Page(grey, known, light_ink, size)
