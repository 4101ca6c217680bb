"""`demo`: draw a small rig, train on it, and show the result."""

import itertools
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.api import predict, train
from digitus.keypoints.diagnostics.drawing import Strip, draw_sheet
from digitus.keypoints.diagnostics.reprojection import reproject
from digitus.keypoints.experiments.scene import CAMERAS, camera_at, write_scene
from digitus.keypoints.geometry.metrics import Score, distances_mm, score
from digitus.keypoints.inference.opencv import determined_cameras
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.training.hardware import choose_device

TRAIN, TEST, SIDE = 1000, 100, 128


@dataclass(frozen=True)
class Demo:
    data: Path
    run: Run
    held_out: Score
    test: Score  # on samples that training never read
    picture: Path
    camera_errors_px: dict[str, float]  # between the test labels under each found camera and its true one


def demo(out: str | PathLike[str] | None = None, minutes: float = 1.0, device: str = "auto") -> Demo:
    """Write a data set, a run, predictions and a picture into `out`, or else into a new folder here."""
    names = (Path("digitus-demo" + (f"-{number}" if number > 1 else "")) for number in itertools.count(1))
    folder = Path(out) if out is not None else next(name for name in names if not name.exists())
    paths = data, run_folder, table, picture = [
        folder / n for n in ("data", "run", "predictions.csv", "predictions.png")
    ]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} already exists. Choose another --out.")
    device = str(choose_device(device.lower()))
    with atomic(data) as scratch:
        write_scene(scratch, TRAIN, TEST, SIDE)
    run = train(data, run_folder, minutes=minutes, device=device)
    points, dataset = predict(run, data, table).points, open_dataset(data, "test")
    draw(picture, run, dataset, points)
    assert run.held_out is not None
    errors = {
        name: float(np.linalg.norm(one.project(dataset.labels) - true.project(dataset.labels), axis=-1).mean())
        for name, one in determined_cameras(run).items()
        for true in [camera_at(CAMERAS[name], SIDE)]
    }
    return Demo(data, run, run.held_out, score(points, dataset.labels, run.label_unit), picture, errors)


def draw(path: Path, run: Run, dataset: Dataset, points: np.ndarray) -> None:
    """Draw labels and predictions on every view of a typical sample and of the worst, through the cameras found."""
    errors = distances_mm(points, dataset.labels, run.label_unit).mean(1)
    order = np.argsort(errors)
    shown = {"Typical": order[len(order) // 2], "Worst": order[-1]}
    strips = [
        Strip(
            f"{title} of {len(order)} unseen samples: {errors[row]:.2f} mm from the labels on average",
            reproject(run.pipeline, dataset.read(row, dataset.cameras)),
            dataset.labels[row],
            points[row],
        )
        for title, row in shown.items()
    ]
    with atomic(path) as scratch:
        draw_sheet(strips, dataset.keypoints, side=300).save(scratch)
