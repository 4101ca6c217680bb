"""The benchmark sets: where they are, and their test parts."""

from pathlib import Path

import numpy as np

from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.io.predictions import read_labels

UNITS = {"hands": "mm"}  # of the labels; elsewhere metres


def test_part(folder: Path) -> tuple[Dataset, np.ndarray]:
    """Return a set's test part and its labels, which a rig in the course's layout keeps aside."""
    dataset, aside = open_dataset(folder, "test"), folder / "test_labels.csv"
    if not aside.exists():
        return dataset, dataset.labels
    return dataset, read_labels(aside, dataset.ids, open_dataset(folder, "train").keypoints)


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))
