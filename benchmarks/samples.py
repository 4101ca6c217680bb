"""What the rivals share: their arguments, a set's samples, and their file of predictions.

It uses nothing of digitus, and runs on Python 3.13 too, as sleap-nn needs.
"""

import argparse
import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    ids: list[str]
    recordings: list[str]  # as PART/GROUP
    cameras: list[str]
    colour: list[list[Path | None]]  # (N, V); None for what a camera lacks or dropped
    depth: list[list[Path | None]]  # (N, V); a .npy file holds every view's
    columns: list[str]  # of the labels
    labels: np.ndarray  # (N, 3 K), NaN where missing


def read_course(root: Path, part: str) -> Samples:
    """Read a rendered rig in the course's layout."""
    folder = root / "lazydata" / part
    header, *answers = csv.reader((root / "test_labels.csv").read_text().splitlines())
    rows, views = range(len(list((folder / "X").iterdir()))), range(len(list((folder / "X/0/rgb").iterdir())))
    if part == "train":
        ids, labels = list(map(str, rows)), np.stack([np.load(folder / f"Y/{row}.npy") for row in rows])
    else:
        ids, labels = [answer[0] for answer in answers], np.array(answers, float)[:, 1:]
    colour = [[folder / f"X/{row}/rgb/{view}.png" for view in views] for row in rows]
    depth = [[folder / f"X/{row}/depth.npy"] * len(views) for row in rows]
    return Samples(ids, [part] * len(ids), [f"cam{view}" for view in views], colour, depth, header[1:], labels)


def read_table(root: Path, part: str) -> Samples:
    """Read a table. Labels that are absurdly far off are left out."""
    rows = list(csv.DictReader((root / f"{part}.csv").read_text("utf-8-sig").splitlines()))
    cameras = list(dict.fromkeys(name.rpartition("_")[0] for name in rows[0] if name.endswith(("_rgb", "_depth"))))
    colour, depth = (
        [[root / path if (path := row.get(f"{camera}_{kind}")) else None for camera in cameras] for row in rows]
        for kind in ("rgb", "depth")
    )
    columns = [name for name in rows[0] if name.endswith(("_x", "_y", "_z"))]
    labels = np.array([[float(row[name] or "nan") for name in columns] for row in rows])
    away = np.abs(labels - np.nanmedian(labels, 0))
    labels[away > 20 * np.nanquantile(away, 0.9)] = np.nan
    recordings = [f"{part}/{row.get('group')}" for row in rows]
    return Samples([row["id"] for row in rows], recordings, cameras, colour, depth, columns, labels)


def read_parts(root: Path, label_lead: float) -> tuple[Samples, Samples]:
    """Return the training part, its labels moved back by `label_lead` rows, and the test part."""
    train, test = ((read_course if (root / "lazydata").exists() else read_table)(root, p) for p in ("train", "test"))
    if label_lead:
        rows = np.arange(len(train.ids))
        moved = [np.interp(rows - label_lead, rows, column, np.nan, np.nan) for column in train.labels.T]
        train = train._replace(labels=np.column_stack(moved))
    return train, test


def write_predictions(path: Path, test: Samples, points: np.ndarray) -> None:
    rows = [[name, *row] for name, row in zip(test.ids, points.reshape(len(points), -1).tolist(), strict=True)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["id", *test.columns], *rows])


def rival_parser(description: str, forms: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("form", choices=forms)
    parser.add_argument("data", type=Path, help="a folder with train.csv and test.csv, or a rendered hand rig")
    parser.add_argument("seconds", type=float, help="for training alone")
    parser.add_argument("--out", type=Path, required=True, help="the CSV file for the test part's predictions")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--label-lead", type=float, default=0, help="rows by which training labels lead their frames")
    return parser
