"""LeRobot data sets, v2.x and v3.0."""

import functools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from digitus.errors import InputError, reading
from digitus.keypoints.geometry.interpolation import nearest
from digitus.keypoints.io.capture import (
    NOT_POSITIONS,
    Capture,
    Channel,
    Omissions,
    camera_names,
    require_frames,
    require_readings,
)
from digitus.keypoints.io.pictures import StoredPictures, decompress
from digitus.keypoints.io.recording import Stream
from digitus.keypoints.io.video import Clip, Video

MAX_META_BYTES = 1 << 28
STATE = "observation.state"
BATCH = 8  # pictures that are read from a table at a time
DEPTH_CODES = 4096

type Feature = dict[str, Any]


@dataclass(frozen=True)
class Episode:
    index: int
    file: Path
    rows: np.ndarray  # in the file
    times: np.ndarray
    channels: dict[str, Channel]


def read_lerobot(root: Path, omissions: Omissions) -> Iterator[Capture]:
    dataset = LeRobotSet(root, omissions)
    seen = set()
    for file in sorted(root.glob("data/**/[!.]*.parquet")):
        try:
            episodes = dataset.episodes_in(file)
        except InputError as error:
            omissions.add("episodes left out", str(error))
            continue
        for episode in episodes:
            if episode.index in seen or (dataset.is_v3 and dataset.videos and episode.index not in dataset.listed):
                why = "a second time" if episode.index in seen else "which meta/episodes does not place in a video"
                omissions.add("episodes left out", f"{file} has episode {episode.index}, {why}.")
            else:
                seen.add(episode.index)
                yield dataset.capture(episode)
    if missing := sorted(dataset.listed.keys() - seen):
        some = ", ".join(map(str, missing[:10])) + (", …" if len(missing) > 10 else "")
        omissions.add("episodes left out", f"{root} lists {len(missing):,} that have no log under data/: {some}.")


