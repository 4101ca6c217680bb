"""The labels that are learned from: without those that are spoilt, in step with the frames, and with their unit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.labels import placeholders
from digitus.keypoints.preprocess.delay import Delay, labels_at
from digitus.keypoints.preprocess.screening import absurd, copies, stalled
from digitus.keypoints.preprocess.timeline import once_per_dataset, timeline

NAMED = 5  # examples in a message
PLACEHOLDER = "holding a placeholder such as 0,0,0", "Leave the cells of a missing label empty."
STALLED = "repeating the row before exactly, as when a logger stalls", "See that the log runs as long as the cameras."
ABSURD = "lying far from all others", "Are they in another unit? Correct them, or empty their cells."
COPIED = "of samples that are copies of earlier ones", "List each recording once."


@dataclass(frozen=True)
class Change:
    """Something that training does to the user's labels."""

    text: str
    advice: str = ""
    spoilt: int = 0  # labels that it leaves out for being wrong


@once_per_dataset
def screened(dataset: Dataset) -> tuple[np.ndarray, list[Change]]:
    """Return the labels with NaN for those that are spoilt, and what was left out."""
    order = timeline(dataset).order
    labels, takes, changes = dataset.labels[order], timeline(dataset).takes[order], []
    total = np.isfinite(labels[..., 0]).sum()

    def same_frames(*places: int) -> bool:
        ours, theirs = (dataset.read(order[place], dataset.cameras) for place in places)
        pairs = [pair for one, other in zip(ours, theirs, strict=True) for pair in zip(one[:2], other[:2], strict=True)]
        return all(a is b if a is None or b is None else np.array_equal(a, b, equal_nan=True) for a, b in pairs)

    def leave_out(marks: np.ndarray, why: str, advice: str) -> None:
        places, keypoints = np.nonzero(marks & np.isfinite(labels[..., 0]))
        if len(places):
            labels[places, keypoints] = np.nan
            rows, firsts = np.unique(order[places], return_index=True)
            whole = np.isnan(labels[places[firsts], :, 0]).all(1)
            named = ", ".join(
                dataset.ids[rows[n]] + ("" if whole[n] else f" ({dataset.keypoints[keypoints[firsts[n]]]})")
                for n in range(min(NAMED, len(rows)))
            )
            more = f" and {len(rows) - NAMED:,} more" if len(rows) > NAMED else ""
            text = f"Training leaves out {len(places):,} of {total:,} labels {why}. Samples: {named}{more}."
            changes.append(Change(text, advice, len(places)))

    if total:
        leave_out(placeholders(labels), *PLACEHOLDER)
        leave_out(copies(labels, takes, same_frames)[:, None], *COPIED)
        leave_out(stalled(labels, takes), *STALLED)
        leave_out(absurd(labels), *ABSURD)
    labels = labels[np.argsort(order)]
    return labels, changes


def usable_rows(dataset: Dataset) -> np.ndarray:
    """Return the rows that have a label to learn from, in time order."""
    order = timeline(dataset).order
    return np.asarray(order[np.isfinite(screened(dataset)[0]).any((1, 2))[order]])


def mended_labels(dataset: Dataset, delay: Delay | None) -> np.ndarray:
    labels, moments = screened(dataset)[0], timeline(dataset).moments
    if delay is None:
        return labels.copy()
    return labels_at((moments - delay.frames).round(4), moments.round(4), labels)  # so whole frames land on frames


def label_changes(dataset: Dataset, delay: Delay | None) -> list[Change]:
    """Say how `mended_labels` differs from the data's own."""
    (labels, changes), clock = screened(dataset), timeline(dataset)
    changes = list(changes)
    if clock.restarts:
        text = f"The time steps back in {clock.restarts:,} of the rows, and each is taken to begin a new recording."
        changes.append(Change(text, "Name each recording in a group column."))
    if clock.rounded:
        text = "The times are too coarse for the frame rate, so the frames are taken to be evenly spaced."
        changes.append(Change(text, "Save the times to the millisecond."))
    if delay:
        known, kept = np.isfinite(labels[..., 0]), np.isfinite(mended_labels(dataset, delay)[..., 0])
        text = f"The labels are {delay}, so training shifts {np.sum(known & kept):,} of them to their frames' times"
        if lost := np.sum(known & ~kept):
            text += f", and leaves out {lost:,} at the ends of recordings and beside gaps"
        changes.append(Change(f"{text}.", "Stamp frames and labels by one clock, and pair them by time."))
    return changes


def require_motion(dataset: Dataset) -> None:
    """Refuse labels that a model could match perfectly without looking."""
    labels = screened(dataset)[0]
    if np.isfinite(labels).any((1, 2)).sum() > 1:
        travel = np.fmax.reduce(labels) - np.fmin.reduce(labels)
        if np.nanmax(travel) <= 1e-5 * np.nanmax(np.abs(labels)):
            raise InputError(
                f"{dataset.source}: every sample has the same labels, so there is nothing to learn. If the robot moves "
                "in the pictures, its log was stuck: record it again."
            )


def likely_unit(dataset: Dataset) -> Literal["m", "cm", "mm"]:
    """Return the unit in which the labels span a robot's workspace, of centimetres to a few metres."""
    labels = screened(dataset)[0]
    points = labels[np.isfinite(labels[..., 0])]
    if dataset.robot is not None or not len(points):
        return "m"
    return unit_for(float(np.sqrt(points.var(0).mean())), float(np.linalg.norm(points.mean(0))))


def unit_for(spread: float, distance: float) -> Literal["m", "cm", "mm"]:
    """Guess from the labels' standard deviation along an axis, and the distance of their centre from the origin."""
    if spread < (1 if distance > 8 else 2.5):
        return "m"
    return "cm" if spread < 10 and distance < 60 else "mm"


def frame_times(dataset: Dataset) -> tuple[np.ndarray, float | None]:
    """Return each row's moment, in frames, with the recordings far apart; and a frame's seconds, if they are known."""
    return timeline(dataset).moments, timeline(dataset).period
