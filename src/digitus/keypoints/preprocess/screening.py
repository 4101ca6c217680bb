"""Finding labels that cannot be what the frames show. Arrays are in time order: labels (N, K, 3), and takes (N,)."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

MOST_ABSURD = 0.05  # of a keypoint's labels
COMPANIONS = 4  # other positions near a far one, which show that the robot was there
BEYOND_REACH = 300  # times a keypoint's usual range: millimetres among metres lie further out than this
OTHER_UNIT = 30  # between 1 and the hundredfold of centimetres
STALL, STALLED_TAKE = 4, 20  # repeats
PROBES = 3  # rows of a take whose frames are compared with those that have the same labels
MOST_MISMATCHES = 8  # takes; past this the robot is replaying a script, and its labels tell nothing of copies


def absurd(labels: np.ndarray) -> np.ndarray:
    """Mark the labels (N, K) that are in another unit, or lie alone far from all others of their keypoint."""
    found = in_other_unit(labels)[:, None] & np.isfinite(labels[..., 0])
    usable = np.isfinite(labels[..., 0]) & ~found
    if not usable.any():
        return found
    some = labels[usable][:: 1 + usable.sum() // 20_000]
    body = np.median(np.linalg.norm(some - np.median(some, 0), axis=-1))  # even a still keypoint may go this far
    for keypoint in np.flatnonzero(usable.any(0)):
        rows = np.flatnonzero(usable[:, keypoint])
        found[rows[strays(labels[rows, keypoint], float(body))], keypoint] = True
    return found


def in_other_unit(labels: np.ndarray) -> np.ndarray:
    """Mark the rows in which both the body's size and its distance from the origin are many times off."""
    if labels.shape[1] < 2:
        return np.zeros(len(labels), bool)
    ratios = []
    for vectors in (labels, np.diff(labels, axis=1)):
        lengths = np.sort(np.linalg.norm(vectors, axis=-1), 1)  # NaN last
        typical = lengths[np.arange(len(labels)), (np.isfinite(lengths).sum(1) - 1).clip(0) // 2]
        if not (typical > 0).any():
            return np.zeros(len(labels), bool)
        ratios.append(np.where(typical > 0, typical, np.nan) / np.median(typical[typical > 0]))
    return np.asarray((np.minimum(*ratios) > OTHER_UNIT) | (np.maximum(*ratios) < 1 / OTHER_UNIT))


def strays(points: np.ndarray, least_range: float) -> np.ndarray:
    """Mark the few points (N, 3) that a gap parts from the rest, unless they make a cloud as dense as a real one."""
    away = np.linalg.norm(points - np.median(points, 0), axis=-1)
    known = np.sort(away[away > 0])
    outer = np.maximum(known[max(int((1 - MOST_ABSURD) * len(known)) - 1, 0) :], least_range)
    gaps = np.flatnonzero(outer[1:] > 3 * outer[:-1])
    if not len(gaps):
        return np.zeros(len(points), bool)
    usual_range = outer[gaps[0]]
    far = away > usual_range
    distances = KDTree(np.unique(points[far], axis=0)).query(points[far], [COMPANIONS + 1])[0][:, 0]
    far[far] = (distances > 2 * usual_range) | (away[far] > BEYOND_REACH * usual_range)
    return far


def stalled(labels: np.ndarray, takes: np.ndarray) -> np.ndarray:
    """Mark the labels (N, K) that a logger repeated after it lost the keypoint.

    A robot slows down before it rests, and moves on from where it is. A stalled log stops dead, and then jumps or ends.
    """
    found = np.zeros(labels.shape[:2], bool)
    steps = np.linalg.norm(np.diff(labels, axis=0, prepend=np.nan, append=np.nan), axis=-1)  # into each row
    ends = np.diff(takes, prepend=-1, append=-1) != 0
    steps[ends] = np.nan
    for keypoint, step in enumerate(steps.T):
        if not (step > 0).any():
            continue
        usual = np.median(step[step > 0])
        runs = np.flatnonzero(np.diff(step == 0)).reshape(-1, 2) + 1
        for start, end in runs[runs[:, 1] - runs[:, 0] >= STALL].tolist():
            before = step[max(start - 3, 0) : start]
            if before.min() > usual / 4 and (ends[end] or step[end] > 3 * max(before.max(), usual)):
                found[start:end, keypoint] = True
    moves, sizes = np.bincount(takes, (steps[:-1] > 0).any(1)), np.bincount(takes)
    still = (moves == 0) & (sizes > STALLED_TAKE) & (np.bincount(takes, (steps[:-1] == 0).any(1)) > STALLED_TAKE)
    if moves.sum() > 0.8 * sizes[~still].sum():  # where poses never repeat, a take with only one is no rest
        found |= still[takes, None] & np.isfinite(labels[..., 0])
    return found


def copies(labels: np.ndarray, takes: np.ndarray, same_frames: Callable[[int, int], bool]) -> np.ndarray:
    """Mark the rows (N,) that repeat earlier ones. Equal labels make them suspects, and a few frames settle it."""
    flat = np.ascontiguousarray(np.nan_to_num(labels, nan=np.inf).reshape(len(labels), -1))
    firsts: dict[bytes, int] = {}
    original = np.array([firsts.setdefault(row.tobytes(), place) for place, row in enumerate(flat)])
    begins = np.r_[True, original[1:] != original[:-1]] | (np.diff(takes, prepend=-1) != 0)
    rest_began = np.maximum.accumulate(np.where(begins, np.arange(len(labels)), 0))
    suspects = np.flatnonzero((original < rest_began) & np.isfinite(labels).any((1, 2)))
    found, mismatches = np.zeros(len(labels), bool), 0
    for _, group in itertools.groupby(suspects, takes.__getitem__):
        rows = np.array(list(group))
        poses = np.sort(rows[np.unique(original[rows], return_index=True)[1]])
        if len(poses) >= PROBES and mismatches < MOST_MISMATCHES:
            probes = (some[len(some) // 2] for some in np.array_split(poses, PROBES))
            found[rows] = all(same_frames(row, original[row]) for row in probes)
            mismatches += not found[rows[0]]
    return found
