"""Streams whose frames are stored one by one: as files, or as the cells of a table, a bag or an array."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from digitus.errors import reading
from digitus.keypoints.io.frames import FORMATS, decode, require_fine, require_size
from digitus.keypoints.io.recording import Reader, Stream


@dataclass(frozen=True, eq=False)
class PictureFiles(Stream):
    times: np.ndarray
    files: Sequence[Path]
    load: Callable[[Path], np.ndarray]

    def reader(self) -> Reader:
        return lambda number: self.load(self.files[number])

    def place(self, number: int) -> str:
        return str(self.files[number])


@dataclass(frozen=True, eq=False)
class StoredPictures(Stream):
    """The frames of one column or topic in a file that holds much else."""

    times: np.ndarray
    files: Sequence[Path]
    key: str
    is_depth: bool
    open: Callable[[], Reader]  # whose frames may be of any layout that `as_colour` or `as_depth` takes

    def reader(self) -> Reader:
        with reading(self.files[0], f"the frames of {self.key}"):
            load = self.open()

        def read(number: int) -> np.ndarray:
            with reading(self.files[0], f"frame {number} of {self.key}"):
                return as_depth(load(number), self.place(number)) if self.is_depth else as_colour(load(number))

        return read

    def place(self, number: int) -> str:
        return f"{self.files[0]}, frame {number} of {self.key}"


def decompress(content: bytes, source: object) -> np.ndarray:
    """Return an encoded picture's pixels, as (H, W) or RGB, believing no size that it claims."""
    with Image.open(io.BytesIO(content), formats=FORMATS) as picture:
        require_size(source, picture.size)
    return decode(content)


def channels_last(pixels: np.ndarray) -> np.ndarray:
    pixels = np.atleast_3d(pixels)
    return np.moveaxis(pixels, 0, 2) if pixels.shape[0] <= 4 < pixels.shape[2] else pixels


def as_colour(pixels: np.ndarray) -> np.ndarray:
    pixels = channels_last(pixels)
    pixels = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]
    if pixels.dtype != np.uint8:  # floats run to 1 or to 255, and 16 bits are filled
        white = 1 if pixels.dtype.kind == "f" and pixels.max() <= 1 else 65535 if pixels.dtype == np.uint16 else 255
        return cv2.convertScaleAbs(pixels.astype(np.float32), alpha=255 / white)
    return np.ascontiguousarray(pixels)


def as_depth(pixels: np.ndarray, source: object) -> np.ndarray:
    require_fine(pixels, source)
    return np.ascontiguousarray(channels_last(pixels)[..., 0], pixels.dtype.newbyteorder("="))
