"""A folder for each recording: videos or timestamped frames, and one CSV log."""

import functools
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.geometry.interpolation import period_of
from digitus.keypoints.io.capture import SECONDS, Capture, Channel, Omissions, by_numbers, require_frames, unit_of
from digitus.keypoints.io.frames import colour_reader, read_depth
from digitus.keypoints.io.pictures import PictureFiles
from digitus.keypoints.io.recording import Stream
from digitus.keypoints.io.signatures import VIDEOS, entries, is_frame_folder, is_recording_folder
from digitus.keypoints.io.table import repeated
from digitus.keypoints.io.video import Clip, Video
from digitus.tables import Table, read_rows

FRAMES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm", ".npy"}
CLOCKS = ("time", "timestamp")

log = logging.getLogger(__name__)


def read_folders(source: Path, omissions: Omissions) -> Iterator[Capture]:
    inner = [folder for folder in entries(source) if is_recording_folder(folder)]
    for folder in sorted(inner, key=by_numbers) or [source]:
        yield read_folder(folder, omissions)


def read_folder(folder: Path, omissions: Omissions) -> Capture:
    capture, counted = Capture(folder.resolve().name if folder.name in ("", "..") else folder.name, folder), []
    for path in entries(folder):
        if not (is_frame_folder(path) or path.suffix.lower() in VIDEOS):
            continue
        name = path.name if path.is_dir() else path.stem
        camera, is_depth = re.sub("(?i)_(rgb|depth)$", "", name), name.lower().endswith("_depth")
        stream = list_frames(path, is_depth, omissions) if path.is_dir() else open_clip(path, is_depth, omissions)
        if stream is None:
            continue
        streams = capture.depth if (stream.video.is_depth if isinstance(stream, Clip) else is_depth) else capture.colour
        if streams.setdefault(camera, stream) is not stream:
            raise InputError(f"{path} and {streams[camera].files[0]} are both camera {camera!r}. Rename or remove one.")
        if path.is_dir() and stream.times[0] in (0, 1) and (np.diff(stream.times) == 1).all():
            counted.append(stream)
    streams_times = [stream.times for stream in (*capture.colour.values(), *capture.depth.values())]
    table = find_log(folder, omissions) if streams_times else None
    if table is not None and not len(table):
        omissions.add("recordings without labels", f"{table.path} has a header and no rows.")
    if table:
        times, columns = read_log(table)
        for stream in counted:  # frames that are numbered, and not stamped, go with the log's rows
            if len(stream.times) == len(times) and (np.diff(times) > 0).all():
                stream.times[:] = times * unit_of(period_of(times))
            elif np.nanmax(times, initial=0) < len(stream.times) / 2:
                raise InputError(
                    f"{stream.files[0].parent} has {len(stream.times)} numbered frames, and {table.path} has "
                    f"{len(times)} rows. End each frame's name with its time, or log one row for each frame."
                )
        times = in_seconds(times, max(streams_times, key=len), table.path)
        capture.source, capture.channels = table.path, LazyColumns(table, times, columns)
    return capture


def open_clip(path: Path, is_depth: bool, omissions: Omissions) -> Stream | None:
    try:
        video = Video(path)
    except InputError as error:
        omissions.add("videos left out", str(error))
        return None
    if is_depth and not video.is_depth:
        omissions.add("videos left out", f"{path} has 8 bits or colours, so it holds a picture of depth, not depth.")
        return None
    if len(video.times) < video.promised:
        omissions.add("videos cut short", f"{path} has {len(video.times):,} whole frames of {video.promised:,}.")
    return Clip(video, np.arange(len(video.times)), video.times)


def list_frames(folder: Path, is_depth: bool, omissions: Omissions) -> Stream | None:
    """Return a folder's frames. The last number in a frame's name is its time."""
    frames: dict[float, Path] = {}
    for path in entries(folder):
        if path.suffix.lower() in FRAMES:
            if not (numbers := re.findall(r"\d+(?:\.\d+)?", path.stem)):
                raise InputError(f"{path} has no time in its name. Rename or remove it.")
            if (first := frames.setdefault(float(numbers[-1]), path)) != path:
                raise InputError(f"{first} and {path.name} have the same time. End each name with its timestamp.")
    require_frames(folder, len(frames))
    if len(frames) < 2:
        omissions.add("cameras left out", f"{folder} holds {len(frames)} frames.")
        return None
    times, files = np.array(sorted(frames)), [frames[time] for time in sorted(frames)]
    load = read_depth if is_depth else colour_reader(len(files), files.__getitem__)
    return PictureFiles(times * unit_of(period_of(times)), files, load)


def find_log(folder: Path, omissions: Omissions) -> Table | None:
    """Return the one table that has a column of times."""
    tables, errors = [], []
    for path in entries(folder):
        if path.suffix.lower() in (".csv", ".tsv"):
            try:
                tables.append(read_rows(path, has_clock, "a header with a column called time"))
            except InputError as error:
                errors.append(error)
    if len(tables) > 1:
        tables = [table for table in tables if table.path.stem.lower() in ("log", "joints")] or tables
    if len(tables) > 1:
        raise InputError(f"{folder} has several logs: {', '.join(one.path.name for one in tables)}. Name one log.csv.")
    if not tables and errors:
        raise errors[0]
    if not tables:
        omissions.add("recordings without labels", f"{folder} has no CSV log.")
    return tables[0] if tables else None


def has_clock(row: list[str]) -> bool:
    return any(cell.lower() in CLOCKS for cell in row)


def read_log(table: Table) -> tuple[np.ndarray, dict[str, int]]:
    """Return the times, and the other columns by name."""
    names = [cell.lower() for cell in table.header]
    clock = next(name for name in CLOCKS if name in names)
    if names.count(clock) > 1:
        raise repeated(table, clock)
    columns = {cell: place for place, cell in enumerate(table.header) if cell and names[place] != clock}
    return table.numbers([names.index(clock)])[:, 0], columns


class LazyColumns(Mapping[str, Channel]):
    """A log's columns, parsed when they are wanted: one that is not may hold text."""

    def __init__(self, table: Table, times: np.ndarray, columns: dict[str, int]) -> None:
        self.table, self.times, self.columns = table, times, columns

    def __getitem__(self, name: str) -> Channel:
        if sum(cell.lower() == name.lower() for cell in self.table.header) > 1:
            raise repeated(self.table, name)
        place = self.columns[name]
        return Channel(self.times, self.table.numbers([place])[:, 0] if self.whole is None else self.whole[:, place])

    @functools.cached_property
    def whole(self) -> np.ndarray | None:
        """All the columns in one pass, unless one is not numbers."""
        with suppress(InputError):
            return self.table.numbers(range(len(self.table.header)))
        return None

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def in_seconds(times: np.ndarray, frames: np.ndarray, path: Path) -> np.ndarray:
    """Return a log's times in seconds. Another unit is taken only if it alone puts the log beside the frames."""
    if not np.isfinite(times).any():
        return times

    def overlap(unit: float) -> float:
        (first, last), ends = unit * np.array([np.nanmin(times), np.nanmax(times)]), frames[[0, -1]]
        return float((min(last, ends[1]) - max(first, ends[0])) / max(max(last, ends[1]) - min(first, ends[0]), 1e-9))

    name = max(SECONDS, key=lambda name: overlap(SECONDS[name]))
    if overlap(1) > 0.01 or overlap(SECONDS[name]) < 0.05:
        return times
    log.debug(f"The times of {path} are in {name}.")
    return times * SECONDS[name]
