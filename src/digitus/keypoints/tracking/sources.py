"""`track`: a tracker on cameras, video files or a recording."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from time import monotonic

import cv2
import numpy as np

from digitus.errors import InputError
from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.names import find_name
from digitus.keypoints.tracking.tracker import Model, Tracked, Tracker

type Source = str | int | PathLike[str]


def track(
    model: Model,
    camera: Mapping[str, Source] | Sequence[str] = (),
    replay: str | PathLike[str] | None = None,
    max_sigma_mm: float | None = None,
    threads: int = 1,
) -> Iterator[Tracked]:
    """Yield what a `Tracker` makes of each sample, until the frames end.

    `camera` gives each camera's colour, by name or as `NAME=SOURCE`: a device's number, a video file, or a stream that
    OpenCV opens. `replay` is instead any data that `predict` reads.
    """
    if bool(camera) == (replay is not None):
        raise InputError("Give either --camera NAME=SOURCE for each camera, or --replay DATA.")
    tracker = Tracker(model, max_sigma_mm, threads)
    return filmed(tracker, named(camera, tracker.about)) if replay is None else replayed(tracker, Path(replay))


def named(given: Mapping[str, Source] | Sequence[str], about: Description) -> dict[str, str]:
    texts = [given] if isinstance(given, str) else given
    pairs = given.items() if isinstance(given, Mapping) else [text.partition("=")[::2] for text in texts]
    sources: dict[str, str] = {}
    for key, source in pairs:
        if source == "":
            raise InputError(f"--camera {key} has no source. Write it as in {about.cameras[0]}=0.")
        if (name := about.cameras[find_name(key, about.cameras, "--camera")]) in sources:
            raise InputError(f"--camera names {name!r} twice. Give each camera one source.")
        if (name, "rgb") not in about.shapes:
            raise InputError(f"Camera {name!r} gives only depth, and --camera reads colour. Use digitus.Tracker.")
        sources[name] = str(source)
    return sources


class Capture:
    """One of OpenCV's sources. A file keeps its own time, and a device takes that of the clock."""

    def __init__(self, name: str, source: str, shape: tuple[int, ...]) -> None:
        self.recorded = not source.isdecimal() and Path(source).is_file()
        self.video = cv2.VideoCapture(int(source) if source.isdecimal() else source)
        if not self.video.isOpened():
            raise InputError(f"{source!r} cannot be opened as camera {name!r}. Give a device's number or a video.")
        self.video.set(cv2.CAP_PROP_FRAME_HEIGHT, shape[0])
        self.video.set(cv2.CAP_PROP_FRAME_WIDTH, shape[1])
        self.video.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # a queue of frames is a delay
        self.time: float | None = None  # of the frame that is held

    def grab(self) -> bool:
        if self.time is None and self.video.grab():
            self.time = self.video.get(cv2.CAP_PROP_POS_MSEC) / 1000 if self.recorded else monotonic()
        return self.time is not None

    def take(self) -> np.ndarray | None:
        self.time, (decoded, bgr) = None, self.video.retrieve()
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB) if decoded else None


def filmed(tracker: Tracker, sources: dict[str, str]) -> Iterator[Tracked]:
    with ExitStack() as stack:
        captures = {}
        for name, source in sources.items():
            captures[name] = Capture(name, source, tracker.about.shapes[name, "rgb"])
            stack.callback(captures[name].video.release)
        if len({capture.recorded for capture in captures.values()}) > 1:
            raise InputError("--camera mixes video files and live cameras, which have no common clock. Give one kind.")
        together = np.inf  # frames this far apart belong to one sample
        if all(capture.recorded for capture in captures.values()):
            together = 0.5 / max(1, *(capture.video.get(cv2.CAP_PROP_FPS) for capture in captures.values()))
        # Every source is grabbed before any is decoded, so that their moments are close.
        while times := {name: capture.time or 0.0 for name, capture in captures.items() if capture.grab()}:
            now = min(times.values())
            rgb = {name: captures[name].take() for name, time in times.items() if time - now < together}
            yield tracker.update(rgb, {}, now)


def replayed(tracker: Tracker, data: Path) -> Iterator[Tracked]:
    try:
        from digitus.keypoints.io.layouts import open_dataset
        from digitus.keypoints.tracking.recordings import followed, takes_and_times
    except ModuleNotFoundError as error:
        raise InputError(f"--replay needs {error.name}. Install all of digitus, or give --camera.") from error
    dataset = open_dataset(data, "test", kept=tracker.about.robot)
    for row, tracked, _ in followed(tracker, dataset, *takes_and_times(dataset)):
        yield replace(tracker.announced(tracked), id=dataset.ids[row])
