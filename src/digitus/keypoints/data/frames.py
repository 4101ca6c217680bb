"""Reading one picture or array, running no code from the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from digitus.errors import InputError, reading

MAX_SIDE = 8192
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")  # not all of Pillow's: its EPS reader runs a program


def read_colour(path: Path) -> np.ndarray:
    """Return a colour or grey picture as (H, W, 3) uint8 RGB."""
    with opened(path) as picture:
        if picture.mode == "F":
            raise InputError(f"{path} holds floats, so it is depth and not colour. Name its column <camera>_depth.")
        if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
            return np.dstack([(np.asarray(picture) >> 8).astype(np.uint8)] * 3)
        return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def read_depth(path: Path) -> np.ndarray:
    """Return a depth picture as (H, W), in the file's own unit."""
    if path.suffix.lower() == ".npy":
        depth = read_array(path)
        depth = depth[..., 0] if depth.shape[2:] == (1,) else depth
    else:
        with opened(path) as picture:
            depth = np.asarray(picture)
    if depth.itemsize == 1:
        raise InputError(f"{path} is 8-bit, so it holds a picture of depth, not depth. Export it as a 16-bit PNG.")
    if depth.ndim != 2:
        raise InputError(f"{path} has the shape {depth.shape}. Save depth as one number a pixel, (height, width).")
    return depth


def read_array(path: Path) -> np.ndarray:
    """Return the numbers in a `.npy` file."""
    with reading(path, "a NumPy array of numbers"):
        # Mapping compares the header with the file's size before anything is allocated, and refuses pickles.
        array = np.lib.format.open_memmap(path, mode="r")
        if array.dtype.kind not in "uif" or not array.size:
            raise InputError(f"{path} holds {array.size} values of type {array.dtype}. Save it as an array of numbers.")
        if array.ndim > 1:
            require_size(path, array.shape)
        return np.array(array)


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    with reading(path, "a picture"), Image.open(path, formats=FORMATS) as picture:
        require_size(path, picture.size)
        yield picture


def require_size(path: Path, shape: tuple[int, ...]) -> None:
    if max(shape) > MAX_SIDE:
        raise InputError(f"{path} is {'×'.join(map(str, shape))}, past the limit of {MAX_SIDE} a side. Scale it down.")
