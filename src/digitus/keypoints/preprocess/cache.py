"""Decoded pictures on disk, so that frames are decoded once and a set larger than memory trains.

An entry is a folder. `pictures` holds the samples end to end, in the order that they were decoded, and `index.npy`
says which they are. The index is replaced only after the pictures that it lists are written. Beside them are notes of
what was measured on the pictures.
"""

import hashlib
import logging
import math
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from digitus import progress
from digitus.errors import InputError, reading
from digitus.files import atomic, cache_folder
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.tensors import packed
from digitus.keypoints.preprocess.decoding import DIGEST, Decoded, decoder
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.schedule import in_order

VERSION = 3  # of what `Preprocessor` computes, and of the notes
DEFAULT_CAP_GB = 50
SPARE_BYTES = 1 << 29  # of the disk, left free
FEWEST = 64  # samples that are decoded whatever the time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry(Decoded):
    folder: Path

    def note(self, *about: object) -> Note:
        """Return the note for a measurement that depends on these pictures, and on nothing else but `about`."""
        return Note(self.folder / f"{short_name(about)}.safetensors")


@dataclass(frozen=True)
class Note:
    """Tensors that took a while to compute. Losing them only costs that while again."""

    path: Path

    def read(self) -> dict[str, Tensor] | None:
        with suppress(OSError, safetensors.SafetensorError):
            return safetensors.torch.load(self.path.read_bytes())
        return None

    def write(self, tensors: dict[str, Tensor]) -> None:
        with suppress(InputError), atomic(self.path) as scratch:
            scratch.write_bytes(packed(tensors))


def short_name(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]


def cached(dataset: Dataset, preprocessor: Preprocessor, rows: np.ndarray, deadline: float = math.inf) -> Entry:
    """Return `rows` from the cache, decoding those that it lacks.

    They are given by priority. The result lacks the last of them if `deadline` (of `time.monotonic`) comes or the cache
    fills, and it may hold other rows too.
    """
    shape = (len(preprocessor.views), preprocessor.height, preprocessor.width, 4)
    sample_bytes = math.prod(shape)
    matches = None if dataset.frame_numbers is None else hashlib.sha256(dataset.frame_numbers.tobytes()).digest()
    keys = dataset.source.resolve(), stamps(dataset), (VERSION, preprocessor.views, matches)
    folder = cache_folder() / "frames" / "-".join(map(short_name, keys))
    record = np.dtype([("row", "<i8"), ("digest", DIGEST), ("present", "?", shape[:1])])
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with lock(folder):
            folder.mkdir(exist_ok=True)
            os.utime(folder)  # marks it as recently used
            index = read_index(folder, record, sample_bytes)
            missing = rows[~np.isin(rows, index["row"])]
            if len(missing):
                room = make_room(folder, len(missing) * sample_bytes) // sample_bytes
                if len(index) + room < min(FEWEST, len(rows)):
                    raise OSError("it has no room, on the disk or under DIGITUS_CACHE_GB")
                if room < len(missing):
                    log.warning(
                        f"The cache has room for {len(index) + room} of {len(rows)} samples. To use all, raise "
                        "DIGITUS_CACHE_GB, or point DIGITUS_CACHE at a larger disk."
                    )
                index = extend(folder, index, dataset, preprocessor, missing[:room], deadline)
            # Nothing writes to it, but torch wants a writable array, and a private copy would have to fit in memory.
            pictures = np.memmap(folder / "pictures", np.uint8, "r+", shape=(len(index), *shape))
    except OSError as error:
        raise InputError(
            f"The cache in {folder.parent} cannot be written: {error.strerror or error}. "
            "Free some space, or point DIGITUS_CACHE at another folder."
        ) from error
    return Entry(
        index["row"], torch.from_numpy(pictures), torch.tensor(index["present"].copy()), index["digest"], folder
    )


def stamps(dataset: Dataset) -> list[object]:
    """Return what changes with any frame's file. This also finds a missing file before any is decoded."""
    found: list[object] = [dataset.cameras, len(dataset)]
    found += sorted(dataset.delays.items())  # which decide the frames that make a sample
    for place, path in dataset.files:
        with reading(path, "a frame"):
            stat = path.stat()
        found.append((place, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return found


def lock(folder: Path, timeout: float = -1) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), timeout)


def read_index(folder: Path, record: np.dtype, sample_bytes: int) -> np.ndarray:
    """Return an entry's index, which is empty if the entry is new or damaged."""
    with suppress(OSError, ValueError, EOFError):
        index: np.ndarray = np.load(folder / "index.npy")
        if index.dtype == record and (folder / "pictures").stat().st_size >= len(index) * sample_bytes:
            return index
    return np.empty(0, record)


def extend(
    folder: Path, index: np.ndarray, dataset: Dataset, preprocessor: Preprocessor, rows: np.ndarray, deadline: float
) -> np.ndarray:
    """Append rows to an entry, and return its new index. What was decoded is kept even if a later file is bad."""
    count, first, began = len(index), len(index), time.monotonic()
    index = np.concatenate([index, np.empty(len(rows), index.dtype)])
    try:
        with (folder / "pictures").open("ab") as file:
            file.truncate(count * len(preprocessor.views) * preprocessor.height * preprocessor.width * 4)
            for part in in_order(decoder(dataset, preprocessor), dataset, rows, deadline, max(0, FEWEST - count)):
                file.write(part.pictures.numpy().data)
                file.flush()
                added = index[count : count + len(part.rows)]
                added["row"], added["digest"], added["present"] = part.rows, part.digests, part.present.numpy()
                count, now = count + len(added), time.monotonic()
                share = max((count - first) / len(rows), (now - began) / max(deadline - began, 1))
                progress.report("Decoding", min(share, 1))
    finally:
        with atomic(folder / "index.npy") as scratch:
            np.save(scratch, index[:count])
    return index[:count]


def make_room(folder: Path, wanted: int) -> int:
    """Drop the same data's outdated entries, then the least recently used as needed. Return the bytes allowed."""
    try:
        cap = int(float(os.environ.get("DIGITUS_CACHE_GB", DEFAULT_CAP_GB)) * 1e9)
    except ValueError, OverflowError:
        raise InputError("DIGITUS_CACHE_GB is not a number. Set it to the cache's size cap, such as 50.") from None

    def room() -> int:
        used = sum(path.stat().st_size for path in folder.parent.glob("*/pictures"))
        return max(0, min(cap - used, shutil.disk_usage(folder).free - SPARE_BYTES))

    def outdated(entry: Path) -> bool:
        (source, files, *_), (our_source, our_files, _) = entry.name.split("-"), folder.name.split("-")
        return source == our_source and files != our_files

    others = [path.parent for path in folder.parent.glob("*/pictures") if path.parent != folder]
    for entry in sorted(others, key=lambda entry: (not outdated(entry), entry.stat().st_mtime)):
        if outdated(entry) or room() < wanted:
            with suppress(Timeout), lock(entry, timeout=0):
                shutil.rmtree(entry, ignore_errors=True)
    return room()
