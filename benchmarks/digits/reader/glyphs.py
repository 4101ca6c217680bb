"""The shapes that lines are written with: MNIST's digits, drawn forms and fonts, all as paths."""

import string
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from forms import FORMS, doodle, draw_form
from numpy import ndarray as Array
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter1d

SIGNS = "$#=+*€£"
RING = np.array([[128, 1, 2], [64, 0, 4], [32, 16, 8]], np.float32)


@dataclass(frozen=True)
class Glyph:
    """Paths about (0, 0), in digit heights."""

    points: Array  # (n, 2)
    ends: list[int]  # where each path ends in `points`
    filled: bool = False  # whether the paths are outlines, and not a pen's track


type Glyphs = dict[str, list[Glyph]]  # by character


@dataclass(frozen=True)
class Stock:
    """Everything that pages are made from."""

    mnist: Glyphs
    drawn: Glyphs  # with doodles under "?"
    fonts: list[Glyphs]
    photographs: list[Array]  # grey, with no writing


def glyph(paths: list[Array], filled: bool = False, band: tuple[float, float] | None = None) -> Glyph:
    """Return paths centred, and scaled so that `band` (by default their own top and bottom) is 1 high."""
    points = np.concatenate(paths).astype(np.float32)
    low, high = points.min(axis=0), points.max(axis=0)
    top, bottom = band or (low[1], high[1])
    points = (points - [(low[0] + high[0]) / 2, (top + bottom) / 2]) / max(bottom - top, 1)
    return Glyph(points.astype(np.float32), np.cumsum([len(path) for path in paths]).tolist(), filled)


def kept_by_thinning(first_pass: bool) -> Array:
    """Return, for each of the 256 neighbourhoods, whether thinning (Zhang and Suen, 1984) keeps its centre."""
    ring = (np.arange(256)[:, None] >> np.arange(8)) & 1  # clockwise from north
    north, east, south, west = np.roll(ring[:, ::2], 0 if first_pass else 2, axis=1).T
    one_run = ((ring == 0) & (np.roll(ring, -1, axis=1) == 1)).sum(axis=1) == 1
    removed = one_run & (ring.sum(axis=1) >= 3) & (ring.sum(axis=1) <= 6) & (east * south * (north | west) == 0)
    return (~removed).astype(np.uint8)


KEPT = [kept_by_thinning(True), kept_by_thinning(False)]


def thinned(solid: Array) -> Array:
    """Return a picture of 0 and 1 with its strokes reduced to lines one pixel wide."""
    line, before = solid.copy(), -1
    while before != (before := cv2.countNonZero(line)):
        for table in KEPT:
            line &= cv2.LUT(cv2.filter2D(line, -1, RING), table)
    return line


def traced(solid: Array) -> list[Array]:
    """Return the smoothed outlines of a picture of 0 and 1. That of a thin line runs along it and back."""
    outlines = (line[:, 0].astype(np.float32) for line in cv2.findContours(solid, cv2.RETR_LIST, 1)[0])
    smooth = (gaussian_filter1d(line, 1.6, axis=0, mode="wrap") for line in outlines)
    simple = (cv2.approxPolyDP(line, 0.35, True)[:, 0] for line in smooth)
    return [np.r_[line, line[:1]] for line in simple]


def from_mnist(pictures: Array) -> list[list[Glyph]]:
    """Return each digit, stood nearly upright, as its outline and, unless it is blotted, as a pen's track."""
    found = []
    for picture in pictures:
        moments = cv2.moments(picture)
        lean = 0.7 * moments["mu11"] / moments["mu02"]
        upright = np.array([[3, -3 * lean, 42 * lean], [0, 3, 0]])
        solid = (cv2.warpAffine(picture, upright, (84, 84), flags=cv2.INTER_CUBIC) > 0.5 * picture.max()).view(np.uint8)
        found.append([glyph(traced(solid), filled=True)])
        if cv2.distanceTransform(solid, cv2.DIST_L2, 3).max() < 7.5:
            found[-1].append(glyph(traced(thinned(solid))))
    return found


def from_font(path: Path) -> Glyphs:
    """Return a font's digits, letters and signs, each as its outline and as a pen's track."""
    font = ImageFont.truetype(path, 80)

    def solid(character: str) -> Array:
        image = Image.new("L", (180, 180))
        ImageDraw.Draw(image).text((40, 120), character, 255, font, "ls")
        return (np.asarray(image) > 110).view(np.uint8)

    missing, rows = solid("\uffff"), np.flatnonzero(solid("8").any(axis=1))
    glyphs = {}
    for character in string.digits + string.ascii_letters + SIGNS:
        if (shape := solid(character)).any() and (shape != missing).any():
            band = None if character.isdigit() else (rows[0], rows[-1])
            glyphs[character] = [glyph(traced(shape), True, band), glyph(traced(thinned(shape)), False, band)]
    return glyphs


def from_forms(seed: int, count: int = 40) -> Glyphs:
    random = np.random.default_rng(seed)
    glyphs = {label: [glyph(draw_form(label, random)) for _ in range(count)] for label in FORMS}
    return glyphs | {"?": [glyph(doodle(random)) for _ in range(count)]}


def gather(pictures: Array, labels: Array, fonts: list[Path], seed: int, each: Callable = map) -> Stock:
    """Return the stock for MNIST's pictures and some fonts. `each` may be the `map` of a pool of processes."""
    from skimage import data

    mnist, drawn, parts = defaultdict(list), defaultdict(list), len(pictures) // 500 + 1
    traces = (found for part in each(from_mnist, np.array_split(pictures, parts)) for found in part)
    for label, found in zip(labels, traces, strict=True):
        mnist[str(label)] += found[:1] + found[1:] * 3
    for part in each(from_forms, range(seed, seed + parts)):
        for label, found in part.items():
            drawn[label] += found
    names = ("astronaut", "brick", "camera", "chelsea", "coffee", "grass", "gravel", "rocket")  # CC0 or public domain
    photographs = [np.atleast_3d(getattr(data, name)()).mean(axis=2, dtype=np.float32) / 255 for name in names]
    complete = [font for font in each(from_font, fonts) if set(string.digits + string.ascii_letters) <= set(font)]
    return Stock(mnist, drawn, complete, photographs)
