"""Files of points by id: the Kaggle submission, and the table."""

import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Dataset, match_names
from digitus.keypoints.io.table import AXES, read_ids, read_points
from digitus.outputs import note_written
from digitus.tables import read_rows, write_csv

COURSE_COLUMN = re.compile(r"finger_pos_(\d+)", re.IGNORECASE)


def write_predictions(
    path: Path, dataset: Dataset, keypoints: Sequence[str], points: np.ndarray, sigma: np.ndarray | None
) -> None:
    if dataset.course:
        columns = [f"FINGER_POS_{number + 1}" for number in range(3 * len(keypoints))]
    else:
        columns = [f"{name}_{axis}" for name in keypoints for axis in AXES]
    values = points.reshape(len(points), -1)
    if sigma is not None:
        columns += [f"{column}_sigma" for column in columns]
        values = np.hstack([values, sigma.reshape(len(sigma), -1)])
    rows = ([name, *row] for name, row in zip(dataset.ids, values, strict=True))
    write_csv(path, ["ID" if dataset.course else "id", *columns], rows)
    note_written(path)


def read_labels(path: Path, ids: Sequence[str], keypoints: Sequence[str]) -> np.ndarray:
    """Return a file's points (N, K, 3) for these ids and keypoints, NaN where it has none."""
    table = read_rows(path, lambda row: len(row) > 3 and "id" in map(str.lower, row), "a header with an id column")
    numbered = {int(m[1]): column for column, cell in enumerate(table.header) if (m := COURSE_COLUMN.fullmatch(cell))}
    if numbered:
        repeats = sum(bool(COURSE_COLUMN.fullmatch(cell)) for cell in table.header) > len(numbered)
        if repeats or sorted(numbered) != list(range(1, 3 * len(keypoints) + 1)):
            raise InputError(
                f"{path} needs FINGER_POS_1 to FINGER_POS_{3 * len(keypoints)}, once each, as the model has."
            )
        points = table.numbers([numbered[number] for number in sorted(numbered)]).reshape(-1, len(keypoints), 3)
    else:
        names, points = read_points(table)
        points = points[:, match_names(keypoints, names, "keypoint", path)]
    points[~np.isfinite(points).all(-1)] = np.nan
    known = read_ids(table)
    rows = {normalize("NFC", name): row for row, name in enumerate(known)}  # macOS keeps accents apart from letters
    ids = [normalize("NFC", name) for name in ids]
    if not rows.keys() & set(ids):
        raise InputError(f"{path} has none of the data's ids, such as {ids[0]!r}. Give the labels of these samples.")
    return np.concatenate([points, np.full((1, len(keypoints), 3), np.nan)])[[rows.get(name, -1) for name in ids]]
