"""Ink, paper, the desk around it, and what a camera or a scanner does to them. Pictures run from 0 to 1."""

import math
from random import Random

import cv2
import numpy as np
from numpy import ndarray as Array
from writing import Mark, spread

type Shape = tuple[int, int]

NOISE = np.random.default_rng(0).standard_normal((1400, 1400), np.float32)


def noise(random: Random, shape: Shape, grain: float = 1, stretch: float = 1) -> Array:
    """Return noise of about unit variance, in blobs `grain` pixels high and `stretch` times as wide."""
    rows, columns = shape if grain == 1 else (int(shape[0] / grain) + 2, int(shape[1] / grain / stretch) + 2)
    top, left = random.randrange(len(NOISE) - rows), random.randrange(len(NOISE) - columns)
    part = NOISE[top : top + rows, left : left + columns]
    return part if grain == 1 else cv2.resize(part, shape[::-1], interpolation=cv2.INTER_CUBIC)


def blurred(picture: Array, sigma: float) -> Array:
    size = 2 * math.ceil(2 * sigma) + 1
    return cv2.GaussianBlur(picture, (size, size), sigma)


def draw(canvas: Array, paths: list[Array] | Array, shade: int, width: float, smooth: bool = False) -> None:
    fixed = [(path * 16 - 8).astype(np.int32) for path in paths]
    cv2.polylines(canvas, fixed, False, shade, max(1, round(width)), cv2.LINE_AA if smooth else cv2.LINE_8, 4)


def inked(random: Random, shape: Shape, marks: list[Mark], pen: float, size: float) -> Array:
    """Return where a pen `pen` pixels wide went, with its changes of pressure. Digits are `size` pixels high."""
    canvas, retraced = np.zeros(shape, np.uint8), pen > 4 and random.random() < 0.12
    for mark in marks:
        glyph = mark.glyph
        paths = [glyph.points[start:end] for start, end in zip([0, *glyph.ends], glyph.ends, strict=False)]
        if glyph.filled:
            cv2.fillPoly(canvas, [(path * 16 - 8).astype(np.int32) for path in paths], 255, cv2.LINE_8, 4)
            draw(canvas, paths, 255, pen - 0.12 * size)
        elif retraced:  # a fine pen, taken over the same strokes many times
            for _ in range(7):
                draw(canvas, [path + 0.3 * pen * noise(random, path.shape) for path in paths], 255, pen / 4)
        else:
            draw(canvas, paths, 255, pen - 0.5)
    ink = canvas * np.float32(1 / 255)
    if pen > 2 and random.random() < 0.5:  # the line swells and thins
        edge = 0.45 + 0.13 * noise(random, shape, size / 3).clip(-1.8, 1.5)
        ink = ((blurred(ink, min(0.35 * pen, 3)) - edge) * 3.5 + 0.5).clip(0, 1) * (blurred(ink, 1) > 0)
    if random.random() < 0.65:
        ink *= (0.85 + random.uniform(0.05, 0.25) * noise(random, shape, size * spread(random, 0.15, 0.8))).clip(0.2, 1)
    if random.random() < 0.2:  # pencil, chalk, or a dry pen
        ink *= (0.8 + 0.3 * noise(random, shape, random.uniform(1.1, 2.5))).clip(0, 1)
    return ink


def parallels(random: Random, shape: Shape, step: float, angle: float, bend: float = 0) -> Array:
    """Return (lines, points, 2): lines `step` apart across a picture, straight or in waves."""
    reach = math.hypot(*shape) / 2
    along = np.linspace(-reach, reach, 20 if bend else 2)
    across = np.arange(-reach + random.uniform(0, step), reach, step)[:, None]
    waves = np.sin(along / reach * random.uniform(1, 6) + across / reach * random.uniform(0, 3) + random.uniform(0, 7))
    points = (along + 1j * (across + bend * waves)) * np.exp(1j * angle) + complex(shape[1], shape[0]) / 2
    return np.stack([points.real, points.imag], axis=2)


