"""Reading one picture or array, running no code from the file and believing no size that it claims."""

import functools
import io
import math
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from digitus.errors import InputError, reading

MAX_SIDE = 8192
MAX_PIXELS = 4096 * 4096
MAX_BYTES = 1 << 28
MAX_HEADER_BYTES = 4096
PROBES = 16  # frames that show a camera's bit depth
BITS = TiffImagePlugin.BITSPERSAMPLE
TAGS = TiffImagePlugin.SAMPLEFORMAT, 65000  # the second means nothing
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")  # not all of Pillow's: its EPS reader runs a program


def read_colour(path: Path, bits: Callable[[], int] | None = None) -> np.ndarray:
    """Return a colour or grey picture as (H, W, 3) uint8 RGB.

    `bits` tells how many of 16 bits the camera fills. Without it, this picture alone has to show that.
    """
    pixels = read_picture(path, to_scale=True)
    if pixels.dtype.kind == "f":
        raise InputError(f"{path} holds floats, so it is depth and not colour. Name its column <camera>_depth.")
    pixels = np.atleast_3d(pixels)
    pixels = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]
    if pixels.dtype != np.uint8:
        pixels = (pixels >> ((bits and bits()) or bits_of(pixels)) - 8).clip(0, 255).astype(np.uint8)
    return pixels


def colour_reader(count: int, path_of: Callable[[int], Path]) -> Callable[[Path], np.ndarray]:
    """Return `read_colour` for a camera's `count` files. They get one gain, so that a dark frame stays dark."""

    @functools.cache
    def bits() -> int:
        found = [0]
        for number in range(0, count, math.ceil(count / PROBES)):
            with suppress(InputError):  # the frame's own turn will come
                pixels = read_picture(path_of(number), to_scale=True)
                found.append(bits_of(pixels) if pixels.dtype.kind in "ui" and pixels.itemsize > 1 else 0)
        return max(found)

    return functools.partial(read_colour, bits=bits)


def bits_of(pixels: np.ndarray) -> int:
    """Return the least of a sensor's usual bit depths that holds these values."""
    return next((bits for bits in (8, 10, 12, 14) if pixels.max() < 1 << bits), 16)


def read_depth(path: Path) -> np.ndarray:
    """Return a depth picture as (H, W), in the file's own unit."""
    readers = {".npy": read_array, ".tif": read_tiff, ".tiff": read_tiff}
    depth = readers.get(path.suffix.lower(), read_picture)(path)
    require_fine(depth, path)
    if depth.ndim == 3 and len(depth) == 1:
        depth = depth[0]
    elif depth.ndim == 3 and depth.shape[2] in (1, 3) and np.array_equal(depth[..., 0], depth[..., -1], True):
        depth = depth[..., 0]
    if depth.ndim != 2:
        raise InputError(f"{path} has the shape {depth.shape}. Save depth as one number a pixel, (height, width).")
    return depth


def require_fine(depth: np.ndarray, source: object) -> None:
    if depth.itemsize == 1:
        raise InputError(f"{source} is 8-bit, so it holds a picture of depth, not depth. Export it with 16 bits.")


def read_picture(path: Path, to_scale: bool = False) -> np.ndarray:
    """Return (H, W) or (H, W, channels), with any palette looked up.

    `to_scale` gives 8 bits where the file states its white, which in a depth file is only the furthest reading.
    """
    with opened(path, "a picture") as file:
        try:
            picture = Image.open(file, formats=FORMATS)
        except Image.UnidentifiedImageError:
            raise ValueError(f"it is none of {', '.join(FORMATS)}") from None
        except Image.DecompressionBombError:
            raise too_large(path, "far") from None
        require_size(path, picture.size)
        if picture.format == "PNG":  # Pillow waits for other threads, pads a short file, and cuts colour to 8 bits
            file.seek(0)
            return decode(without_profile(file.read()))
        if picture.format == "PPM" and picture.tile[0].codec_name != "raw" and picture.mode != "1":
            if (white := int((picture.tile[0].args or (0,))[-1])) > 255:  # Pillow would rescale the values, and slowly
                file.seek(0)
                pixels = decode(file.read())
                return cv2.convertScaleAbs(pixels, alpha=255 / white) if to_scale and white < 65535 else pixels
        elif isinstance(picture, TiffImagePlugin.TiffImageFile) and picture.tag_v2.get(BITS, ())[:3] == (16,) * 3:
            file.seek(0)
            return decode(file.read())
        return np.asarray(picture if picture.mode.startswith(("RGB", "I", "F")) else picture.convert("RGB"))


