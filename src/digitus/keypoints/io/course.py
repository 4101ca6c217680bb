"""The course's layout of a folder for each sample, and what it shares with the course's tensors."""

import functools
import pickletools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from digitus.errors import InputError, reading
from digitus.keypoints.io.complaints import STRICT, Complaints
from digitus.keypoints.io.dataset import Dataset, Frame, require_counts
from digitus.keypoints.io.frames import colour_reader, opened, read_array, require_fine
from digitus.keypoints.io.paths import Folder
from digitus.keypoints.io.units import DepthUnit

FINGERS = ["index", "middle", "ring", "thumb"]
MAX_ID_BYTES = 4096
BOOKKEEPING = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "STOP"}  # a pickle's, around its value
PLAIN = {pickletools.pyunicode, pickletools.pybytes_or_str, pickletools.pyint, pickletools.pyinteger_or_bool}


def read_folders(root: Path, complaints: Complaints = STRICT) -> Dataset:
    """Read `root/X/<i>/`, and `root/Y/<i>.npy` if there are labels."""
    part = Folder(root)
    inputs = part.folder("X")
    samples = inputs.numbered("")
    if not samples:
        raise InputError(f"{inputs.path} holds no numbered sample folders.")
    listed = [tuple(inputs.folder(f"{sample}/rgb").numbered(".png")) for sample in samples[:16]]
    if not any(listed):
        raise InputError(f"{inputs.find(f'{samples[0]}/rgb/0.png')} is missing. Restore it, or correct the path.")
    cameras = list(statistics.mode(sorted(filter(None, listed), key=len, reverse=True)))  # the longer wins a tie
    require_counts(root, len(cameras), 0)
    names = [*(f"rgb/{camera}.png" for camera in cameras), "depth.npy"]
    files = [(place, inputs.find(place)) for place in (f"{sample}/{name}" for sample in samples for name in names)]

    def path_of(row: int, view: int) -> Path:
        """The view after the last is the depth."""
        return files[row * len(names) + view][1]

    def depths_of(row: int) -> np.ndarray:
        return read_depths(path_of(row, len(cameras)), len(cameras))

    def depth_in(view: int, row: int) -> np.ndarray:
        return depths_of(row)[view]

    rows = np.arange(len(samples))
    units = [DepthUnit(name, functools.partial(depth_in, view), rows, complaints) for view, name in enumerate(cameras)]
    colours = [colour_reader(len(rows), functools.partial(path_of, view=view)) for view in range(len(cameras))]

    def read(row: int, wanted: Sequence[str]) -> list[Frame]:
        depths, source, frames = complaints.attempt(lambda: depths_of(row)), str(path_of(row, len(cameras))), []
        for view in map(cameras.index, wanted):
            rgb = complaints.attempt(functools.partial(colours[view], path_of(row, view)))
            depth = None if depths is None else units[view].convert(depths[view], source)
            frames.append(Frame(rgb, depth, str(path_of(row, view)), source))
        return frames

    ids = [
        complaints.attempt(functools.partial(read_id, inputs.find(f"{sample}/field_id.pkl"))) or f"X/{sample}"
        for sample in samples
    ]
    labels = read_labels(part, samples, complaints) if part.has("Y") else np.empty((len(ids), 0))
    return course_dataset(root, ids, cameras, labels, read, files)


def read_depths(path: Path, views: int) -> np.ndarray:
    depths = read_array(path)
    require_fine(depths, path)
    depths = depths[None] if depths.ndim == 2 and views == 1 else depths
    if depths.ndim != 3 or len(depths) != views:
        raise InputError(
            f"{path} has the shape {depths.shape}, and there are {views} views. Save it as (views, height, width)."
        )
    return depths


def read_labels(part: Folder, samples: list[str], complaints: Complaints) -> np.ndarray:
    for name in sorted(set(part.folder("Y").numbered(".npy")) - set(samples), key=int):
        sample = part.find(f"X/{name}")
        complaints.bad(f"{sample} is missing, though it has a label. Restore it, or remove Y/{name}.npy.")
    paths = [part.find(f"Y/{sample}.npy") for sample in samples]
    found = [complaints.attempt(functools.partial(read_label, path)) for path in paths]
    usual = statistics.mode([len(label) for label in found if label is not None] or [0])
    labels = np.full((len(samples), usual), np.nan)
    for row, (path, label) in enumerate(zip(paths, found, strict=True)):
        if label is not None and len(label) != usual:
            complaints.bad(f"{path} holds {len(label)} numbers, and most labels hold {usual}. Save it again.")
        elif label is not None:
            labels[row] = label
    return labels


def read_label(path: Path) -> np.ndarray:
    label = read_array(path)
    require_counts(path, 0, label.size // 3)
    return label.ravel()


def read_id(path: Path) -> str:
    """Take the one str or int out of a pickle. Its instructions are listed, and never carried out."""
    with opened(path, "a pickled id") as file:
        steps = [step for step in pickletools.genops(file.read(MAX_ID_BYTES)) if step[0].name not in BOOKKEEPING]
    if len(steps) != 1 or not PLAIN.intersection(steps[0][0].stack_after) or not str(steps[0][1]).strip():
        raise InputError(f"{path} holds something other than a plain id, and is not loaded. Save the id as a str.")
    return as_id(steps[0][1], path)


def as_id(value: object, source: Path) -> str:
    with reading(source, "ids"):
        return str(value).strip().encode().decode()  # a pickle may hold half a character, which no file could be given


def course_dataset(
    source: Path,
    ids: list[str],
    cameras: list[str],
    labels: np.ndarray,
    read: Callable[[int, Sequence[str]], list[Frame]],
    files: Sequence[tuple[str, Path]],
) -> Dataset:
    if labels.shape[1] % 3:
        raise InputError(f"{source}: a label has {labels.shape[1]} numbers. It needs x, y and z for each keypoint.")
    count = labels.shape[1] // 3
    keypoints = FINGERS if count == len(FINGERS) else [f"point{number + 1}" for number in range(count)]
    times = np.array([float(name) for name in ids]) if all(name.isdecimal() for name in ids) else None
    points, recorded = labels.reshape(len(ids), count, 3), np.ones((len(ids), len(cameras), 2), bool)
    return Dataset(source, ids, cameras, keypoints, points, read, recorded, files, times, course=True)