def printed(random: Random, shape: Shape, lines: list[Array], size: float, angle: float, roomy: bool) -> Array:
    """Return what was on the paper before the pen: ruling, a cheque's pattern, underlines, boxes and specks.

    `lines` has the boxes of each line's digits. It is 1 where it is as dark as the pen.
    """
    canvas, uniform = np.zeros(shape, np.uint8), random.uniform
    width, kind = size * spread(random, 0.015, 0.06), random.random()
    if kind < (0.02 if roomy else 0.07):  # a fine mesh, or dots
        step, turn = size * uniform(0.1, 0.25), random.choice([0, math.pi / 4])
        for across in (turn, turn + math.pi / 2):
            draw(canvas, parallels(random, shape, step, across), 1, step * uniform(0.2, 0.6))
        canvas = (canvas ^ (random.random() < 0.4)) * np.uint8(random.randint(25, 90))
    elif kind < (0.07 if roomy else 0.28):
        for _ in range(random.randint(1, 3)):
            curves = parallels(random, shape, size * uniform(0.13, 0.5), uniform(0, 3.2), size * uniform(0.1, 0.9))
            draw(canvas, curves, random.randint(25, 105), 1)
    elif kind < (0.5 if roomy else 0.39):
        step, shade = size * spread(random, 0.3, 2.5), int(spread(random, 25, 170))
        for turn in random.choices([[0], [math.pi / 2], [0, math.pi / 2]], [4, 1, 4])[0]:
            dark = roomy and step > 0.6 * size and random.random() < 0.15
            bend = size * uniform(0, 0.1) * (random.random() < 0.3)
            curves = parallels(random, shape, step, angle + turn + random.gauss(0, 0.04), bend)
            draw(canvas, curves, 255 if dark else shade, width)
    ahead, below = np.array([math.cos(angle), math.sin(angle)]), np.array([-math.sin(angle), math.cos(angle)])
    kind, shade = random.random(), random.randint(80, 255)
    for boxes in lines:
        centre, half = boxes[:, :2].mean(axis=0), np.ptp(boxes[:, 0]) / 2 + boxes[:, 2].max() / 2
        if kind < 0.2:  # an underline, which the digits may stand on or cross
            reach = half + size * uniform(0.4, 4)
            dashes = 2 * int(reach / size * uniform(2, 6) + 1) if kind < 0.04 else 2
            for drop in [uniform(0.3, 0.8)] + [-uniform(0.55, 0.9)] * (kind > 0.16):
                points = centre + drop * size * below + np.linspace(-reach, reach, dashes)[:, None] * ahead
                draw(canvas, points.reshape(-1, 2, 2), shade, width * 1.3)
        elif kind < 0.3:  # a frame around the number, or around each digit if they stand apart
            apart = kind < 0.25 and (np.diff(boxes[:, 0]) > boxes[:, 2].max() + 0.3 * size).all()
            tall = boxes[:, 3].max() / 2 + size * uniform(0.08, 0.4)
            wide = boxes[:, 2].max() / 2 + 0.15 * size if apart else half + size * uniform(0.1, 0.8)
            corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) * (max(wide, 0.4 * size), tall)
            frame = corners @ np.array([ahead, below])
            draw(canvas, [frame + middle for middle in (boxes[:, :2] if apart else [centre])], shade, width)
    if random.random() < 0.25:
        for _ in range(random.randint(1, 7)):
            spot = np.array([uniform(0, shape[1]), uniform(0, shape[0])])
            speck = spot + min(0.05 * size, 4) * noise(random, (3, 2))
            draw(canvas, [speck], random.randint(60, 255), uniform(1, 4))
    return canvas * np.float32(1 / 255)


