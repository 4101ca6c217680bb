"""Telling ink from paper, under any light."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array

from digitus.digits.pictures.framing import scaled
from digitus.digits.pictures.ruling import erase_ruling

SMALLEST_SIDE = 160  # smaller pictures are enlarged, so that sizes in pixels mean the same for all


@dataclass(frozen=True)
class Ink:
    """What is written on a page."""

    amount: Array  # (height, width): the share of the paper's light that is lost
    noise: float  # the standard deviation of `amount` on bare paper
    paper: Array  # (height, width) bool: False on the desk around the sheet


def find_ink(grey: Array) -> Ink:
    """Return the ink in a picture, dark on light or light on dark, without shadows and ruled lines."""
    if max(grey.shape) < SMALLEST_SIDE:
        grey = scaled(grey, SMALLEST_SIDE)
    grey = cv2.GaussianBlur(grey, (0, 0), 0.7)
    light_ink, stroke = judge_pen(grey)
    if light_ink:
        grey = 1 - grey
    bare = closing(grey, int(max(max(grey.shape) / 24, 1.5 * stroke)) | 1)  # strokes are filled; shadows are wider
    brightest = float(np.quantile(bare[::8, ::8], 0.9))
    paper = bare > 0.35 * brightest
    amount = (bare - grey) / np.maximum(bare, 0.35 * brightest + 1e-3)
    low, usual = np.quantile(amount[::3, ::3][paper[::3, ::3]], [0.16, 0.5]) if brightest > 0 else (0, 0)
    # On a tight crop the median is ink, not paper. Noise lifts the closing by three or four deviations.
    usual, noise = (usual, usual - low) if usual < 0.25 and low > 0 else (0, 0)
    amount = np.maximum(amount - np.float32(usual), 0) * paper
    return Ink(erase_ruling(amount, float(noise), paper), float(noise), paper)


def closing(grey: Array, size: int) -> Array:
    """Return a picture with whatever is dark and narrower than `size` filled from its surroundings."""
    padded = cv2.copyMakeBorder(grey, size, size, size, size, cv2.BORDER_REPLICATE)
    return cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((size, size), np.uint8))[size:-size, size:-size]


def judge_pen(grey: Array) -> tuple[bool, float]:
    """Return whether the ink is lighter than the paper, and the width of its strokes if they are bold."""
    small = (scaled(grey, min(512, max(grey.shape))) * 255).clip(0, 255).astype(np.uint8)
    bright = cv2.threshold(small, 0, 1, cv2.THRESH_OTSU)[1]
    # Split in two by brightness, a plain picture is narrow strokes and broad paper.
    dark_width, bright_width = (
        2 * float(cv2.distanceTransform(part, cv2.DIST_L2, 3).clip(max=max(small.shape)).max())
        for part in (1 - bright, bright)
    )
    narrow, broad = sorted([dark_width, bright_width])
    light = bright_width < dark_width
    if narrow < 0.3 * min(small.shape) and broad > 1.5 * narrow and (bright.mean() < 0.5) == light:
        return light, narrow * max(grey.shape) / max(small.shape)
    # Otherwise that split found shade or the desk. Then ink is what is thin, and unlike what surrounds it.
    around, square = cv2.medianBlur(small, 21), np.ones((15, 15), np.uint8)
    darker = cv2.min(cv2.morphologyEx(small, cv2.MORPH_BLACKHAT, square), cv2.subtract(around, small))
    lighter = cv2.min(cv2.morphologyEx(small, cv2.MORPH_TOPHAT, square), cv2.subtract(small, around))
    return bool(np.count_nonzero(lighter > 16) > 3 * np.count_nonzero(darker > 16) + 20), 0.0
