"""The course's layout of tensors saved by `torch.save`."""

import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from digitus.errors import InputError, reading
from digitus.keypoints.io.complaints import STRICT, Complaints
from digitus.keypoints.io.course import as_id, course_dataset
from digitus.keypoints.io.dataset import Dataset, Frame, require_counts
from digitus.keypoints.io.frames import require_fine, require_size
from digitus.keypoints.io.paths import Folder
from digitus.keypoints.io.torch_legacy import load_legacy
from digitus.tables import MAX_LINES


def read_tensors(path: Path, complaints: Complaints = STRICT) -> Dataset:
    """Read `trainX.pt` or `testX.pt`, with the labels of the `Y` file beside it if there is one."""
    parts = load_tensors(path)
    with reading(path, "the course's colour, depth and ids"):
        colour, depth, listed = parts
        shapes, count = (tuple(colour.shape), tuple(depth.shape)), len(listed)
        if (colour.ndim, depth.ndim) != (5, 4) or shapes[0][:3] != (*shapes[1][:2], 3) or count != len(colour):
            raise InputError(
                f"{path} holds colour {shapes[0]}, depth {shapes[1]} and {count} ids. "
                "Save colour as (N, views, 3, H, W) and depth as (N, views, H, W), with N ids."
            )
        # A tensor can repeat one stored number to any shape, so the file's size bounds nothing.
        if count > MAX_LINES or 0 in shapes[0] + shapes[1] or len(getattr(listed, "shape", [count])) != 1:
            raise InputError(f"{path} must hold from 1 to {MAX_LINES:,} samples, each with frames and one id.")
        require_counts(path, colour.shape[1], 0)
        for part, shape in zip((colour, depth), shapes, strict=True):
            require_size(path, shape[-2:])
            if as_numpy(part[0, 0]).dtype.kind not in "uif":
                raise InputError(f"{path} holds frames of type {part.dtype}. Save them as numbers.")
        require_fine(as_numpy(depth[0, 0]), f"{path}: the depth")
        ids = [as_id(name, path) for name in (listed.tolist() if hasattr(listed, "tolist") else listed)]
    cameras = [str(view) for view in range(colour.shape[1])]

    def read(row: int, names: Sequence[str]) -> list[Frame]:
        source = f"{path}, sample {ids[row]}"
        rgb = complaints.attempt(lambda: as_bytes(as_numpy(colour[row]), source))
        return [
            Frame(None if rgb is None else rgb[view].transpose(1, 2, 0), as_numpy(depth[row, view]), source, source)
            for view in map(cameras.index, names)
        ]

    beside, name = Folder(path.parent), f"{path.stem[:-1]}Y.pt"
    labels = read_labels(beside.find(name), path, count) if beside.has(name) else np.empty((count, 0))
    return course_dataset(path, ids, cameras, labels, read, [(path.name, path)])


def as_bytes(rgb: np.ndarray, source: str) -> np.ndarray:
    if rgb.dtype == np.uint8:
        return rgb
    if not (rgb.min() >= 0 and rgb.max() <= 255) or 0 < rgb.max() <= 1:
        raise InputError(f"{source}: colour runs from {rgb.min():g} to {rgb.max():g}. Save it as 0 to 255.")
    return rgb.round().astype(np.uint8)


def read_labels(path: Path, inputs: Path, count: int) -> np.ndarray:
    saved = load_tensors(path)
    with reading(path, "the course's labels"):
        labels = as_numpy(saved[0] if isinstance(saved, tuple | list) else saved)
        if len(labels) != count:
            raise InputError(f"{path} has {len(labels)} labels for the {count} samples of {inputs.name}.")
        require_counts(path, 0, labels[0].size // 3)
        return labels.astype(np.float64).reshape(count, -1)


def load_tensors(path: Path) -> Any:
    """Map a `.pt` file that holds tensors, plain values, and NumPy arrays of numbers or text."""
    builders = {"_reconstruct": np.empty(0).__reduce__()[0], "scalar": np.str_().__reduce__()[0]}
    allowed: list[Any] = [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "bBhHiIlLqQefdUO"}]
    for package in ("numpy.core", "numpy._core"):  # as NumPy 1 and 2 name them
        allowed += [(builder, f"{package}.multiarray.{name}") for name, builder in builders.items()]
    with reading(path, "tensors"), torch.serialization.safe_globals(allowed):
        try:
            if not zipfile.is_zipfile(path):
                return load_legacy(path)
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError:
            raise InputError(
                f"{path} is damaged, or holds objects that could run code when loaded. "
                "Save only tensors, arrays and strings in it, with torch.save."
            ) from None


def as_numpy(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)