def without_profile(png: bytes) -> bytes:
    """Cut out the colour profile, which is not used, and of whose faults libpng would print one for every frame."""
    start = png.find(b"iCCP", 0, png.find(b"IDAT")) - 4
    return png if start < 0 else png[:start] + png[start + 12 + int.from_bytes(png[start : start + 4]) :]


def read_tiff(path: Path) -> np.ndarray:
    """Return a TIFF's first page, which may be of a type that Pillow lacks, such as NumPy's default float."""
    tiff = TiffImagePlugin
    with opened(path, "a TIFF picture") as file:
        content = file.read()
        tags = tiff.ImageFileDirectory_v2(content[: 16 if b"+" in content[2:4] else 8])  # "+" marks a BigTIFF
        file.seek(start := tags.next)
        tags.load(file)
        bits, floats = tags[tiff.BITSPERSAMPLE], tags.get(tiff.SAMPLEFORMAT, (1,))[0] == 3
        for width, height in (tiff.IMAGEWIDTH, tiff.IMAGELENGTH), (tiff.TILEWIDTH, tiff.TILELENGTH):
            require_numbers(
                path, (tags.get(height, 1), tags.get(width, 1), len(bits)), np.dtype(f"u{-(-bits[0] // 8)}")
            )
        if floats and bits[0] == 16:  # neither library has these: without the tag, their bits come as integers
            named, unnamed = (struct.pack("<HH" if tags.prefix == tiff.II else ">HH", x, 3) for x in TAGS)
            return decode(content[:start] + content[start:].replace(named, unnamed, 1)).view(np.float16)
        return read_picture(path) if bits in ((16,), (32,)) else decode(content)  # Pillow has more compressions


def decode(content: bytes) -> np.ndarray:
    """Return a file's pixels in their own type, as (H, W) or as RGB (H, W, 3)."""
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels do not fit its header, or are compressed in an unknown way")
    return pixels if pixels.ndim == 2 else cv2.merge(cv2.split(pixels)[2::-1])


def read_array(path: Path) -> np.ndarray:
    """Return the numbers in a `.npy` file."""
    with opened(path, "a NumPy array of numbers") as file:
        shape, by_columns, dtype = array_header(file.read(10) + file.readline(MAX_HEADER_BYTES))
        require_numbers(path, shape, dtype)
        array = np.empty(math.prod(shape), dtype)
        if file.readinto(array.view(np.uint8)) < array.nbytes:  # type: ignore[attr-defined]
            raise ValueError(f"it is too short for the shape {shape} in its header")
        return array.reshape(shape, order="F" if by_columns else "C")


@functools.lru_cache(64)  # a set's files share a few headers, and parsing one takes longer than reading the file
def array_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file, npy = io.BytesIO(header), np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


@contextmanager
def opened(path: Path, expected: str) -> Iterator[BinaryIO]:
    with reading(path, expected):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is a folder or a device. Give the path of a file.")
        if status.st_size > MAX_BYTES:
            raise InputError(f"{path} is past the limit of {MAX_BYTES >> 20} MB for a frame's file. Scale it down.")
        with path.open("rb") as file:
            yield file


def require_numbers(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "uif" or min(shape, default=1) < 1:
        raise InputError(f"{path} holds {math.prod(shape)} values of type {dtype}. Save it as an array of numbers.")
    require_size(path, shape)
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise too_large(path, f"{'×'.join(map(str, shape))},")


def require_size(source: object, shape: tuple[int, ...]) -> None:
    if max(shape, default=0) > MAX_SIDE or math.prod(sorted(shape)[-2:]) > MAX_PIXELS:
        raise too_large(source, f"{'×'.join(map(str, shape))},")


def too_large(source: object, how: str) -> InputError:
    return InputError(
        f"{source} is {how} past the limit of {MAX_SIDE} pixels a side, {MAX_PIXELS >> 20} megapixels and "
        f"{MAX_BYTES >> 20} MB. Scale it down, or if it is not that large, copy it again."
    )
