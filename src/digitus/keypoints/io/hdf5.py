"""HDF5 episodes: a file for each, as ALOHA writes them, or a group for each demo, as robomimic does."""

import functools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from digitus.errors import InputError, reading
from digitus.keypoints.geometry.interpolation import period_of
from digitus.keypoints.io.capture import (
    NOT_POSITIONS,
    Capture,
    Channel,
    Omissions,
    by_numbers,
    camera_names,
    require_frames,
    require_readings,
    unit_of,
)
from digitus.keypoints.io.frames import MAX_BYTES, require_size, too_large
from digitus.keypoints.io.pictures import StoredPictures, decompress
from digitus.keypoints.io.signatures import entries, is_hdf5

ALOHA_HZ, ROBOMIMIC_HZ = 50, 20  # neither format stores times
CLOCKS = ("time", "timestamp", "timestamps")
SHORTEST_JPEG = 256  # bytes; a narrower row of bytes is not a picture
MOST_NUMBERS = 512  # in one observation; a wider one is an embedding or a scan


def read_hdf5(source: Path, omissions: Omissions) -> Iterator[Capture]:
    paths = sorted(filter(is_hdf5, entries(source)), key=by_numbers) if source.is_dir() else [source]
    for path in paths:
        try:
            with reading(path, "an HDF5 file"), h5py.File(path, locking=False) as file:
                yield from episodes_in(file, path, f"{path.stem}_" if len(paths) > 1 else "", omissions)
        except InputError as error:
            omissions.add("files left out", str(error))


def episodes_in(file: h5py.File, path: Path, prefix: str, omissions: Omissions) -> Iterator[Capture]:
    if (observed := group_in(file, "observations")) is not None:
        hertz = next((file.attrs[key] for key in ("fps", "frame_rate") if key in file.attrs), ALOHA_HZ)
        yield episode(path.stem, path, observed, float(hertz), omissions)
    elif (demos := group_in(file, "data")) is not None:
        settings = json.loads(demos.attrs.get("env_args", "{}")).get("env_kwargs", {})
        for name in sorted(demos, key=by_numbers):
            if (demo := group_in(demos, name)) is not None and (observed := group_in(demo, "obs")) is not None:
                yield episode(
                    prefix + name, path, observed, float(settings.get("control_freq", ROBOMIMIC_HZ)), omissions
                )
            else:
                text = f"{path} has no obs in {name}. robomimic's dataset_states_to_obs.py renders them."
                omissions.add("episodes left out", text)
    else:
        raise InputError(
            f"{path} has neither ALOHA's /observations nor robomimic's /data/<demo>/obs: it has "
            f"{', '.join(list(file)[:8]) or 'nothing'}. docs/recordings.md describes both."
        )


def group_in(parent: h5py.Group, name: str) -> h5py.Group | None:
    is_here = isinstance(parent.get(name, getlink=True), h5py.HardLink)  # a link could lead to any other file
    return parent[name] if is_here and isinstance(parent[name], h5py.Group) else None


