"""Drawing labels and predictions on frames. `reprojection.py` says where they fall.

canvases = reproject(pipeline, frames, labels, points)  # or Projector(...).raw(...), or .reduced(...)
sheet = draw_sheet([Strip("Sample 7", canvases, labels, points)], keypoints)
"""

import colorsys
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from digitus.keypoints.diagnostics.reprojection import Canvas

type Colour = tuple[int, int, int]
type Bone = tuple[int, int]  # two keypoints

FIRST_COLOURS = ((255, 70, 70), (40, 200, 255), (255, 215, 0), (70, 230, 110), (255, 110, 235), (255, 150, 40))
INK, PAPER, OUTLINE = (28, 32, 38), (255, 255, 255), (0, 0, 0)
ALERT = 190, 40, 35  # for a view with something amiss
FRACTION_BITS = 4  # OpenCV takes positions between pixels as fixed-point numbers
SHADE = 0.35  # the opacity of sigma's ellipses
COLUMNS, GAP, LINE = 4, 8, 24  # of a sheet: views across, and pixels between them and for a line of text


@dataclass(frozen=True)
class Strip:
    """One sample on a sheet. Points are (K, 3), in the labels' frame and unit, and may be NaN."""

    title: str
    canvases: Sequence[Canvas]
    labels: np.ndarray | None = None
    predictions: np.ndarray | None = None
    sigma: np.ndarray | None = None
    bones: Sequence[Bone] = ()


