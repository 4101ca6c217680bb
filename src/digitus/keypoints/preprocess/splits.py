"""Which rows are held out, and which matter most. Both depend on the data alone, never on a run's seed."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.labels import screened, usable_rows

MIN_SAMPLES = 10
BLOCKS = 4
MOST_HELD_OUT = 1 / 4  # of the rows, for whole groups: a small set cannot spare more
UNRELATED, NEAR_COPY = 0.7, 0.05  # distances between poses, as shares of the labels' spread
FEWEST_NOVEL = 5  # held-out poses, for their error to say anything of the next recording


def split(dataset: Dataset, at_random: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the labelled rows to train on and those to hold out, each in time order."""
    rows = usable_rows(dataset)
    if len(rows) < MIN_SAMPLES:
        raise InputError(
            f"{dataset.source} has {len(rows)} labelled samples, and training needs at least {MIN_SAMPLES}. "
            + (
                " ".join(change.text for change in screened(dataset)[1])
                or "Labels are <keypoint>_x, _y and _z columns in a table, and Y beside X in the course's layouts."
            )
        )
    wanted = round(min(0.1 * len(rows), max(256, 0.02 * len(rows))))  # enough to measure with, and no more
    held = whole_groups(np.array(dataset.groups)[rows], wanted) if dataset.groups else None
    if at_random:  # which puts near-copies on both sides, and flatters the score
        held = np.random.default_rng(0).permutation(len(rows)) < wanted
    if held is None:
        held = blocks_of_time(len(rows), wanted)
    return rows[~held], rows[held]


def whole_groups(groups: np.ndarray, wanted: int) -> np.ndarray | None:
    """Mark groups that add up to about `wanted` rows. Return None if none can be spared, or too few rows."""
    names, sizes = np.unique(groups, return_counts=True)
    if len(names) < 2:
        return None
    chosen, total = [], 0
    for group in np.random.default_rng(0).permutation(len(names)).tolist():
        if total < wanted and total + sizes[group] <= 1.5 * wanted:
            chosen.append(group)
            total += int(sizes[group])
    if total < wanted / 2:  # the groups are large: add the smallest, if training can spare it
        smallest = min(set(range(len(names))) - set(chosen), key=lambda group: sizes[group])
        if total + sizes[smallest] <= MOST_HELD_OUT * len(groups):
            chosen.append(smallest)
        elif sizes[smallest] <= MOST_HELD_OUT * len(groups):
            chosen = [smallest]
        elif total < wanted / 4:
            return None
    return np.isin(groups, names[chosen])


def blocks_of_time(count: int, wanted: int) -> np.ndarray:
    blocks = min(BLOCKS, max(1, wanted // 10))
    length = wanted // blocks
    held = np.zeros(count, bool)
    for block in range(blocks):
        start = round((block + 0.5) * count / blocks - length / 2)
        held[start : start + length] = True
    return held


def spread_of_poses(labels: Tensor) -> Tensor:
    return (labels - labels.nanmean(0)).square().nanmean((1, 2)).sqrt().nanmean()


def pose_steps(labels: Tensor, spread: Tensor) -> Tensor:
    """Return how far (N - 1,) each of some labels (N, K, 3) in time order has moved towards an unrelated pose."""
    return (labels.diff(dim=0).square().nanmean((1, 2)).sqrt() / (UNRELATED * spread)).clamp(max=1).nan_to_num(1)


def distinct_poses(labels: Tensor) -> int:
    return 1 + round(float(pose_steps(labels, spread_of_poses(labels)).sum()))


def novel_poses(held_out: Tensor, training: Tensor) -> int:
    """Count the distinct held-out poses that are no near-copies of any that was trained on."""
    mean, spread = training.nanmean(0), spread_of_poses(training)
    ours, theirs = ((labels - mean).nan_to_num().flatten(1) for labels in (held_out, training))
    nearest = torch.stack([torch.cdist(ours, some).amin(1) for some in theirs.split(4096)]).amin(0)
    novel = nearest > NEAR_COPY * spread * ours.shape[1] ** 0.5
    return round(float(novel[0] + (pose_steps(held_out, spread) * novel[1:]).sum()))


def spread_out[Rows: (np.ndarray, Tensor)](rows: Rows, count: int) -> Rows:
    """Return at most `count` of the rows, evenly spaced."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int).tolist()]


def by_novelty(labels: np.ndarray) -> np.ndarray:
    """Order rows (N, K, 3) so that any leading part covers the poses well, and near-duplicates come last.

    The rows are shuffled, and a row's novelty is its distance from the nearest one before it.
    """
    order = np.random.default_rng(0).permutation(len(labels))
    poses = np.ma.masked_invalid(labels[order].reshape(len(labels), -1))
    poses = (poses - poses.mean(0)).filled(0)
    poses = poses @ np.linalg.eigh(poses.T @ poses)[1][:, -6:]  # trees are quick only in few dimensions
    _, firsts = np.unique(poses, axis=0, return_index=True)  # and only without copies, whose novelty is 0
    firsts.sort()
    novelty = np.zeros(len(poses))
    novelty[0] = np.inf
    for start in (2**n for n in range((len(firsts) - 1).bit_length())):  # doubling, so most neighbours are earlier
        some, places = poses[firsts[: 2 * start]], np.arange(start, min(2 * start, len(firsts)))
        distance, neighbour = KDTree(some).query(some[start:], k=min(12, len(some)), eps=1, workers=-1)
        novelty[firsts[places]] = np.where(neighbour < places[:, None], distance, distance[:, -1:]).min(1)
    return order[np.argsort(-novelty, kind="stable")]