def scenery(random: Random, shape: Shape, photographs: list[Array]) -> Array:
    """Return something that is not writing: part of a photograph, wood or cloth, or a heap of shapes."""
    kind, uniform = random.random(), random.uniform
    if kind < 0.45:
        photograph = random.choice(photographs)
        centre = (uniform(0, photograph.shape[1]), uniform(0, photograph.shape[0]))
        turn = cv2.getRotationMatrix2D(centre, uniform(0, 360), spread(random, 0.6, 3))
        turn[:, 2] -= centre
        return cv2.warpAffine(photograph, turn, shape[::-1], borderMode=cv2.BORDER_REFLECT) * uniform(0.4, 1)
    tall = random.random() < 0.5
    grain = noise(random, shape[::-1] if tall else shape, spread(random, 1.5, 30), spread(random, 1, 30))
    picture = uniform(0.05, 0.75) + spread(random, 0.005, 0.15) * np.ascontiguousarray(grain.T if tall else grain)
    for _ in range(random.randint(1, 10) if kind > 0.7 else 0):
        centre, sides = (uniform(0, shape[1]), uniform(0, shape[0])), (spread(random, 8, 200), spread(random, 60, 300))
        box = (centre, sides, random.choice([0, 90, uniform(0, 180)]) + random.gauss(0, 4))
        if random.random() < 0.3:
            cv2.ellipse(picture, box, random.random(), -1)
            continue
        shade, turn = random.random(), math.radians(box[2])
        step = 1.6 * sides[0] * np.array([math.cos(turn), math.sin(turn)])
        for place in range(random.choice([1, 1, 1, 8])):  # one thing, or a row of bars
            cv2.fillConvexPoly(picture, (cv2.boxPoints(box) + place * step).astype(np.int32), shade)
    return picture.clip(0, 1)


def sheet(random: Random, shape: Shape, boxes: Array, size: float) -> Array:
    """Return where the paper is: around all the boxes, with an edge, a corner or a thumb in view."""
    mask, uniform = np.ones(shape, np.uint8), random.uniform
    for side in random.sample(range(4), random.choice([1, 2, 3, 4, 4])):
        turn = side * math.pi / 2 + random.gauss(0, 0.12)
        out, along = np.array([math.cos(turn), math.sin(turn)]), np.array([-math.sin(turn), math.cos(turn)])
        edge = out * ((boxes[:, :2] @ out + boxes[:, 2:] @ abs(out) / 2).max() + size * spread(random, 0.15, 2.5))
        corners = [edge + 2000 * along, edge - 2000 * along, edge + 2000 * (out - along), edge + 2000 * (out + along)]
        if random.random() < 0.2:
            radius, centre = size * uniform(0.3, 1.5), np.array(shape[::-1]) / 2
            tip = edge + along * (along @ centre + random.gauss(0, size)) + out * 3 * radius
            cv2.ellipse(mask, (tuple(tip), (6 * radius, 2 * radius), math.degrees(turn)), 0, -1)
        else:
            cv2.fillConvexPoly(mask, np.array(corners, np.int32), 0)
    return mask


def lit(random: Random, picture: Array, size: float) -> Array:
    """Return a picture under uneven light, perhaps with a shadow or a fold across it."""
    shape = picture.shape
    picture = picture * (1 + random.uniform(0, 0.12) * noise(random, shape, size * random.uniform(2, 8)))
    if random.random() < 0.25:
        edge = noise(random, shape, max(shape)) * spread(random, 3, 60)
        shade = edge.clip(0, 1) if random.random() < 0.7 else (1 - abs(edge)).clip(0, 1) * 0.5
        picture *= 1 - random.uniform(0.1, 0.5) * shade
    return picture


def captured(random: Random, picture: Array, contrast: float, size: float, clean: bool) -> Array:
    """Return a picture with blur, sharpening, noise and JPEG loss. Its digits are `size` pixels high."""
    if random.random() < 0.55 and size > 14:
        picture = blurred(picture, min(size, 60) * spread(random, 0.012, 0.04))
    if not clean:
        if random.random() < 0.2:
            picture = picture + random.uniform(0.3, 1.5) * (picture - blurred(picture, 1.2))
        picture = picture + contrast * spread(random, 0.005, 0.1) * noise(random, picture.shape)
    levels = (picture.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    if size > 16 and random.random() < (0.1 if clean else 0.35):
        packed = cv2.imencode(".jpg", levels, [cv2.IMWRITE_JPEG_QUALITY, random.randint(30, 92)])[1]
        levels = cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE)
    return levels * np.float32(1 / 255)
