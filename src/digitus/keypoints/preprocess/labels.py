"""The labels that are learned from: without those that are absurd, and in step with the frames."""

import numpy as np

from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.delay import REACH, Delay, labels_at

MOST_ABSURD = 0.05  # of the labels


def mended_labels(dataset: Dataset, delay: Delay | None) -> np.ndarray:
    labels = np.where(absurd(dataset.labels)[..., None], np.nan, dataset.labels)
    if delay is None:
        return labels
    moments = frame_times(dataset)[0]
    return labels_at(moments - delay.frames, moments, labels)


def absurd(labels: np.ndarray) -> np.ndarray:
    """Mark the few labels (N, K) that lie several times further out than any other, as in another unit."""
    away = np.linalg.norm(labels - np.nanmedian(labels, (0, 1)), axis=-1)
    known = np.sort(away[away > 0])
    outer = known[int((1 - MOST_ABSURD) * len(known)) - 1 :]
    gaps = np.flatnonzero(outer[1:] > 3 * outer[:-1])
    return away > (outer[gaps[0]] if len(gaps) else np.inf)


def frame_times(dataset: Dataset) -> tuple[np.ndarray, float | None]:
    """Return each row's moment, in frames, with the recordings far apart; and a frame's seconds, if they are known."""
    order = dataset.in_time_order(np.arange(len(dataset)))
    steps = np.diff(order if dataset.times is None else dataset.times[order]).astype(float)
    if dataset.groups is not None:
        groups = np.array(dataset.groups)[order]
        steps[groups[1:] != groups[:-1]] = np.nan
    period = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
    moments = np.empty(len(dataset))
    moments[order] = np.concatenate([[0], np.nan_to_num(steps / period, nan=100 * REACH).cumsum()])
    return moments, None if dataset.times is None or dataset.course else period