class LeRobotSet:
    def __init__(self, root: Path, omissions: Omissions) -> None:
        self.root, self.omissions, path = root, omissions, root / "meta" / "info.json"
        with reading(path, "a LeRobot set's description"):
            self.info = json.loads(read_meta(path))
            version = str(self.info.get("codebase_version", ""))
            if not re.match(r"v?[23]\.", version) or self.info.get("storage_format") not in (None, "lerobot"):
                raise InputError(
                    f"{root} is in LeRobot's format {version!r}. Convert it to v2.1 or v3.0, with parquet."
                )
            self.is_v3, self.fps = version.lstrip("v").startswith("3"), float(self.info["fps"])
            if not 0 < self.fps < math.inf:
                raise ValueError(f"its fps is {self.fps}")
            self.features: dict[str, Feature] = dict(self.info["features"])
            pictures = [key for key, feature in self.features.items() if is_picture(key, feature)]
            self.depths = [key for key in pictures if is_depth(key, self.features[key])]
            self.cameras = camera_names([key for key in pictures if key not in self.depths], self.depths)
            self.videos = [key for key in pictures if self.features[key]["dtype"] == "video"]
            self.tables = {key: depth_table(self.features[key]) for key in self.depths if key in self.videos}
            self.states = {key: names_of(feature) for key, feature in self.features.items() if is_state(key, feature)}
        self.listed = self.list_episodes()
        self.opened: dict[Path, Video | None] = {}

    def list_episodes(self) -> dict[int, dict[str, Any]]:
        listed: list[dict[str, Any]] = []
        for path in sorted(self.root.glob("meta/episodes/**/[!.]*.parquet" if self.is_v3 else "meta/episodes.jsonl")):
            try:
                with reading(path, "a list of episodes"):
                    if self.is_v3:
                        file = pq.ParquetFile(path)
                        require_frames(path, file.metadata.num_rows)
                        wanted = [name for name in file.schema_arrow.names if name.startswith(("episode_", "videos/"))]
                        listed += file.read(wanted, use_threads=False).to_pylist()
                    else:
                        listed += map(json.loads, filter(bytes.strip, read_meta(path).splitlines()))
            except InputError as error:
                self.omissions.add("episodes left out" if self.is_v3 else "metadata", str(error))
        with reading(self.root / "meta", "a list of episodes"):
            return {int(episode["episode_index"]): episode for episode in listed}

    def episodes_in(self, path: Path) -> list[Episode]:
        with reading(path, "a parquet table"):
            file = pq.ParquetFile(path)
            stored, count = file.schema_arrow.names, file.metadata.num_rows
            require_frames(path, count)
            states = [key for key in self.states if key in stored]
            require_readings(path, count, sum(math.prod(self.features[key]["shape"]) for key in states))
            table = file.read([*states, "episode_index", "timestamp"], use_threads=False)
            indices, times = (numbers_of(table[key])[:, 0] for key in ("episode_index", "timestamp"))
            columns: dict[str, np.ndarray] = {}
            for key in sorted(states, key=lambda key: key != STATE):
                values = numbers_of(table[key])
                columns |= zip(channel_names(key, self.states[key], values.shape[1], columns), values.T, strict=True)
            episodes, order = [], np.argsort(indices, stable=True)
            for rows in np.split(order, np.flatnonzero(np.diff(indices[order])) + 1) if count else ():
                clock = times[rows] if (np.diff(times[rows]) > 0).all() else np.arange(len(rows)) / self.fps
                channels = {name: Channel(clock, values[rows]) for name, values in columns.items()}
                episodes.append(Episode(int(indices[rows[0]]), path, rows, clock, channels))
            return episodes

    def capture(self, episode: Episode) -> Capture:
        capture = Capture(str(episode.index), episode.file, episode.channels)
        for key, camera in self.cameras.items():
            if stream := self.clip(episode, key) if key in self.videos else self.column(episode, key):
                (capture.depth if key in self.depths else capture.colour)[camera] = stream
        return capture

    def column(self, episode: Episode, key: str) -> Stream:
        cells = functools.partial(Cells, episode.file, key, episode.rows, self.features[key].get("shape", []))
        return StoredPictures(
            episode.times, [episode.file], f"{key} in episode {episode.index}", key in self.depths, cells
        )

    def clip(self, episode: Episode, key: str) -> Stream | None:
        """Return an episode's frames in a video, which in v3.0 holds other episodes too."""
        with reading(self.root / "meta", "a LeRobot set's description"):
            listing = self.listed.get(episode.index, {})
            fields = {
                name.rpartition("/")[2]: value for name, value in listing.items() if name.startswith(f"videos/{key}/")
            }
            chunk = episode.index // int(self.info.get("chunks_size", 1000))
            fields |= {"video_key": key, "episode_index": episode.index, "episode_chunk": chunk}
            path = self.root / re.sub(
                r"\{(\w+)(?::(0?\d?d))?\}", lambda part: format(fields[part[1]], part[2] or ""), self.info["video_path"]
            )
            start, end = float(fields.get("from_timestamp", 0)), float(fields.get("to_timestamp", math.inf))
        if (video := self.open_video(path, key)) is None:
            return None
        half = 0.5 / self.fps
        numbers = np.arange(*np.searchsorted(video.times, [start - half, end - half]))
        if len(numbers) != len(episode.times):
            text = f"{path} has {len(numbers):,} frames of episode {episode.index} for {len(episode.times):,} rows."
            self.omissions.add("videos that differ from their logs", f"{text} What is over is left out.")
        if len(numbers) > len(episode.times):  # rows may have been removed, and then their times tell which
            closest = nearest(video.times[numbers], start + episode.times)
            by_time = (np.abs(video.times[numbers[closest]] - start - episode.times) < half / 2).all()
            numbers = numbers[closest] if by_time else numbers[: len(episode.times)]
        return Clip(video, numbers, episode.times[: len(numbers)], self.tables.get(key)) if len(numbers) else None

    def open_video(self, path: Path, key: str) -> Video | None:
        if path not in self.opened:
            self.opened[path] = None
            try:
                video = Video(path)
                if key in self.depths and not video.is_depth:
                    raise InputError(f"{path} has 8 bits or colours, so it holds a picture of depth, not depth.")
                self.opened[path] = video
            except InputError as error:
                self.omissions.add("videos left out", str(error))
        return self.opened[path]


class Cells:
    """Reads a column of pictures in order, a few at a time: one group of rows may hold gigabytes."""

    def __init__(self, path: Path, key: str, rows: np.ndarray, shape: list[int]) -> None:
        self.path, self.key, self.rows, self.shape = path, key, rows, shape
        self.file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        sizes = [self.file.metadata.row_group(group).num_rows for group in range(self.file.num_row_groups)]
        self.starts, self.group, self.first, self.cells = np.cumsum([0, *sizes]), -1, 0, pa.array([])

    def __call__(self, number: int) -> np.ndarray:
        row = int(self.rows[number])
        group = int(np.searchsorted(self.starts, row, "right")) - 1
        if group != self.group or row < self.first:
            self.batches = self.file.iter_batches(BATCH, [group], [self.key], use_threads=False)
            self.group, self.first, self.cells = group, int(self.starts[group]), pa.array([])
        while row >= self.first + len(self.cells):
            self.first, self.cells = self.first + len(self.cells), next(self.batches).column(0)
        cell = self.cells.slice(row - self.first, 1)
        if pa.types.is_struct(cell.type):
            return decompress(cell[0]["bytes"].as_py(), self.path)
        return np.asarray(flattened(cell).to_numpy(zero_copy_only=False).reshape(self.shape))


