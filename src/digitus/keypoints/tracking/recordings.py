"""`predict --smooth`: the tracker's work on a whole data set, with the later frames to help."""

import logging

import numpy as np

from digitus import progress
from digitus.keypoints.inference.batch import measure_rows, warn_of_faults
from digitus.keypoints.inference.description import describe
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.timeline import timeline
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.runtime.prediction import Measurement, Prediction
from digitus.keypoints.tracking.filter import Track, smooth
from digitus.keypoints.tracking.tracker import Tracked, measured_points
from digitus.keypoints.tracking.watch import Watch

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


def smoothed(run: Run, dataset: Dataset) -> Tracked:
    """Measure every row, again without the cameras that a tracker would have left out, and smooth each take."""
    about, (takes, times) = describe(run), takes_and_times(dataset)
    seen, _, prints = measure_rows(run, dataset, np.arange(len(dataset)))
    barred, found = np.zeros_like(seen.used), np.zeros_like(seen.faults)
    for rows in takes:
        watch = Watch(about)
        for row in rows:
            barred[row] = watch.bar(times[row], prints[row])
            found[row] = watch.judge(seen.row(row), prints[row] >= 0) & ~seen.faults[row]
    if len(again := np.flatnonzero(barred.any(1))):
        for array, part in zip(seen, measure_rows(run, dataset, again, barred)[0], strict=True):
            array[again] = part
    seen = seen._replace(faults=seen.faults | found)
    warn_of_faults(seen, about)
    track = smooth_takes(seen, takes, times, about.spread)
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


def smooth_takes(seen: Measurement, takes: list[np.ndarray], times: np.ndarray, spread: float) -> Track:
    points, tracks = measured_points(seen), []
    for rows in takes:
        tracks.append(smooth(times[rows], points[rows], seen.covariance[rows], spread))
        progress.report("Smoothing", len(tracks) / len(takes))
    places = np.concatenate(takes).argsort()
    return Track(*(np.concatenate(parts)[places] for parts in zip(*tracks, strict=True)))
