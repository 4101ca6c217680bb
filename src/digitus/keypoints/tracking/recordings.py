"""`predict --smooth`: the tracker's work on a whole data set, with the later frames to help."""

import logging
from collections.abc import Iterator

import numpy as np
import torch

from digitus import progress
from digitus.keypoints.inference.batch import require_known_cameras, warn_of_faults
from digitus.keypoints.io.dataset import Dataset, match_names
from digitus.keypoints.preprocess.timeline import timeline
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.frames import samples_of
from digitus.keypoints.runtime.prediction import Measurement, Prediction
from digitus.keypoints.tracking.filter import Track, smooth
from digitus.keypoints.tracking.tracker import Tracked, Tracker, measured_points

USUAL_PERIOD = 1 / 30  # between rows that have no times

log = logging.getLogger(__name__)


def takes_and_times(dataset: Dataset) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the rows of each stretch that was recorded without a break, in order, and each row's time in its own."""
    line = timeline(dataset)
    if line.period is None:
        log.warning(f"{dataset.source} has no times, so its rows are taken to be {1 / USUAL_PERIOD:g} a second.")
    takes, times = np.split(line.order, np.flatnonzero(np.diff(line.takes[line.order])) + 1), line.moments.copy()
    for rows in takes:
        times[rows] = (times[rows] - times[rows[0]]) * (line.period or USUAL_PERIOD)
    return takes, times


def followed(
    tracker: Tracker, dataset: Dataset, takes: list[np.ndarray], times: np.ndarray
) -> Iterator[tuple[int, Tracked, Measurement]]:
    """Yield each row, take by take, with what a tracker and its model make of it."""
    places = match_names(tracker.cameras, dataset.cameras, "camera", dataset.source)
    for rows in takes:
        tracker.reset()
        for row in rows.tolist():
            frames = dict(zip(tracker.cameras, dataset.read(row, [dataset.cameras[at] for at in places]), strict=True))
            rgb, depth = ({name: frame[kind] for name, frame in frames.items()} for kind in (0, 1))
            yield row, *tracker.follow(samples_of(rgb, depth, tracker.about)[0][0], float(times[row]))


def smoothed(run: Run, dataset: Dataset) -> Tracked:
    """Measure every row as a tracker does, and smooth each take."""
    require_known_cameras(run, dataset)
    tracker, (takes, times) = Tracker(run, threads=torch.get_num_threads()), takes_and_times(dataset)
    by_row = {}
    for row, _, seen in followed(tracker, dataset, takes, times):
        by_row[row] = seen
        progress.report("Predicting", len(by_row) / len(dataset))
    return both_ways(Measurement.stack(by_row[row] for row in range(len(dataset))), takes, times, tracker.about)


def both_ways(seen: Measurement, takes: list[np.ndarray], times: np.ndarray, about: Description) -> Tracked:
    warn_of_faults(seen, about)
    track = smooth_takes(seen, takes, times, about)
    lost = np.isnan(track.points[..., :1])  # these keep the single frame's guess, as the course's submission needs
    points, covariance = (
        np.where(lost, seen.points, track.points),
        np.where(lost[..., None], seen.covariance, track.covariance),
    )
    track = Track(points.astype(np.float32), track.velocity, covariance)
    return Tracked.along(track, seen, about, times, unconfirmed(Prediction.of(seen, about).ok, takes, times))


def unconfirmed(ok: np.ndarray, takes: list[np.ndarray], times: np.ndarray) -> np.ndarray:
    """Return the seconds (N, K) to the nearest sample of the same take in which each point is `ok`."""
    seconds = np.empty(ok.shape)
    for rows in takes:
        now = times[rows, None]
        before = np.maximum.accumulate(np.where(ok[rows], now, -np.inf))
        after = np.minimum.accumulate(np.where(ok[rows], now, np.inf)[::-1])[::-1]
        seconds[rows] = np.minimum(now - before, after - now)
    return seconds


def smooth_takes(seen: Measurement, takes: list[np.ndarray], times: np.ndarray, about: Description) -> Track:
    points, tracks = measured_points(seen), []
    for rows in takes:
        tracks.append(smooth(times[rows], points[rows], seen.covariance[rows], about.spread, about.max_sigma))
        progress.report("Smoothing", len(tracks) / len(takes))
    places = np.concatenate(takes).argsort()
    return Track(*(np.concatenate(parts)[places] for parts in zip(*tracks, strict=True)))