def read_meta(path: Path) -> bytes:
    if path.stat().st_size > MAX_META_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_META_BYTES >> 20} MB. Split the set.")
    return path.read_bytes()


def details_of(feature: Feature) -> dict[str, Any]:
    details = (feature.get("video_info") or {}) | (feature.get("info") or {})
    return {name.removeprefix("video."): value for name, value in details.items()}


def is_picture(key: str, feature: Feature) -> bool:
    wide = sum(side >= 16 for side in feature.get("shape") or ()) == 2
    return feature["dtype"] in ("video", "image") or (wide and "depth" in key.lower())


def is_depth(key: str, feature: Feature) -> bool:
    return bool(details_of(feature).get("is_depth_map")) or "depth" in key.lower()


def is_state(key: str, feature: Feature) -> bool:
    numbers = str(feature["dtype"]).startswith(("float", "int", "uint")) and math.prod(feature["shape"]) <= 512
    return (
        numbers
        and key.startswith(("observation", "state"))
        and not NOT_POSITIONS.search(key)
        and not is_picture(key, feature)
    )


def depth_table(feature: Feature) -> np.ndarray | None:
    """Return the millimetres for each of a depth video's codes. The first and the last stand for no reading."""
    details = details_of(feature)
    if "depth_max" not in details:
        return None
    shift = float(details.get("shift", 0))
    ends = float(details["depth_min"]) + shift, float(details["depth_max"]) + shift
    metres = (np.geomspace if details.get("use_log") else np.linspace)(*ends, DEPTH_CODES) - shift
    metres[[0, -1]] = 0
    return np.asarray(1000 * metres, np.float32)


def names_of(feature: Feature) -> list[str]:
    """Flatten a feature's names, which may be nested in lists or under a key such as `motors`."""

    def flat(names: object) -> list[str]:
        if isinstance(names, dict):
            numbered = all(isinstance(place, int) for place in names.values())
            return sorted(names, key=names.__getitem__) if numbered else flat(list(names.values()))
        if isinstance(names, list):
            return [name for inner in names for name in flat(inner)]
        return [] if names is None else [str(names)]

    return flat(feature.get("names"))


def channel_names(key: str, names: list[str], count: int, taken: dict[str, np.ndarray]) -> list[str]:
    """Name a feature's columns. Those with no names are numbered, and those of an axis get the feature's name."""
    stem = re.sub(r"^observations?\.(state\.)?", "", key)
    if len(names) != count or len(set(names)) < count:
        return [stem] if count == 1 else [f"{stem}_{place}" for place in range(count)]
    if any(name in taken for name in names) or (key != STATE and "x" in names):
        return [f"{stem}.{name}" for name in names]
    return names


def flattened(column: pa.Array) -> pa.Array:
    while isinstance(column, pa.ExtensionArray) or hasattr(column.type, "value_type"):
        column = column.storage if isinstance(column, pa.ExtensionArray) else column.flatten()
    return column


def numbers_of(column: pa.ChunkedArray) -> np.ndarray:
    """Return a column of numbers, or of lists of them, as (rows, count). A null is NaN."""
    cells = inner = column.combine_chunks()
    while not inner.null_count and not inner.offset and hasattr(inner, "values"):
        inner = inner.values
    if not inner.null_count and pa.types.is_primitive(inner.type):  # `to_numpy` takes a second to import pandas
        return np.from_dlpack(inner).reshape(len(cells), -1).astype(float)
    known = cells.is_valid().to_numpy(zero_copy_only=False) if cells.null_count else np.ones(len(cells), bool)
    values = flattened(cells.drop_null() if cells.null_count else cells).to_numpy(zero_copy_only=False)
    result = np.full((len(cells), len(values) // max(known.sum(), 1) or 1), np.nan)
    result[known] = values.reshape(known.sum(), result.shape[1])
    return result
