"""Picture files, as upright grey arrays."""

import warnings
from contextlib import AbstractContextManager
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray as Array
from PIL import Image, ImageOps

from digitus.digits.pictures.framing import at_most
from digitus.errors import InputError, reading

HEIF = {".heic", ".heif"}
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"} | HEIF
WORKING_SIDE = 1024  # a ballpoint's line on a whole page is still a pixel or two wide


def is_picture(path: Path) -> bool:
    """Return whether a file is named as a picture."""
    return path.suffix.lower() in SUFFIXES


def pictures_in(folder: Path) -> list[Path]:
    """Return the pictures anywhere under a folder, without the hidden files that systems leave."""
    return sorted(
        path
        for path in folder.rglob("*")
        if is_picture(path) and path.is_file() and not any(map(is_hidden, path.relative_to(folder).parts))
    )


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def any_phone() -> AbstractContextManager[object]:
    """Hold back Pillow's warning of a large picture: phones take 108 megapixels."""
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def open_grey(path: Path) -> Array:
    """Return a picture's brightness from 0 to 1, upright, opaque, and at most `WORKING_SIDE` long."""
    return open_picture(path)[0]


def open_picture(path: Path) -> tuple[Array, tuple[int, int]]:
    """Return what `open_grey` does, and the upright picture's full width and height."""
    with reading(path, "a picture"), path.open("rb") as file, any_phone():
        if file.read(8)[4:] == b"ftyp":  # HEIC, whatever its name: phones and mail programs rename it
            from pillow_heif import register_heif_opener

            register_heif_opener()
        try:
            image: Image.Image = Image.open(file)
        except Image.UnidentifiedImageError:
            raise InputError(f"{path} is not a picture, or is cut short. Give a PNG, JPEG or HEIC file.") from None
        except Image.DecompressionBombError as error:
            raise InputError(f"{path} is too large. {error} Crop or shrink it.") from None
        size = image.size
        image.draft("L", at_most(size, WORKING_SIDE - 100))  # JPEG decodes at 1/2, 1/4 or 1/8 for less
        upright = ImageOps.exif_transpose(image)
        return shrink(brightness(upright)), size if upright.size == image.size else (size[1], size[0])


def brightness(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):  # 16 bits or more, which `convert` would clip
        deep = np.nan_to_num(np.asarray(image, np.float32))
        return deep / max(float(deep.max()), 1)
    if not image.has_transparency_data:
        return shrink(np.asarray(image.convert("L"))) / np.float32(255)  # bytes shrink faster than floats
    grey, alpha = (np.asarray(band) for band in image.convert("RGBA").convert("LA").split())
    return flatten(grey, alpha)


def flatten(grey: Array, alpha: Array) -> Array:
    """Fill what is transparent: with the paper, if some is opaque, and otherwise with the opposite of the ink."""
    opaque = grey[alpha > alpha.max() // 2]
    usual = np.median(opaque) if opaque.size else 0
    has_paper = opaque.size > 0.4 * grey.size and (np.ptp(opaque) > 40 or opaque.size > 0.9 * grey.size)
    behind = np.float32(usual if has_paper else 255 * (usual < 128))
    return (behind + (grey - behind) * (alpha / np.float32(255))) / 255


def shrink(grey: Array) -> Array:
    return cv2.resize(grey, at_most(grey.shape, WORKING_SIDE)[::-1], interpolation=cv2.INTER_AREA)
