"""Bringing small pictures to one scale, size and framing, so that a model trained on one form works on another."""

import cv2
import numpy as np
from numpy import ndarray as Array
from PIL import Image

Shape = tuple[int, int]  # height, width

# MNIST's framing: the ink's longer side is 20 of 28 pixels, and its centre of mass is on pixel 14.
SIDE, BOX, CENTRE = 28, 20, 14
FRAME: Shape = (SIDE, SIDE)
STROKE = 0.11  # MNIST's usual stroke width, as a share of the ink's longer side


def border(pictures: Array) -> Array:
    """Return the outermost pixels of a picture, or of each of several."""
    return np.concatenate([pictures[..., 0, :], pictures[..., -1, :], pictures[..., 0], pictures[..., -1]], axis=-1)


def to_unit(pictures: Array) -> Array:
    """Return a set of pictures as floats from about 0 (the background) to about 1 (the ink)."""
    dtype = np.float64 if pictures.dtype == np.float64 else np.float32
    low, high = float(pictures.min()), float(pictures.max())
    # Resampling overshoots a usual range, and the exercise's costs depend on the overshoot.
    white = next((top for top in (1, 255) if low >= -0.25 * top and 0.5 * top < high < 1.5 * top), None)
    if white == 1:
        unit = pictures.astype(dtype, copy=False)
    elif white:
        unit = np.divide(pictures, white, dtype=dtype)
    else:
        unit = np.divide(np.subtract(pictures, low, dtype=dtype), (high - low) or 1, dtype=dtype)
    return 1 - unit if np.quantile(border(unit[:: len(unit) // 500 + 1]), 0.25) > 0.5 else unit


def resize(pictures: Array, shape: Shape) -> Array:
    """Return (n, height, width) pictures in another size, by the bicubic filter that made the exercise's digits."""
    if pictures.shape[1:] == shape:
        return pictures
    down, across = (
        np.asarray(Image.fromarray(np.eye(old, dtype=np.float32)).resize((old, new), Image.Resampling.BICUBIC))
        for old, new in zip(pictures.shape[1:], shape, strict=True)
    )
    return down @ pictures @ across.T


def at_most(shape: tuple[int, ...], side: int) -> Shape:
    """Return a shape shrunk, if need be, until its longer side is `side`."""
    scale = min(1, side / max(shape))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def extents(pictures: Array) -> Array:
    """Return the longer side of the ink in each square picture."""
    inked = np.stack([pictures.max(axis=1), pictures.max(axis=2)]) > 0.2
    return (pictures.shape[1] - inked.argmax(axis=2) - inked[..., ::-1].argmax(axis=2)).max(axis=0)


def looks_framed(pictures: Array) -> bool:
    """Return whether nearly all of these pictures hold a mark framed as MNIST's are."""
    some = np.clip(pictures[:: len(pictures) // 500 + 1], 0, None)
    if some.shape[1] != some.shape[2] or (side := some.shape[1]) < 12:
        return False
    framed = np.ones(len(some), bool)
    for axis in (1, 2):
        mass = some.sum(axis=axis)
        centre = mass @ (np.arange(side) + 0.5) / (mass.sum(axis=1) + 1e-9)
        framed &= np.abs(centre / side - (CENTRE + 0.5) / SIDE) < 0.05
    return bool(np.mean(framed & (np.abs(extents(some) / side - BOX / SIDE) < 0.1)) > 0.8)


def frame(ink: Array) -> Array:
    """Return one mark, of any size and pen, as MNIST would hold it: (28, 28)."""
    left, top, width, height = cv2.boundingRect((ink > max(0.25 * ink.max(), 0)).astype(np.uint8))
    if not width:
        return np.zeros(FRAME, np.float32)
    fine = 4 * BOX  # strokes are widened at four times the final size
    mark = scaled(ink[top : top + height, left : left + width].astype(np.float32), fine)
    mark = np.clip(mark / np.quantile(mark[mark > 0.25 * mark.max()], 0.6), 0, 1)
    solid = (np.pad(mark, 1) > 0.5).astype(np.uint8)
    outline = sum(
        cv2.arcLength(line, True) for line in cv2.findContours(solid, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    )
    if (grow := round((STROKE * fine - 2 * mark.sum() / max(outline, 1)) / 2)) > 0:
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * grow + 1, 2 * grow + 1))
        mark = cv2.dilate(np.pad(np.clip(1.6 * mark - 0.3, 0, 1), grow), disc)
    mark = scaled(mark, BOX)
    masses = mark.sum(0), mark.sum(1)  # `cv2.moments` would take a mark two pixels wide for a list of points
    x, y = (round(CENTRE - np.average(np.arange(len(mass)), weights=mass)) for mass in masses)
    return cv2.warpAffine(mark, np.array([[1.0, 0, x], [0, 1, y]]), FRAME)


def scaled(picture: Array, side: int) -> Array:
    """Return one picture with its longer side made `side`."""
    scale = side / max(picture.shape)
    size = [max(1, round(length * scale)) for length in picture.shape[::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def conform(pictures: Array, shape: Shape, framed: bool) -> Array:
    """Return a set of pictures as a model of this shape and framing takes them."""
    if framed and pictures.shape[1:] != shape and not looks_framed(pictures):
        pictures = np.stack([frame(picture) for picture in pictures])
    return resize(pictures, shape)
