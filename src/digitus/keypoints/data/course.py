"""The course's two layouts: a folder for each sample, and tensors saved by `torch.save`."""

import io
import pickle
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from digitus.errors import InputError, reading
from digitus.keypoints.data.dataset import Dataset, Frame
from digitus.keypoints.data.frames import read_array, read_colour
from digitus.keypoints.data.paths import Folder

FINGERS = ["index", "middle", "ring", "thumb"]
MAX_ID_BYTES = 4096


def read_folders(root: Path) -> Dataset:
    """Read `root/X/<i>/`, and `root/Y/<i>.npy` if there are labels."""
    part = Folder(root)
    inputs = part.folder("X")
    samples = inputs.numbered("")
    if not samples:
        raise InputError(f"{inputs.path} holds no numbered sample folders.")
    cameras = max((inputs.folder(f"{sample}/rgb").numbered(".png") for sample in samples[:16]), key=len)
    if not cameras:
        raise InputError(f"{inputs.find(f'{samples[0]}/rgb/0.png')} is missing. Restore it, or correct the path.")
    names = [*(f"rgb/{camera}.png" for camera in cameras), "depth.npy"]
    paths = [[inputs.find(f"{sample}/{name}") for name in names] for sample in samples]

    def read(row: int, names: Sequence[str]) -> list[Frame]:
        *colours, depth_path = paths[row]
        depths = read_array(depth_path)
        if depths.ndim != 3 or len(depths) != len(cameras):
            raise InputError(
                f"{depth_path} has the shape {depths.shape}, and there are {len(cameras)} views. "
                "Save it as (views, height, width)."
            )
        views = map(cameras.index, names)
        return [Frame(read_colour(colours[view]), depths[view], str(colours[view]), str(depth_path)) for view in views]

    ids = [read_id(inputs.find(f"{sample}/field_id.pkl")) for sample in samples]
    labels = read_labels(part, samples) if part.has("Y") else np.empty((len(ids), 0))
    files = [
        (f"{sample}/{n}", path)
        for sample, row in zip(samples, paths, strict=True)
        for n, path in zip(names, row, strict=True)
    ]
    return course_dataset(root, ids, cameras, labels, read, files)


def read_labels(part: Folder, samples: list[str]) -> np.ndarray:
    if orphans := set(part.folder("Y").numbered(".npy")) - set(samples):
        name = min(orphans, key=int)
        raise InputError(
            f"{part.find(f'X/{name}')} is missing, though it has a label. Restore it, or remove Y/{name}.npy."
        )
    paths = [part.find(f"Y/{sample}.npy") for sample in samples]
    labels = [read_array(path).ravel() for path in paths]
    usual = int(np.median([len(label) for label in labels]))
    for path, label in zip(paths, labels, strict=True):
        if len(label) != usual:
            raise InputError(f"{path} holds {len(label)} numbers, and most labels hold {usual}. Save it again.")
    return np.stack(labels)


def read_id(path: Path) -> str:
    def refuse(what: str) -> NoReturn:
        raise InputError(f"{path} holds {what}, and only a plain id is loaded. Save the id as a str.")

    class PlainValues(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> NoReturn:
            refuse(f"{module}.{name}")

    with reading(path, "a pickled id"), path.open("rb") as file:
        value = PlainValues(io.BytesIO(file.read(MAX_ID_BYTES))).load()
    if not isinstance(value, str | int):
        refuse(f"a {type(value).__name__}")
    return str(value)


def read_tensors(path: Path) -> Dataset:
    """Read `trainX.pt` or `testX.pt`, with the labels of the `Y` file beside it if there is one."""
    parts = load_tensors(path)
    with reading(path, "the course's colour, depth and ids"):
        colour, depth, listed = parts
        ids = [str(name) for name in (listed.tolist() if hasattr(listed, "tolist") else listed)]
        shapes = tuple(colour.shape), tuple(depth.shape)
    if (colour.ndim, depth.ndim) != (5, 4) or shapes[0][:3] != (*shapes[1][:2], 3) or len(ids) != len(colour):
        raise InputError(
            f"{path} holds colour {shapes[0]}, depth {shapes[1]} and {len(ids)} ids. "
            "Save colour as (N, views, 3, H, W) and depth as (N, views, H, W), with N ids."
        )
    cameras = [str(view) for view in range(colour.shape[1])]

    def read(row: int, names: Sequence[str]) -> list[Frame]:
        rgb, source = as_numpy(colour[row]), f"{path}, sample {ids[row]}"
        if rgb.dtype != np.uint8:
            if not (rgb.min() >= 0 and rgb.max() <= 255) or 0 < rgb.max() <= 1:
                raise InputError(f"{source}: colour runs from {rgb.min():g} to {rgb.max():g}. Save it as 0 to 255.")
            rgb = rgb.round().astype(np.uint8)
        views = map(cameras.index, names)
        return [Frame(rgb[view].transpose(1, 2, 0), as_numpy(depth[row, view]), source, source) for view in views]

    labels = np.empty((len(ids), 0))
    wanted = f"{path.stem[:-1]}y.pt".lower()
    if label_path := next((other for other in path.parent.iterdir() if other.name.lower() == wanted), None):
        saved = load_tensors(label_path)
        with reading(label_path, "the course's labels"):
            labels = as_numpy(saved[0] if isinstance(saved, tuple | list) else saved)
            labels = labels.astype(np.float64).reshape(len(labels), -1)
        if len(labels) != len(ids):
            raise InputError(f"{label_path} has {len(labels)} labels for the {len(ids)} samples of {path.name}.")
    return course_dataset(path, ids, cameras, labels, read, [(path.name, path)])


def load_tensors(path: Path) -> Any:
    """Map a `.pt` file that holds tensors, plain values, and NumPy arrays of numbers or text."""
    builders = {"_reconstruct": np.empty(0).__reduce__()[0], "scalar": np.str_().__reduce__()[0]}
    allowed: list[Any] = [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "bBhHiIlLqQefdUO"}]
    for package in ("numpy.core", "numpy._core"):  # as NumPy 1 and 2 name them
        allowed += [(builder, f"{package}.multiarray.{name}") for name, builder in builders.items()]
    with reading(path, "tensors"), torch.serialization.safe_globals(allowed):
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except pickle.UnpicklingError:
            raise InputError(
                f"{path} is damaged, or holds objects that could run code when loaded. "
                "Save only tensors, arrays and strings in it, with torch.save."
            ) from None


def as_numpy(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)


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
    times = np.array(ids, float) if all(name.isdecimal() for name in ids) else None
    points = labels.astype(np.float64).reshape(len(ids), count, 3)
    recorded = np.ones((len(ids), len(cameras), 2), bool)
    return Dataset(source, ids, cameras, keypoints, points, read, recorded, files, times, course=True)
