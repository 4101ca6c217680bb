"""IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from digitus.digits.data.samples import Part, Samples, checked, refuse_huge
from digitus.errors import InputError, reading

NAME = re.compile(r"(?P<set>.*?)[-._]?(?P<kind>images|labels)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)
TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
PART_NAMES = {"train": ("train",), "test": ("t10k", "test")}


def files_in(folder: Path, kind: str) -> dict[str, Path]:
    """Return a folder's files of `kind` (images or labels) by the start of their names, such as 'train'."""
    found = {}
    for entry in sorted(folder.iterdir(), reverse=True):  # so that an unpacked file wins over its .gz
        if (name := NAME.fullmatch(entry.name)) and name["kind"].lower() == kind and not entry.name.startswith("."):
            # Some archives unpack each file into a folder of its own name.
            for file in entry.iterdir() if entry.is_dir() else [entry]:
                if NAME.fullmatch(file.name):
                    found[name["set"].lower()] = file
    return found


def find_images(folder: Path, part: Part) -> Path | None:
    """Return the images file for a part, if the folder holds IDX files."""
    images = files_in(folder, "images")
    fitting = [path for name, path in images.items() if name.endswith(PART_NAMES[part])]
    if images and len(fitting) != 1:
        raise InputError(
            f"{folder} has {len(fitting)} IDX files of {PART_NAMES[part][0]} images. "
            f"Name the one to use: {', '.join(sorted(path.name for path in images.values()))}."
        )
    return fitting[0] if fitting else None


def read_idx(path: Path) -> Samples:
    """Read an images file, with the labels file beside it if there is one."""
    pictures = read_array(path)
    if pictures.ndim == 1:
        raise InputError(f"{path} holds labels. Give the images file beside it, or the folder.")
    name = NAME.fullmatch(path.name)
    folder = path.parent.parent if NAME.fullmatch(path.parent.name) else path.parent
    if name and (labels := files_in(folder, "labels").get(name["set"].lower())):
        return checked(pictures, read_array(labels), path, labels)
    return checked(pictures, None, path)


@contextmanager
def unpacked(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file that may be gzipped, whatever its name: browsers unpack files, and keep the .gz."""
    with path.open("rb") as raw:
        yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw


def read_array(path: Path) -> Array:
    """Return the array in one IDX file, plain or gzipped."""
    with reading(path, "an IDX file"), unpacked(path) as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in TYPES or not 1 <= magic[3] <= 4:
            raise InputError(
                f"{path} is not a data set that digitus reads. "
                "Give an IDX, .mat, .csv or .npz file, or a folder of pictures for each label."
            )
        header = file.read(4 * magic[3])
        if len(header) < 4 * magic[3]:
            raise InputError(f"{path} is cut short, within its header. Copy it again.")
        shape, dtype = np.frombuffer(header, ">u4").tolist(), np.dtype(TYPES[magic[2]])
        refuse_huge(math.prod(shape), path)
        size = math.prod(shape) * dtype.itemsize
        content = file.read(size)
        if len(content) < size:
            raise InputError(f"{path} is cut short: it has {len(content):,} of {size:,} bytes. Copy it again.")
        if file.read(1):  # which also makes gzip verify its checksum
            raise InputError(f"{path} is longer than its header says, so one of them is damaged. Copy it again.")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
