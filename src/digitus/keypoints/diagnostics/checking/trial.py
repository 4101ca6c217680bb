"""A short training that leaves nothing behind, to find the cameras and give a first error."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image

from digitus.errors import InputError
from digitus.files import cache_in
from digitus.keypoints.diagnostics.checking.finding import Finding
from digitus.keypoints.diagnostics.checking.labels import error_of_the_mean
from digitus.keypoints.diagnostics.checking.scan import Scan
from digitus.keypoints.diagnostics.drawing import Strip, draw_sheet
from digitus.keypoints.diagnostics.findings import findings
from digitus.keypoints.diagnostics.reprojection import reproject
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out
from digitus.keypoints.preprocess.timeline import timeline
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.training.loop import Trained, fit
from digitus.keypoints.training.preparation import calibrate, calibrate_video, decode, stabilise, synchronise
from digitus.keypoints.training.session import clock_for, hardware_for
from digitus.keypoints.training.settings import Settings, resolve
from digitus.keypoints.training.state import initialise

MOST_ROWS = 4096
STRETCHES = 32  # of successive rows, in which a delay shows, taken from a larger set
JUDGING_SHARE = 0.15  # of the time
SHOWN = 3


@dataclass
class Trial:
    findings: list[Finding] = field(default_factory=list)
    samples: int = 0
    rmse_mm: float | None = None
    mean_rmse_mm: float | None = None
    cameras: list[dict[str, object]] = field(default_factory=list)
    sheet: Image.Image | None = None


def try_training(scan: Scan, label_unit: str, deadline: float, device: str) -> Trial:
    dataset, seconds = part_to_try(scan), max(deadline - time.monotonic(), 1)
    minutes = (1 - JUDGING_SHARE) * seconds / 60
    settings = resolve({"minutes": minutes, "label_unit": label_unit, "pretrained": False, "device": device})
    # Its own cache, since frames that are dropped here for being bad must stop a real run.
    with tempfile.TemporaryDirectory(prefix="digitus-") as folder, cache_in(Path(folder)), quiet_training():
        try:
            trained = train_briefly(dataset, settings, Path(folder))
        except InputError as error:
            return Trial([Finding("error", "model", "Training cannot start.", str(error))])
        samples, run = trained.samples, trained.run
        assert run.held_out is not None
        sheet = draw_labels(dataset, samples, run)
        text = (
            f"This is a trial of under {seconds:.0f} s, from scratch, on {len(samples.rows):,} of the "
            f"{len(scan.dataset):,} samples. A full run does better."
        )
        spare = min(deadline - time.monotonic() - 1, JUDGING_SHARE * seconds)
        found = [Finding("ok", "model", text), *findings(dataset, samples, run, spare, thorough=True)]
        errors = run.held_out.rmse_mm, error_of_the_mean(samples, run)
        return Trial(found, len(samples.rows), *errors, run.cameras(), sheet)


def train_briefly(dataset: Dataset, settings: Settings, folder: Path) -> Trained:
    """Go through the stages of `train`, short of saving a run and reporting on it."""
    clock = clock_for(settings, time.monotonic())
    with hardware_for(settings) as accelerator:
        dataset, with_views, calibration = calibrate_video(dataset, settings, clock)
        samples = stabilise(synchronise(decode(dataset, with_views, clock), settings), settings, clock, calibration)
        state = initialise(samples, calibrate(samples, settings, calibration), settings, accelerator, clock)
        return fit(state, accelerator, folder, clock)


def part_to_try(scan: Scan) -> Dataset:
    dataset = replace(scan.dataset, read=scan.read, files=())
    if len(dataset) <= MOST_ROWS:
        return dataset
    order = timeline(dataset).order
    rows = order[dataset.labelled[order]]
    stretches = [some[: MOST_ROWS // STRETCHES] for some in np.array_split(rows, STRETCHES)]
    return dataset.subset(np.concatenate(stretches)) if len(rows) else dataset


def draw_labels(dataset: Dataset, samples: Samples, run: Run) -> Image.Image:
    """Draw the labels, as training takes them, on every view of a few of the most complete samples."""
    labels = (samples.labels * samples.scale + samples.centre).numpy()
    gaps = (~samples.present).sum(1).numpy() + np.isnan(labels).any((1, 2))
    names, strips = [view.name for view in run.pipeline.config.views], []
    for place in spread_out(np.flatnonzero(gaps == gaps.min()), SHOWN):
        row = samples.rows[place]
        canvases = reproject(run.pipeline, dataset.read(row, names))
        strips.append(Strip(f"Sample {dataset.ids[row]}", canvases, labels[place]))
    return draw_sheet(strips, dataset.keypoints)


@contextmanager
def quiet_training() -> Iterator[None]:
    """Hold back the remarks of training, which the findings make again. Progress still shows."""
    log = logging.getLogger("digitus.keypoints")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