def colour_of(keypoint: int) -> Colour:
    """Return a keypoint's colour. Past the first few, each hue is a golden angle on from the last."""
    if keypoint < len(FIRST_COLOURS):
        return FIRST_COLOURS[keypoint]
    red, green, blue = colorsys.hsv_to_rgb(keypoint * 0.381966 % 1, (0.85, 0.55, 0.35)[keypoint % 3], 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def mark_radius(side: int, keypoints: int) -> float:
    """Return the radius in pixels of a label's ring, which is smaller in a crowd."""
    return max(3.5, side / max(48, 18 * math.sqrt(keypoints)))


def draw(
    canvas: Canvas,
    labels: np.ndarray | None = None,
    predictions: np.ndarray | None = None,
    sigma: np.ndarray | None = None,
    bones: Sequence[Bone] = (),
) -> np.ndarray:
    """Return the canvas's picture with a ring at each label, a dot at each prediction, and a line between the two.

    White lines join the predictions along `bones`, and a shaded ellipse around each reaches to two sigma.
    """
    picture = canvas.picture.copy()
    count = max((len(points) for points in (labels, predictions) if points is not None), default=0)
    side = max(picture.shape[:2])
    radius = mark_radius(side, count)
    width = max(1, round(radius / 4))

    def spots(points: np.ndarray | None) -> dict[int, list[int]]:
        pixels = np.empty((0, 2)) if points is None else canvas.pixels(points)
        near = np.flatnonzero((np.abs(pixels) < 4 * side).all(-1))  # which NaN is not
        return {int(keypoint): np.round(pixels[keypoint] * 2**FRACTION_BITS).astype(int).tolist() for keypoint in near}

    def circle(spot: list[int], size: float, colour: Colour, thickness: int) -> None:
        cv2.circle(picture, spot, round(size * 2**FRACTION_BITS), colour, thickness, cv2.LINE_AA, FRACTION_BITS)

    rings, dots = spots(labels), spots(predictions)
    if predictions is not None and sigma is not None:
        for keypoint, outline in enumerate(ellipses(canvas, predictions, 2 * sigma)):
            if (np.abs(outline) < 4 * side).all():
                corners = np.round(outline * 2**FRACTION_BITS).astype(np.int32)
                cv2.fillConvexPoly(picture, corners, colour_of(keypoint), cv2.LINE_AA, FRACTION_BITS)
        picture = cv2.addWeighted(picture, SHADE, canvas.picture, 1 - SHADE, 0)
    for start, end in bones:
        if start in dots and end in dots:
            cv2.line(picture, dots[start], dots[end], PAPER, 1, cv2.LINE_AA, FRACTION_BITS)
    for keypoint, spot in rings.items():
        circle(spot, radius, OUTLINE, width + 1)
        circle(spot, radius, colour_of(keypoint), width)
        if keypoint in dots:
            cv2.line(picture, spot, dots[keypoint], colour_of(keypoint), 1, cv2.LINE_AA, FRACTION_BITS)
    for keypoint, spot in dots.items():
        circle(spot, 0.36 * radius + 1, OUTLINE, cv2.FILLED)
        circle(spot, 0.36 * radius, colour_of(keypoint), cv2.FILLED)
    return picture


def ellipses(canvas: Canvas, centres: np.ndarray, half_axes: np.ndarray) -> np.ndarray:
    """Return the outlines (K, 24, 2) in the picture of ellipsoids (K, 3), taking the projection as locally linear."""
    middles, small = canvas.pixels(centres)[:, None], 0.1
    spans = (canvas.pixels(centres[:, None] + small * half_axes[:, None] * np.eye(3)) - middles) / small  # (K, 3, 2)
    _, lengths, directions = np.linalg.svd(np.nan_to_num(spans), full_matrices=False)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    return np.asarray(middles + np.column_stack([np.cos(angles), np.sin(angles)]) * lengths[:, None] @ directions)


def draw_sheet(strips: Sequence[Strip], keypoints: Sequence[str], side: int = 360) -> Image.Image:
    """Lay out every view of some samples, each scaled to fit a square of this side, above a key to the marks."""
    import matplotlib  # slow to import. Its font has most alphabets, and Pillow's own has one.

    typeface = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    font = ImageFont.truetype(typeface, 14, layout_engine=ImageFont.Layout.BASIC)  # the other fails on odd characters
    views = max(len(strip.canvases) for strip in strips)
    columns = math.ceil(views / math.ceil(views / COLUMNS))
    width = GAP + columns * (side + GAP)
    texts: list[tuple[int, int, str, Colour]] = []
    tiles: list[tuple[int, int, np.ndarray]] = []

    def write(x: int, y: int, text: str, room: int, colour: Colour = INK) -> int:
        """Note a line of text, cut to fit, and return where it ends."""
        text = " ".join(text.split())[: room // 3]
        while font.getlength(text) > room:
            text = text[:-2] + "…"
        texts.append((x, y, text, colour))
        return x + round(font.getlength(text))

    y = GAP // 2
    for strip in strips:
        write(GAP, y, strip.title, width - 2 * GAP)
        y += LINE
        for start in range(0, len(strip.canvases), columns):
            row = [canvas.resized(side) for canvas in strip.canvases[start : start + columns]]
            for column, canvas in enumerate(row):
                x = GAP + column * (side + GAP)
                tiles.append((x, y, draw(canvas, strip.labels, strip.predictions, strip.sigma, strip.bones)))
                caption = f"{canvas.name} ({canvas.note})" if canvas.note else canvas.name
                write(x, y + len(canvas.picture), caption, side, ALERT if canvas.note else INK)
            y += max(len(canvas.picture) for canvas in row) + LINE + GAP

    key = [("○", INK, "label")] if any(strip.labels is not None for strip in strips) else []
    key += [("●", INK, "prediction")] if any(strip.predictions is not None for strip in strips) else []
    key += [("●", (190, 194, 200), "two sigma")] if any(strip.sigma is not None for strip in strips) else []
    key += [("■", colour_of(keypoint), name) for keypoint, name in enumerate(keypoints)]
    x, signs = GAP, []
    for sign, colour, name in key:
        if x + 18 + min(font.getlength(name), side / 2) > width:
            x, y = GAP, y + LINE
        signs.append((x, y, sign, colour))
        x = write(x + 18, y, name, side // 2) + 2 * GAP

    sheet = Image.new("RGB", (width, y + LINE + GAP // 2), PAPER)
    for x, y, tile in tiles:
        sheet.paste(Image.fromarray(tile), (x, y))
    pen = ImageDraw.Draw(sheet)
    for x, y, text, colour in signs + texts:
        pen.text((x, y + LINE // 2), text, colour, font, anchor="lm")
    return sheet