def arrays_in(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """Return the arrays with a row for each step, less those whose content lies in other files."""
    found: dict[str, object] = {}
    group.visititems(found.__setitem__)
    arrays = {key: one for key, one in found.items() if isinstance(one, h5py.Dataset) and one.shape}
    return {key: one for key, one in arrays.items() if len(one) and not (one.external or one.is_virtual)}


def episode(name: str, path: Path, observed: h5py.Group, hertz: float, omissions: Omissions) -> Capture:
    if not 0 < hertz < math.inf:
        raise ValueError(f"its rate is {hertz} Hz")
    arrays = arrays_in(observed)
    pictures = {key: one for key, one in arrays.items() if is_picture(key, one)}
    for one in pictures.values():
        require_frames(path, len(one))
        require_size(path, one.shape[1:] if one.ndim > 2 else ())
        if max(math.prod(one.shape[1:]), math.prod(one.chunks or ())) * one.dtype.itemsize > MAX_BYTES:
            raise too_large(f"{path}, {one.name},", "in its chunks")
    states = {key: numbers(path, one) for key, one in arrays.items() if key not in pictures and is_state(key, one)}
    lengths = {len(one) for one in (*pictures.values(), *states.values()) if len(one) > 1} or {1}
    count = min(lengths)
    if "qpos" in states:  # whose rows are made beforehand, and stay zero if the recorder stops
        count = min(count, len(np.trim_zeros(states["qpos"].any(1), "b")) or count)
    if count < max(lengths):
        text = f"Episode {name} of {path} is whole for {count:,} of its {max(lengths):,} steps."
        omissions.add("steps left out", text)
    times = np.arange(count) / hertz
    for stamps in (states.pop(key)[:count, 0] for key in CLOCKS if key in states):
        if len(stamps) == count and (np.diff(stamps) > 0).all():
            times = (stamps - stamps[0]) * unit_of(period_of(stamps))
    columns = {
        column: Channel(times, values[:count])
        for key, table in with_angles(states).items()
        if len(table) >= count
        for column, values in zip(column_names(key, table.shape[1], arrays.get(key)), table.T, strict=True)
    }
    capture = Capture(name, path, columns)
    pictures = {key: one for key, one in pictures.items() if len(one) >= count}
    depths = [key for key in pictures if "depth" in key.lower()]
    swapped = bool(observed.file.attrs.get("compress"))  # ALOHA hands RGB to OpenCV's encoder, which expects BGR
    for key, camera in camera_names([key for key in pictures if key not in depths], depths).items():
        rows = functools.partial(Rows, path, pictures[key].name, swapped)
        stream = StoredPictures(times, [path], pictures[key].name, key in depths, rows)
        (capture.depth if key in depths else capture.colour)[camera] = stream
    return capture


def is_picture(key: str, array: h5py.Dataset) -> bool:
    if re.search("(?i)seg|mask|normal|point|pcd", key):
        return False
    if array.ndim > 2:
        return array.ndim < 5 and sum(side >= 16 for side in array.shape[1:]) == 2 and array.dtype.kind in "uif"
    encoded = (
        array.dtype == np.uint8 and array.shape[1] >= SHORTEST_JPEG if array.ndim == 2 else array.dtype.kind in "OS"
    )
    return bool(encoded and re.search("(?i)image|rgb|depth|cam", key))


def is_state(key: str, array: h5py.Dataset) -> bool:
    fits = array.dtype.kind in "uif" and array.ndim <= 2 and 0 < math.prod(array.shape[1:]) <= MOST_NUMBERS
    return fits and not NOT_POSITIONS.search(key) and not re.search("qvel|_vel_|_to_|^object", key)


def numbers(path: Path, array: h5py.Dataset) -> np.ndarray:
    require_readings(path, len(array), math.prod(array.shape[1:]))
    return np.asarray(array[()], float).reshape(len(array), -1)


def with_angles(states: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """robomimic stores the sine and cosine of each joint, and not always its angle."""
    stems = [key[:-4] for key in states if key.endswith("_sin") and f"{key[:-4]}_cos" in states]
    angles = {stem: np.arctan2(states[f"{stem}_sin"], states[f"{stem}_cos"]) for stem in stems}
    return angles | {key: one for key, one in states.items() if key[:-4] not in stems}


def column_names(key: str, count: int, array: h5py.Dataset | None) -> list[str]:
    stem = key.replace("/", "_")
    for attribute in ("names", "joint_names") if array is not None else ():
        names = [x.decode() if isinstance(x, bytes) else str(x) for x in np.ravel(array.attrs.get(attribute, ()))]  # type: ignore[union-attr]
        if len(set(names)) == len(names) == count:
            return names
    if count == 3 and (match := re.fullmatch("(?!.*joint)(.+)_(pos|position)", stem)):
        return [f"{match[1]}_{axis}" for axis in "xyz"]
    if count == 4 and stem.endswith("_quat"):  # in robosuite's order
        return [f"{stem[:-5]}_q{axis}" for axis in "xyzw"]
    return [stem] if count == 1 else [f"{stem}_{place}" for place in range(count)]


class Rows:
    """Reads an array's frames. Those that share a compressed chunk are read together, so it is unpacked once."""

    def __init__(self, path: Path, key: str, swapped: bool) -> None:
        self.path, self.array, self.swapped = path, h5py.File(path, locking=False)[key], swapped
        fitting = MAX_BYTES // (math.prod(self.array.shape[1:]) * self.array.dtype.itemsize)
        self.together = max(1, min(self.array.chunks[0], fitting)) if self.array.compression else 1
        self.first, self.block = -1, np.empty(0)

    def __call__(self, number: int) -> np.ndarray:
        if (first := number - number % self.together) != self.first:
            self.block, self.first = self.array[first : first + self.together], first
        row = self.block[number - first]
        if self.array.ndim > 2:
            return np.asarray(row)
        pixels = decompress(bytes(row), self.path)
        return pixels[..., ::-1] if self.swapped and pixels.ndim == 3 else pixels
