"""Files of points by id: the Kaggle submission, and the table."""

import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np
from scipy.spatial.transform import Rotation

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Dataset, match_names
from digitus.keypoints.io.table import AXES, read_ids, read_points
from digitus.keypoints.runtime.prediction import Prediction
from digitus.outputs import note_written
from digitus.tables import read_rows, write_csv

COURSE_COLUMN = re.compile(r"finger_pos_(\d+)", re.IGNORECASE)


def write_predictions(path: Path, dataset: Dataset, seen: Prediction, uncertainty: bool = False) -> None:
    """A table leaves empty what was not measured. The course's submission has a number in every cell."""
    keypoints = seen.about.keypoints
    if dataset.course:
        names = [f"FINGER_POS_{number + 1}" for number in range(3 * len(keypoints))]
    else:
        names = [f"{name}_{axis}" for name in keypoints for axis in AXES]
    shown = np.where(seen.measured[..., None] | dataset.course, 0, np.nan).astype(np.float32)
    columns = named(names, seen.points + shown)
    if uncertainty:
        columns |= named([f"{name}_sigma" for name in names], seen.sigma + shown)
    if not dataset.course and (posture := seen.posture):
        columns |= named([f"{joint}_angle" for joint in posture.robot.joints], posture.angles.astype(np.float32))
        columns |= named(
            [f"{name}_q{axis}" for name in keypoints for axis in "xyzw"], quaternions(posture.orientations)
        )
        if uncertainty:
            columns |= named(
                [f"{joint}_angle_sigma" for joint in posture.robot.joints], posture.sigma.astype(np.float32)
            )
    if uncertainty:
        columns |= named([f"{name}_ok" for name in keypoints], seen.ok.astype(int))
        columns |= named([f"{camera}_faults" for camera in seen.about.cameras], seen.faults)
    write_csv(path, ["ID" if dataset.course else "id", *columns], zip(dataset.ids, *columns.values(), strict=True))
    note_written(path)


def named(names: Sequence[str], values: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(names, values.reshape(len(values), -1).T, strict=True))


def quaternions(rotations: np.ndarray) -> np.ndarray:
    """Return x, y, z and w of rotations (..., 3, 3), with NaN for NaN."""
    known, values = np.isfinite(rotations).all((-1, -2)), np.full((*rotations.shape[:-2], 4), np.nan, np.float32)
    if known.any():
        values[known] = Rotation.from_matrix(rotations[known]).as_quat(canonical=True)
    return values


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
