"""Digits as the path of a pen: MNIST's thinned to a line, and the forms that MNIST's American writers seldom used."""

import cv2
import numpy as np
from numpy import ndarray as Array
from scipy.interpolate import CubicSpline

ZOOM = 4
SIDE = 28 * ZOOM

# A form is strokes, and a stroke is points (x, y) in a box 10 high, joined by a smooth curve.
SEVEN = [[(0, 0), (3, 0), (6, 0)], [(6, 0), (4, 5), (2, 10)]]
FLAGGED_ONE = [[(0, 4), (2, 2.2), (4, 0)], [(4, 0), (3.9, 5), (3.8, 10)]]
FORMS = {
    "0": [[[(3, 0), (0.5, 2), (0, 6), (2.5, 10), (5.5, 7), (5.5, 2.5), (3, 0)], [(6, 0), (3, 5), (0, 10)]]],
    "1": [
        FLAGGED_ONE,
        [[(-1, 6.5), (1.7, 3.6), (4, 0)], FLAGGED_ONE[1]],
        [[(1.7, 2.2), (3, 1.2), (4, 0)], FLAGGED_ONE[1]],
        [[(1.5, 2.3), (2.8, 1.3), (4, 0)], FLAGGED_ONE[1], [(1, 10), (4, 10), (6.7, 10)]],
    ],
    "4": [[[(4.5, 0), (2.2, 3.5), (0, 6.8)], [(0, 6.8), (3, 6.8), (6.5, 6.8)], [(4.5, 0), (4.5, 5), (4.5, 10)]]],
    "7": [
        SEVEN,
        [*SEVEN, [(1.5, 5.2), (4, 5), (6.5, 5)]],
        [*SEVEN, [(0, 0), (0, 1), (0, 2)], [(2, 5), (4, 5), (6, 5)]],
    ],
    "9": [[[(5.5, 1.5), (3, 0), (0.3, 2.3), (2.5, 4.8), (5.5, 2)], [(5.5, 1.5), (5.6, 6), (3.5, 9.8), (0.3, 9)]]],
}


def removable(first_pass: bool) -> Array:
    """Return, for each of the 256 neighbourhoods, whether thinning (Zhang and Suen, 1984) clears its centre."""
    ring = (np.arange(256)[:, None] >> np.arange(8)) & 1  # clockwise from north
    north, east, south, west = np.roll(ring[:, ::2], 0 if first_pass else 2, axis=1).T
    one_run = ((ring == 0) & (np.roll(ring, -1, axis=1) == 1)).sum(axis=1) == 1
    return one_run & (ring.sum(axis=1) >= 3) & (ring.sum(axis=1) <= 6) & (east * south * (north | west) == 0)


REMOVABLE = [removable(True), removable(False)]
RING = np.array([[128, 1, 2], [64, 0, 4], [32, 16, 8]], np.float32)


def centre_line(digit: Array) -> Array:
    """Return a 28 × 28 digit's strokes as lines one pixel wide, (SIDE, SIDE) uint8."""
    line = (cv2.resize(digit, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC) > 0.5 * digit.max()).astype(np.uint8)
    before = -1
    while before != (before := cv2.countNonZero(line)):
        for table in REMOVABLE:
            line &= cv2.LUT(cv2.filter2D(line, -1, RING), (~table).astype(np.uint8))
    return line


def other_form(label: str, random: np.random.Generator) -> Array:
    """Return a random hand's version of one of `FORMS`, like `centre_line`."""
    form = FORMS[label][random.integers(len(FORMS[label]))]
    lean = np.array([[random.uniform(0.75, 1.3), random.normal(0, 0.08)], [random.normal(-0.1, 0.15), 1]])
    wobble = {point: random.normal(0, 0.25, 2) for stroke in form for point in stroke}  # so that strokes still meet
    line = np.zeros((SIDE, SIDE), np.uint8)
    for stroke in form:
        points = (np.array([point + wobble[point] for point in stroke]) - (3, 5)) @ lean * SIDE / 14 + SIDE / 2
        cv2.polylines(
            line, [CubicSpline(np.linspace(0, 1, len(points)), points)(np.linspace(0, 1, 40)).astype(int)], False, 1
        )
    return line


def inked(line: Array, side: int, width: float) -> Array:
    """Return a line drawn by a round pen `width` pixels wide, in a picture of this side: float32, 0 to 1."""
    distance = cv2.distanceTransform(1 - line, cv2.DIST_L2, 5)
    ridge = np.maximum(cv2.resize(distance, (side, side)) - 0.4, 0) * side / SIDE  # a pixel's corners are on the line
    return np.clip(width / 2 + 0.5 - ridge, 0, 1)
