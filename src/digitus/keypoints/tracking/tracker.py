"""`Tracker`: a model with a memory, for a robot's control loop. `docs/robot.md` explains it."""

import logging
import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.faults import Fault, explain
from digitus.keypoints.runtime.frames import Sample, fingerprint, leading_frames, samples_of
from digitus.keypoints.runtime.prediction import Measurement, Measurer, Prediction
from digitus.keypoints.runtime.session import open_session
from digitus.keypoints.tracking.filter import Filter, Track
from digitus.keypoints.tracking.lock import Lock
from digitus.keypoints.tracking.watch import Watch

if TYPE_CHECKING:
    from digitus.keypoints.runs.folder import Run

type Model = str | PathLike[str] | Run  # an alias is evaluated late, so reading a signature needs no torch

LONGEST_UNCONFIRMED = 0.25  # seconds

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tracked(Prediction):
    """A prediction that rests on the neighbouring frames too. A point that has long been unseen is NaN."""

    velocity: np.ndarray  # (K, 3), in the labels' unit a second
    time: float | np.ndarray  # in seconds
    id: str | None = None  # of the sample, where a recording is replayed

    @staticmethod
    def along(track: Track, seen: Measurement, about: Description, time: Any, unconfirmed: np.ndarray) -> Tracked:
        """`unconfirmed` (K,) is the time to the nearest frame that was ok by itself: many doubtful ones make none.

        A network's gross errors last, so earlier frames never make a point surer than an ok frame makes it.
        """
        own, least = track.covariance.diagonal(0, -2, -1), seen.sigma.clip(max=about.max_sigma[:, None])
        sigma = np.maximum(np.sqrt(own), np.where(seen.used.any(-1)[..., None, None], least, 0))
        ok = about.is_ok(sigma) & (unconfirmed <= LONGEST_UNCONFIRMED)
        covariance = track.covariance + (sigma**2 - own)[..., None] * np.eye(3)
        return Tracked(track.points, sigma, seen.used, seen.faults, ok, covariance, about, track.velocity, time)

    @property
    def messages(self) -> list[str]:
        """What is wrong with the cameras, and what to do about it."""
        faults, used = np.atleast_2d(self.faults, self.used)
        return [message for message, _ in explain(faults, used, self.about.cameras)]

    def to_json(self) -> dict[str, Any]:
        """Return one sample as plain data by name, with None for the points that are not ok."""

        def each(values: np.ndarray, kept: np.ndarray) -> dict[str, Any]:
            parts = zip(self.about.keypoints, values.tolist(), kept, strict=True)
            return {name: value if keep else None for name, value, keep in parts}

        cameras, joints = self.about.cameras, {name: float(angle) for name, angle in self.joints.items()}
        faults = {name: [flag.name for flag in Fault(int(one))] for name, one in zip(cameras, self.faults, strict=True)}
        return (
            ({} if self.id is None else {"id": self.id})
            | {
                "time": self.time,
                "points": each(self.points, self.ok),
                "velocity": each(self.velocity, self.ok),
                "sigma": each(self.sigma.max(1), np.isfinite(self.sigma).all(1)),
                "ok": dict(zip(self.about.keypoints, self.ok.tolist(), strict=True)),
                "used": [name for name, used in zip(cameras, self.used, strict=True) if used],
                "faults": {name: flags for name, flags in faults.items() if flags},
            }
            | ({"joints": {name: angle if self.ok.any() else None for name, angle in joints.items()}} if joints else {})
        )


class Tracker:
    """Follows the keypoints through one stream of frames. Use one for each stream, and from one thread."""

    def __init__(self, model: Model, max_sigma_mm: float | None = None, threads: int = 1) -> None:
        """`model` is an ONNX file or a run folder. `max_sigma_mm` replaces the run's own limit for `ok`."""
        self.model = open_model(model, threads)
        self.about = self.model.about.limited_to(max_sigma_mm)
        self.cameras, self.keypoints = self.about.cameras, self.about.keypoints
        self.told: set[str] = set()
        self.reset()

    def reset(self) -> None:
        """Forget the frames so far, as between two recordings."""
        self.filter = Filter(len(self.keypoints), self.about.spread, self.model.about.max_sigma)
        self.watch, self.lock = Watch(self.about), Lock(self.about)
        self.time, self.confirmed = -math.inf, np.full(len(self.keypoints), -np.inf)

    def update(self, rgb: Any = None, depth: Any = None, time: float | None = None) -> Tracked:
        """Take one sample's frames, as `Model.predict` does, and when they were taken, in seconds. By default, now.

        A clock that steps back, or a pause of over a second, starts a new recording.
        """
        (sample, *_), batched = samples_of(rgb, depth, self.about)
        if batched:
            raise InputError("The frames have a batch axis. Give a tracker one sample at a time.")
        if not math.isfinite(time := monotonic() if time is None else float(time)):
            raise InputError(f"The time is {time}. Give the seconds at which the frames were taken.")
        return self.announced(self.follow(sample, time)[0])

    def follow(self, sample: Sample, time: float) -> tuple[Tracked, Measurement]:
        """Take in frames that have been checked. Also return what the model made of them."""
        if time < self.time:
            self.reset()
        self.filter.predict(time - self.time)
        self.time = time
        prints = np.array([fingerprint(frame) for frame in leading_frames(sample, self.about)])
        expected = self.filter.expected()
        seen = self.look(sample, self.watch.bar(time, prints), self.lock.aim(time, expected, self.confirmed))
        self.lock.note(time, expected, seen)
        seen = seen._replace(faults=self.watch.judge(seen, prints >= 0))
        track = self.filter.take(measured_points(seen), seen.covariance)
        self.confirmed[Prediction.of(seen, self.about).ok] = time
        return Tracked.along(track, seen, self.about, time, time - self.confirmed), seen

    def look(self, sample: Sample, barred: np.ndarray, aim: np.ndarray) -> Measurement:
        """Measure at the aim, and again with a search for any keypoint that has slipped from it."""
        seen = self.model.measure([sample], barred, aim).row(0)
        if not self.model.aimable or not (lost := self.lock.slipped(aim, seen)).any():
            return seen
        return self.look(sample, barred, np.where(lost[:, None], np.nan, aim))

    def announced(self, tracked: Tracked) -> Tracked:
        for message in tracked.messages:
            if message not in self.told:
                self.told.add(message)
                log.warning(message)
        return tracked


def measured_points(seen: Measurement) -> np.ndarray:
    return np.where(seen.used.any(-1)[..., None, None], seen.points, np.nan)


def open_model(model: Model, threads: int) -> Measurer:
    if threads < 1:
        raise InputError(f"The tracker cannot run on {threads} threads. Give 1 or more.")
    if isinstance(model, str | PathLike) and not Path(model).is_dir():
        return open_session(Path(model), threads)
    try:
        from digitus.keypoints.inference.predictor import measurer_of
        from digitus.keypoints.runs.folder import open_run
    except ModuleNotFoundError as error:
        raise InputError(
            f"A run folder needs {error.name}, which is not installed. Give the file that digitus export makes of it."
        ) from error
    return measurer_of(open_run(Path(model)) if isinstance(model, str | PathLike) else model, threads)
