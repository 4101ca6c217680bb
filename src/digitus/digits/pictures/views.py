"""What the reader's two networks are shown. Training and reading both come through here.

A box is (x, y, width, height) in a picture's pixels, with (x, y) its centre. The picture's corner is at (0, 0).
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array

CELL = 8  # pixels between the finder's outputs
FINDABLE = (12, 30)  # the heights that the finder looks for. Halving the picture brings any larger mark into range
FRAME_STEP = 4  # pixels between the line network's outputs
STRIP_HEIGHT, DIGIT_HEIGHT = 32, 21
MARGIN = 1.1  # digit heights before and after a line, in case its first or last digit was not found
UNIT = 16  # pixels, in which both networks give offsets and sizes


def resized(grey: Array, scale: float) -> Array:
    size = [max(1, round(side * scale)) for side in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)


def whole(grey: Array) -> Array:
    """Return the box of a whole picture."""
    height, width = grey.shape
    return np.array([width / 2, height / 2, width, height])


def local_contrast(grey: Array) -> Array:
    """Return how far each pixel is from the mean around it, in local standard deviations: the finder's input."""

    def around(values: Array) -> Array:
        return cv2.blur(cv2.blur(values, (15, 15)), (15, 15))

    detail = grey - around(grey)
    return detail / (np.sqrt(np.maximum(around(detail * detail), 0)) + np.float32(0.015))


def as_boxes(outputs: Array, x: Array, y: Array | float) -> Array:
    """Return boxes (n, 4) from a network's outputs (4, n) at the pixels (x, y)."""
    return np.stack([x + UNIT * outputs[0], y + UNIT * outputs[1], *UNIT * np.exp(outputs[2:].clip(-3, 3))], axis=1)


def ink_of(grey: Array, reach: int) -> Array:
    """Return the share of the paper's light that is lost, in marks narrower than `reach`. Shadows are wider."""
    paper = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, np.ones((reach, reach), np.uint8))
    return (paper - grey) / np.maximum(paper, 0.05)


@dataclass(frozen=True)
class Strip:
    """One line, straightened and brought to a standard height: the line network's input."""

    ink: Array  # (STRIP_HEIGHT, width), from 0 for paper to about 1
    left: float  # the picture's x at the strip's left edge
    middle: Array  # (width,) the picture's y along the strip's middle
    scale: float  # strip pixels to a pixel of the picture
    contrast: float  # the share of the paper's light that an `ink` of 1 stands for

    def middle_at(self, x: Array) -> Array:
        return np.interp(x, np.arange(len(self.middle)) + 0.5, self.middle)

    def tightened(self, box: Array) -> Array:
        """Return a box of the strip without the bare paper along its sides."""
        low, high = (np.rint(box[:2] + side * box[2:] / 2).clip(0).astype(int) for side in (-1, 1))
        part = self.ink[low[1] : high[1], low[0] : high[0]]
        left, top, *size = cv2.boundingRect((part > 0.25 * part.max(initial=0)).astype(np.uint8))
        return np.r_[np.add(low, (left, top)) + np.divide(size, 2), size] if all(size) else box

    def to_picture(self, boxes: Array) -> Array:
        x, y, width, height = boxes.T / self.scale
        y = y - STRIP_HEIGHT / 2 / self.scale + self.middle_at(boxes[:, 0])
        return np.stack([x + self.left, y, width, height], axis=1)


def middle_of(boxes: Array, x: Array, height: float) -> Array:
    """Return the y of a line through boxes at each x: a straight line, plus a smooth bend."""
    across, down = (boxes[:, :2] - (mean := boxes[:, :2].mean(axis=0))).T
    slope = across @ down / (across @ across + 2 * height**2)  # two or three digits say little about a slope
    weights = np.exp(-0.5 * ((across[:, None] - across) / (1.2 * height)) ** 2)
    bend = weights @ (down - slope * across) / weights.sum(axis=1)
    order = np.argsort(across)
    return mean[1] + slope * (x - mean[0]) + np.interp(x - mean[0], across[order], bend[order])


def cut_strip(grey: Array, boxes: Array, light_ink: bool, zoom: float = 1) -> Strip:
    """Return the line that runs through some boxes. Beyond the picture's edges it is bare paper."""
    height = float(0.6 * boxes[:, 3].mean() + 0.4 * boxes[:, 3].max()) / zoom
    scale = DIGIT_HEIGHT / height
    left = float((boxes[:, 0] - boxes[:, 2] / 2).min()) - MARGIN * height
    right = float((boxes[:, 0] + boxes[:, 2] / 2).max()) + MARGIN * height
    x = left + (np.arange(FRAME_STEP * round((right - left) * scale / FRAME_STEP)) + 0.5) / scale
    middle = middle_of(boxes, x, height)
    y = middle + (np.arange(STRIP_HEIGHT)[:, None] + 0.5 - STRIP_HEIGHT / 2) / scale
    top, start = int(np.clip(y.min() - 1, 0, len(grey) - 1)), int(np.clip(left - 1, 0, grey.shape[1] - 1))
    part = grey[top : max(int(y.max()) + 2, top + 1), start : max(int(right) + 2, start + 1)]
    part = 1 - part if light_ink else part
    ink = ink_of(np.minimum(resized(part, scale), part.max()), DIGIT_HEIGHT)  # enlarging rings, brighter than paper
    low, high = np.sort(ink[:, ::2], axis=None)[(np.array([0.2, 0.995]) * ink[:, ::2].size).astype(int)]
    columns = np.broadcast_to((x - start) * ink.shape[1] / part.shape[1] - 0.5, y.shape).astype(np.float32, order="C")
    rows = ((y - top) * ink.shape[0] / part.shape[0] - 0.5).astype(np.float32)
    contrast = max(float(high - low), 0.03)
    ink = ((ink - low) / contrast).clip(0, 1.25)
    return Strip(cv2.remap(ink, columns, rows, cv2.INTER_LINEAR), left, middle, scale, contrast)
