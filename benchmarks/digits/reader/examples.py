"""Composed pictures, cut into inputs and targets of one size for each of the two networks."""

from collections.abc import Iterator
from random import Random

import numpy as np
from numpy import ndarray as Array
from pages import Page
from writing import spread

from digitus.digits.ctc import BLANK
from digitus.digits.pictures.views import (
    CELL,
    DIGIT_HEIGHT,
    FINDABLE,
    FRAME_STEP,
    STRIP_HEIGHT,
    UNIT,
    cut_strip,
    local_contrast,
    resized,
)

TILE = (80, 112)
CELLS = (TILE[0] // CELL, TILE[1] // CELL)
WIDTH, LONGEST = 256, 20  # of a row of strips, in pixels and in digits
FRAMES = WIDTH // FRAME_STEP
WHOLE, SLIVER = 0.8, 0.45  # a mark with more of it in view must be read, and one with less must not

# `targets` are the finder's outputs: mark, digit, light ink, and the box. Where `counted` is 0, a mark is
# nearly in place or nearly of a size to find: the first two may then be anything, but the others must still be right.
TILES = np.dtype([("pixels", "i1", TILE), ("targets", "f2", (7, *CELLS)), ("counted", "u1", CELLS)])
TILE_SCALE = 24
# Bit k of `near` says that a frame is near the centre of a digit k. `boxes` holds the nearest digit's.
ROWS = np.dtype(
    [
        ("pixels", "u1", (STRIP_HEIGHT, WIDTH)),
        ("digits", "u1", LONGEST),
        ("near", "i2", FRAMES),
        ("boxes", "f2", (4, FRAMES)),
    ]
)
ROW_SCALE = 200
NO_BOXES = np.zeros((0, 4))


def as_outputs(boxes: Array, x: Array, y: Array | float) -> Array:
    """Return the outputs (4, ...) from which `views.as_boxes` makes these boxes (..., 4)."""
    across, down, width, height = np.moveaxis(boxes, -1, 0)
    return np.array([(across - x) / UNIT, (down - y) / UNIT, np.log(width / UNIT), np.log(height / UNIT)])


def offset(spare: int, random: Random) -> int:
    """Return where to put a picture in a tile: inside if there is room, and else over all but a cell at most."""
    return random.randint(0, spare) if spare >= 0 else random.randint(spare - CELL, CELL)


def scales(page: Page, random: Random) -> list[float]:
    """Return scales at which a page's digits are of a size to find, and some at which they may not be."""
    heights = [spread(random, 0.8 * FINDABLE[0], 1.1 * FINDABLE[1]) for _ in range(1 + (page.grey.size > 30_000))]
    if random.random() < 0.3 or page.size > 60:
        heights.append(spread(random, 4, 70) if page.size <= 60 else spread(random, 40, 1.5 * page.size))
    coarse = [spread(random, 12, 50) / len(page.grey) for _ in range(2 * (len(page.grey) > 2.5 * page.size))]
    return [height / page.size for height in heights] + coarse


def tile(page: Page, scale: float, random: Random) -> tuple[Array, Array]:
    """Return a part of a page at some scale, and the cells that it takes up with a margin."""
    level = local_contrast(resized(page.grey, scale))
    example = np.zeros((), TILES)
    top, left = (offset(room - side, random) for room, side in zip(TILE, level.shape, strict=True))
    part = (level[max(-top, 0) : TILE[0] - top, max(-left, 0) : TILE[1] - left] * TILE_SCALE).clip(-127, 127)
    example["pixels"][max(top, 0) :, max(left, 0) :][: len(part), : part.shape[1]] = part.round()
    example["counted"] = 1
    y, x = (np.indices(CELLS) + 0.5) * CELL
    taken = (y > top - CELL) & (y < top + len(level) + CELL) & (x > left - CELL) & (x < left + level.shape[1] + CELL)
    if not page.lines:
        return example, taken
    factor = np.tile(np.array(level.shape[::-1]) / page.grey.shape[::-1], 2)
    boxes = np.concatenate([line.boxes for line in page.lines]) * factor + (left, top, 0, 0)
    is_digit = np.array([label != "?" for line in page.lines for label in line.labels])
    low, high = boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2
    in_tile = ((np.minimum(high, TILE[::-1]) - np.maximum(low, 0)).clip(0) / boxes[:, 2:]).prod(axis=1)
    shown = np.concatenate([line.shown for line in page.lines])
    reach = np.maximum(0.25 * boxes[:, 2:], CELL / 2 + 0.5)
    distances = np.maximum(abs(x[..., None] - boxes[:, 0]) / reach[:, 0], abs(y[..., None] - boxes[:, 1]) / reach[:, 1])
    nearest, distance = distances.argmin(axis=2), distances.min(axis=2)
    tall = boxes[:, 3]
    wanted = (np.minimum(shown, in_tile) > WHOLE) & (tall > 0.9 * FINDABLE[0]) & (tall < 1.1 * FINDABLE[1])
    allowed = (shown > SLIVER) & (tall > 0.65 * FINDABLE[0]) & (tall < 1.35 * FINDABLE[1])
    on = wanted[nearest] & (distance <= 1)
    near = allowed[nearest] & (distance < 1.5)
    example["counted"] = on | ~near
    targets = [on, on & is_digit[nearest], near * page.light_ink, *as_outputs(boxes[nearest], x, y)]
    example["targets"] = near * np.array(targets)
    return example, taken


class Mosaic:
    """Lets small pictures share a tile, which costs the same whether it is bare or full."""

    def __init__(self) -> None:
        self.waiting: list[tuple[Array, Array]] = []

    def add(self, example: Array, taken: Array) -> Array | None:
        """Take what `tile` returns, and return the oldest tile if enough have gathered."""
        for other, full in self.waiting:
            if not (full & taken).any():
                other["pixels"] += example["pixels"]
                other["targets"] += example["targets"]
                other["counted"] &= example["counted"]
                full |= taken
                return None
        self.waiting.append((example, taken))
        return self.waiting.pop(0)[0] if len(self.waiting) > 40 else None


def strips(page: Page, random: Random) -> Iterator[tuple[Array, list[int], Array]]:
    """Yield each line as an imperfect finder would cut it, with its digits and their boxes in the strip."""
    if not page.lines:
        size, (height, width) = spread(random, 14, 70), page.grey.shape
        box = np.array([[random.uniform(0, width), random.uniform(0, height), size * spread(random, 0.2, 2), size]])
        yield cut_strip(page.grey, box, random.random() < 0.3).ink, [], NO_BOXES
    elif len(page.grey) > 4 * page.size and random.random() < 0.4:  # a whole block of writing is no digit
        height, width = page.grey.shape
        yield cut_strip(page.grey, np.array([[width / 2, height / 2, width / 2, height]]), False).ink, [], NO_BOXES
    for line in page.lines:
        if line.shown.min() < WHOLE:
            continue
        found = line.boxes + 0.05 * line.boxes[:, 3:] * [[random.gauss(0, 1) for _ in range(4)] for _ in line.boxes]
        found[:, 1] += random.gauss(0, 0.04) * page.size
        found = found[[place in (0, len(found) - 1) or random.random() < 0.85 for place in range(len(found))]]
        strip = cut_strip(page.grey, abs(found), page.light_ink, random.lognormvariate(0, 0.09))
        boxes = line.boxes[[label != "?" for label in line.labels]]
        x = (boxes[:, 0] - strip.left) * strip.scale
        y = (boxes[:, 1] - strip.middle_at(x)) * strip.scale + STRIP_HEIGHT / 2
        trim = random.randint(0, DIGIT_HEIGHT * 2 // 3)  # margins are mostly bare, and cost as much as digits
        digits = [int(label) for label in line.labels if label != "?"]
        yield strip.ink[:, trim : strip.ink.shape[1] - trim], digits, np.c_[x - trim, y, boxes[:, 2:] * strip.scale]


class Packer:
    """Puts strips side by side into rows of one width."""

    def __init__(self) -> None:
        self.waiting: list[tuple[Array, list[int], Array]] = []

    def add(self, ink: Array, digits: list[int], boxes: Array) -> Array | None:
        """Take a strip, and return a row if enough strips have gathered to fill one well."""
        if ink.shape[1] <= WIDTH and len(digits) <= LONGEST:
            self.waiting.append((ink, digits, boxes))
        if len(self.waiting) < 12:
            return None
        row, left, text, placed, waiting = np.zeros((), ROWS), 0, [], [], []
        for ink, digits, boxes in self.waiting:
            if left + ink.shape[1] > WIDTH or len(text) + len(digits) > LONGEST:
                waiting.append((ink, digits, boxes))
                continue
            row["pixels"][:, left : left + ink.shape[1]] = ink * ROW_SCALE + 0.5
            placed.append(boxes + np.array([left, 0, 0, 0]))
            text, left = text + digits, left + ink.shape[1] + FRAME_STEP
        self.waiting = waiting
        row["digits"] = text + [BLANK] * (LONGEST - len(text))
        if text:
            boxes, x = np.concatenate(placed), (np.arange(FRAMES) + 0.5) * FRAME_STEP
            distances = abs(x[:, None] - boxes[:, 0])
            row["near"] = np.bitwise_or.reduce((distances <= 1.25 * FRAME_STEP) << np.array(text), axis=1)
            row["boxes"] = as_outputs(boxes[distances.argmin(axis=1)], x, STRIP_HEIGHT / 2)
        return row
