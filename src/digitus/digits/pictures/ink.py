"""Telling ink from paper, under any light."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array

from digitus.digits.pictures.framing import border, scaled
from digitus.digits.pictures.ruling import erase_ruling

SMALLEST_SIDE = 160  # smaller pictures are enlarged, so that sizes in pixels mean the same for all


@dataclass(frozen=True)
class Ink:
    """What is written on a page."""

    amount: Array  # (height, width): the share of the paper's light that is lost
    noise: float  # the standard deviation of `amount` on bare paper
    paper: Array  # (height, width) bool: False on the desk around the sheet
    close_up: bool  # whether bold strokes fill the picture, leaving no room for anything else


def find_ink(grey: Array) -> Ink:
    """Return the ink in a picture, dark on light or light on dark, without shadows and ruled lines."""
    if max(grey.shape) < SMALLEST_SIDE:
        grey = scaled(grey, SMALLEST_SIDE)
    grey = cv2.GaussianBlur(grey, (0, 0), 0.7)
    light_ink, stroke = judge_pen(grey)
    if light_ink:
        grey = 1 - grey
    close_up = stroke > max(grey.shape) / 15
    size = int(max(max(grey.shape) / 24, 2 * stroke, 15)) | 1
    bare = closing(grey, size)  # strokes are filled; shadows are wider
    brightest = float(np.quantile(bare[::8, ::8], 0.9))
    paper = bare > 0.35 * brightest
    if has_island(~paper):  # the desk reaches the edge of the picture, so this is a blot from a broad pen
        bare = closing(grey, 3 * size)
        paper = bare > 0.35 * brightest
    if not paper.any():
        return Ink(np.zeros_like(grey), 0, paper, close_up)
    lost, some = bare - grey, paper[::3, ::3]
    low, usual = np.quantile(lost[::3, ::3][some], [0.16, 0.5]).tolist()
    if low < 1e-4 or usual - low > 0.05:  # on a tight crop the median is ink, not paper
        low = usual = 0
    # Noise lifts the closing by `usual`. As a share of the light, it is worst in the shade.
    amount = np.maximum(lost - usual, 0) / np.maximum(bare, 1e-3) * paper
    noise = (usual - low) / float(np.quantile(bare[::3, ::3][some], 0.25))
    return Ink(amount if close_up else erase_ruling(amount, noise, paper), noise, paper, close_up)


def has_island(mask: Array) -> bool:
    """Return whether some part of a mask is not joined to the edge of the picture."""
    return cv2.connectedComponents(np.pad(mask, 1, constant_values=True).view(np.uint8))[0] > 2


def closing(grey: Array, size: int) -> Array:
    """Return a picture with whatever is dark and narrower than `size` filled from its surroundings."""
    padded = cv2.copyMakeBorder(grey, size, size, size, size, cv2.BORDER_REPLICATE)
    return cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((size, size), np.uint8))[size:-size, size:-size]


def judge_pen(grey: Array) -> tuple[bool, float]:
    """Return whether the ink is lighter than the paper, and the width of its strokes if they are bold."""
    small = (scaled(grey, min(512, max(grey.shape))) * 255).clip(0, 255).astype(np.uint8)
    around, square = cv2.medianBlur(small, 21), np.ones((15, 15), np.uint8)
    darker = cv2.min(cv2.morphologyEx(small, cv2.MORPH_BLACKHAT, square), cv2.subtract(around, small)) > 16
    lighter = cv2.min(cv2.morphologyEx(small, cv2.MORPH_TOPHAT, square), cv2.subtract(small, around)) > 24

    # On a plain background, a split by brightness finds the strokes. Elsewhere it finds shade, or the sheet.
    bright = cv2.threshold(small, 0, 1, cv2.THRESH_OTSU)[1]
    light = bool(border(bright).mean() < 0.5)
    could_be_sheet = light and bright.mean() > 0.2 and max(small.shape) > 400
    written_on = could_be_sheet and np.count_nonzero(darker & (cv2.erode(cv2.medianBlur(bright, 21), square) > 0)) > 100
    if not written_on and (stroke := stroke_width(small, bright if light else 1 - bright)):
        return light, stroke * max(grey.shape) / max(small.shape)
    # Then ink is what is thin, and unlike what surrounds it. The corners of a sheet give a few light pixels.
    return bool(lighter.sum() > 3 * darker.sum() + 60 and np.median(small) < 150), 0.0


def stroke_width(grey: Array, part: Array) -> float:
    """Return the width of a part of a picture if it is strokes (long, stark, sharp, off the edge), or else 0."""
    if not part.any() or border(part).mean() > 0.45:
        return 0
    width = 2 * float(cv2.distanceTransform(part, cv2.DIST_L2, 3).max())
    inside, outside = cv2.mean(grey, part)[0], cv2.mean(grey, 1 - part)[0]
    stark = inside > 2 * outside + 10 or inside < 0.7 * outside - 10
    if border(part).mean() > 0.25:  # a tight crop, or else the desk
        stark = abs(inside - outside) > 170
    reach = int(min(width / 2, 15) + 2) | 1
    slope = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((reach, reach), np.uint8))
    sharp = cv2.mean(slope, part - cv2.erode(part, np.ones((3, 3), np.uint8)))[0] > 0.5 * abs(inside - outside)
    return width if stark and sharp and part.sum() > 2 * width**2 and width < 0.3 * max(grey.shape) else 0
