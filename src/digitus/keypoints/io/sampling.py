"""From recordings to samples: one for each frame of the lead camera, with the other streams and the log at its time."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.geometry.interpolation import ROUNDING, nearest, period_of
from digitus.keypoints.io.capture import require_frames
from digitus.keypoints.io.complaints import STRICT, Complaints
from digitus.keypoints.io.dataset import Dataset, Frame, find_name, require_counts
from digitus.keypoints.io.recording import Reader, Recording, Stream

IDLE_READERS = (os.process_cpu_count() or 1) + 1  # of one camera's colour or depth
NEAR = 32  # frames


class Readers:
    """Open readers between two calls, so that reading rows one by one still decodes in order."""

    def __init__(self) -> None:
        self.idle: list[tuple[Stream, int, Reader]] = []  # with the number that each read last; the oldest first
        self.lock = threading.Lock()

    def read(self, stream: Stream, number: int) -> np.ndarray:
        reach = max(NEAR, stream.run_ups()[number])
        with self.lock:
            gaps = {place: number - last for place, (one, last, _) in enumerate(self.idle) if one is stream}
            near = sorted((place for place, gap in gaps.items() if 0 <= gap <= reach), key=gaps.__getitem__)
            # One that is far off may be another thread's, so it is taken only if it would be closed anyway.
            spare = near or ([0] if 0 in gaps and len(self.idle) == IDLE_READERS else [])
            read = self.idle.pop(spare[0])[2] if spare else None
        read = read or stream.reader()
        frame = read(number)
        with self.lock:
            self.idle.append((stream, number, read))
            del self.idle[:-IDLE_READERS]
        return frame


@dataclass(frozen=True)
class Files:
    """Every file that frames come from, after its name in the data."""

    recordings: Sequence[Recording]

    def __iter__(self) -> Iterator[tuple[str, Path]]:
        for recording in self.recordings:
            for camera, stream in (*recording.colour.items(), *recording.depth.items()):
                yield from ((f"{recording.name} {camera} {path.name}", path) for path in stream.files)


@dataclass(frozen=True)
class FrameSource:
    """What a dataset of recordings reads its rows with."""

    recordings: Sequence[Recording]
    owners: np.ndarray  # (N,) each row's recording
    numbers: np.ndarray  # (N, V, 2)
    readers: dict[str, tuple[Readers, Readers]]  # by camera, in the order of `numbers`
    complaints: Complaints

    def __call__(self, row: int, cameras: Sequence[str]) -> list[Frame]:
        frames = []
        for camera in cameras:
            (rgb, rgb_source), (depth, depth_source) = (self.load(row, camera, kind) for kind in (0, 1))
            frames.append(Frame(rgb, depth, rgb_source, depth_source))
        return frames

    def load(self, row: int, camera: str, kind: int) -> tuple[np.ndarray | None, str]:
        if (number := int(self.numbers[row, list(self.readers).index(camera), kind])) < 0:
            return None, ""
        recording = self.recordings[self.owners[row]]
        stream = (recording.colour, recording.depth)[kind][camera]
        return self.complaints.attempt(lambda: self.readers[camera][kind].read(stream, number)), stream.place(number)


def sample(
    source: Path, recordings: Sequence[Recording], complaints: Complaints = STRICT, delays: Mapping[str, float] = {}
) -> Dataset:
    """Return the samples of recordings whose logs have the same robot or keypoints."""
    cameras = list(dict.fromkeys(camera for one in recordings for camera in (*one.colour, *one.depth)))
    keypoints, counts = list(recordings[0].log.keypoints), [len(one.lead[1].times) for one in recordings]
    require_counts(source, len(cameras), len(keypoints))
    require_frames(source, sum(counts))
    moments = [one.lead[1].times - delays.get(one.lead[0], 0) for one in recordings]
    states = [one.log.at(times) for one, times in zip(recordings, moments, strict=True)]
    numbers = np.concatenate([match_frames(one, cameras, delays) for one in recordings])
    owners = np.repeat(np.arange(len(recordings)), counts)

    def joined(arrays: list[np.ndarray | None]) -> np.ndarray | None:
        return None if arrays[0] is None else np.concatenate(arrays)

    return Dataset(
        source,
        [f"{one.name}/{number}" for one, count in zip(recordings, counts, strict=True) for number in range(count)],
        cameras,
        keypoints,
        np.concatenate([state.labels() for state in states]),
        FrameSource(recordings, owners, numbers, {camera: (Readers(), Readers()) for camera in cameras}, complaints),
        numbers >= 0,
        Files(recordings),
        np.concatenate(moments),
        [recordings[owner].name for owner in owners.tolist()],
        recordings=tuple(recordings),
        robot=recordings[0].log.robot,
        angles=joined([state.angles for state in states]),
        orientations=joined([state.orientations for state in states]),
        frame_numbers=numbers,
        delays=dict(delays),
    )


def match_frames(recording: Recording, cameras: Sequence[str], delays: Mapping[str, float]) -> np.ndarray:
    """Return the number (N, V, 2) of each stream's frame that is nearest to each of the lead's, if near enough."""
    leader, lead = recording.lead
    moments, reach = lead.times - delays.get(leader, 0), period_of(lead.times) / 2 + ROUNDING
    numbers = np.full((len(moments), len(cameras), 2), -1)
    for kind, streams in enumerate((recording.colour, recording.depth)):
        for camera, stream in streams.items():
            times = stream.times - delays.get(camera, 0)
            closest = np.arange(len(times)) if np.array_equal(times, moments) else nearest(times, moments)
            numbers[:, cameras.index(camera), kind] = np.where(np.abs(times[closest] - moments) <= reach, closest, -1)
    return numbers


def with_delays(dataset: Dataset, delays: Mapping[str, float]) -> Dataset:
    """Sample a dataset's recordings again, for cameras whose pictures are this many seconds older than the log says.

    The rows and their ids stay. The delays replace any that were corrected before, and the labels are the log's own.
    """
    if not dataset.recordings:
        raise InputError(f"{dataset.source} is not made of recordings, so its cameras have no clocks of their own.")
    delays = {
        dataset.cameras[find_name(name, dataset.cameras, "A delay")]: float(late) for name, late in delays.items()
    }
    complaints = dataset.read.complaints if isinstance(dataset.read, FrameSource) else STRICT
    whole = sample(dataset.source, dataset.recordings, complaints, delays)
    if whole.ids != dataset.ids:
        rows = {name: row for row, name in enumerate(whole.ids)}
        whole = whole.subset(np.array([rows[name] for name in dataset.ids]))
    kept = [whole.keypoints.index(name) for name in dataset.keypoints]
    return replace(
        dataset,
        labels=whole.labels[:, kept],
        read=whole.read,
        recorded=whole.recorded,
        times=whole.times,
        angles=whole.angles,
        orientations=None if whole.orientations is None else whole.orientations[:, kept],
        frame_numbers=whole.frame_numbers,
        delays=delays,
    )
