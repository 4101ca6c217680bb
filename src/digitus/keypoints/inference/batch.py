"""A run applied to a data set, and `evaluate`, which scores that."""

import logging
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from digitus import progress
from digitus.errors import InputError
from digitus.keypoints.calibration.handover import in_step
from digitus.keypoints.geometry.metrics import Score, score
from digitus.keypoints.inference.description import describe
from digitus.keypoints.io.dataset import Dataset, find_name, match_names
from digitus.keypoints.io.labels import placeholders
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.io.predictions import read_labels
from digitus.keypoints.models.layers import fold
from digitus.keypoints.preprocess.decoding import decoder
from digitus.keypoints.preprocess.schedule import in_order
from digitus.keypoints.preprocess.timeline import timeline
from digitus.keypoints.runs.folder import Run, open_run
from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.faults import explain
from digitus.keypoints.runtime.prediction import Measurement, Prediction

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation(Score):
    scored: str  # "data", or "held-out" where the data has no labels and the run's own figure is given
    trained_on: int  # of the samples scored


def evaluate(
    run: str | PathLike[str] | Run,
    data: str | PathLike[str],
    labels: str | PathLike[str] | None = None,
    robot: str | PathLike[str] | None = None,
) -> Evaluation:
    """Score a run against the data's own labels, or those of a file in the format of predictions."""
    opened = run if isinstance(run, Run) else open_run(Path(run))
    dataset = in_step_with(opened, open_dataset(Path(data), "test", robot=robot, kept=opened.robot))
    keypoints = opened.pipeline.config.keypoints
    if labels is not None:
        truth = read_labels(Path(labels), dataset.ids, keypoints)
    elif dataset.labelled.any():
        truth = dataset.labels[:, match_names(keypoints, dataset.keypoints, "keypoint", dataset.source)]
    elif opened.held_out is None:
        raise InputError(f"{dataset.source} has no labels, and the run held nothing out. Give --labels.")
    else:
        log.warning(f"{dataset.source} has no labels, so this is the run's held-out error. --labels takes a file.")
        return Evaluation(**asdict(opened.held_out), scored="held-out", trained_on=0)
    order = timeline(dataset).order
    if (missing := placeholders(truth[order])[order.argsort()]).any():
        log.warning(f"{missing.sum():,} labels hold a placeholder such as 0,0,0, and are not scored.")
        truth[missing] = np.nan
    seen, digests = apply(opened, dataset)
    scored = np.isfinite(seen.points - truth).all(-1).any(-1)
    if not scored.any():
        raise InputError(f"No sample of {dataset.source} has both a frame and a label, so there is nothing to score.")
    if not scored.all():
        log.warning(f"{np.sum(~scored)} of {len(scored)} samples have no label or no frame, and are not scored.")
    if opened.delay:
        log.info(f"The training labels were {opened.delay}. If these are too, the error includes that.")
    trained_on = int(np.isin(digests[scored], list(opened.trained_on())).sum())
    if trained_on:
        log.warning(f"The model was trained on {trained_on} of these {scored.sum()} samples, which flatters it.")
    return Evaluation(**asdict(score(seen.points, truth, opened.label_unit)), scored="data", trained_on=trained_on)


def in_step_with(run: Run, dataset: Dataset) -> Dataset:
    """Pair a recording's frames and labels by the cameras' delays that the run measured, and say so."""
    dataset = in_step(dataset, run.calibration)
    if delays := [
        f"{name!r} by {1000 * seconds:.0f} ms" for name, seconds in dataset.delays.items() if abs(seconds) >= 0.001
    ]:
        log.info(f"The cameras are taken to be as late as in training, and are put in step: {', '.join(delays)}.")
    return dataset


def apply(run: Run, dataset: Dataset) -> tuple[Prediction, np.ndarray]:
    """Return the prediction for every sample, and the samples' digests."""
    require_known_cameras(run, dataset)
    about, decode = describe(run), decoder(dataset, run.pipeline.preprocessor)
    fold(run.pipeline)

    def work(rows: np.ndarray) -> list[np.ndarray]:
        part = decode(rows)
        with torch.inference_mode():
            return [
                *(tensor.numpy() for tensor in run.pipeline.predict(part.pictures, part.present)),
                part.digests,
                rows,
            ]

    parts, done = [], 0
    for part in in_order(work, dataset, np.arange(len(dataset))):
        parts.append(part)
        done += len(part[0])
        progress.report("Predicting", done / len(dataset))
    *columns, order = map(np.concatenate, zip(*parts, strict=True))
    *outputs, digests = (column[np.argsort(order)] for column in columns)
    warn_of_faults(seen := Measurement(*outputs), about)
    return Prediction.of(seen, about), digests


def require_known_cameras(run: Run, dataset: Dataset) -> None:
    for camera in dataset.cameras:
        find_name(camera, run.pipeline.config.cameras, dataset.source)


def filled(seen: Prediction, run: Run) -> Prediction:
    """Give the samples that have no frames the training mean, and the labels' spread as sigma."""
    pipeline, empty = run.pipeline, np.isnan(seen.points)
    mean, spread = pipeline.label_mean * pipeline.scale + pipeline.centre, pipeline.label_spread * pipeline.scale
    return replace(
        seen, points=np.where(empty, mean.numpy(), seen.points), sigma=np.where(empty, spread.numpy(), seen.sigma)
    )


def warn_of_faults(seen: Measurement, about: Description) -> None:
    for message, count in explain(seen.faults, seen.used, about.cameras):
        log.warning(f"In {count} of {len(seen.used)} samples: {message}")
