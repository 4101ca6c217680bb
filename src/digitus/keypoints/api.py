"""The commands that span several stages, each as the list of those stages. Any stage can be called alone.

`check`, `evaluate`, `export`, `cameras` and `load` are one stage each, and live with it.
"""

import time
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from digitus.errors import InputError
from digitus.keypoints.diagnostics.overlay import check_overlay, write_overlay
from digitus.keypoints.diagnostics.report.collect import report_reserve, write_extras
from digitus.keypoints.inference.batch import apply, filled, in_step_with
from digitus.keypoints.io.cameras import read_cameras
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.io.predictions import write_predictions
from digitus.keypoints.runs.folder import Run, claimed, is_finished, open_run
from digitus.keypoints.runtime.prediction import Prediction
from digitus.keypoints.tracking.recordings import smoothed
from digitus.keypoints.training import session, transfer
from digitus.keypoints.training.loop import fit
from digitus.keypoints.training.preparation import (
    calibrate_video,
    choose_labels,
    decode,
    find_cameras,
    synchronise,
)
from digitus.keypoints.training.state import TrainingState, initialise
from digitus.outputs import check_output


def train(
    data: str | PathLike[str] | Dataset,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    robot: str | PathLike[str] | None = None,
    cameras: str | PathLike[str] | None = None,
    init: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    started: float | None = None,
    **options: Any,
) -> Run:
    """Train a model on `data` and save it in the folder `out`.

    `options` are those of `Settings`, and go over those of the TOML file `config`. `model` may be an `nn.Module`,
    of which a copy is trained. `minutes` count from `started` (of `time.monotonic`), or from now.
    `init` is an earlier run of the same robot, whose model is carried over to the cameras and the scene of `data`.
    """
    started, folder = started or time.monotonic(), Path(out)
    if resume and overwrite:
        raise InputError("--resume keeps a run, and --overwrite replaces it. Give one of them.")
    options, module = session.gather_options(config, options)
    if resume and is_finished(folder):
        return session.finished(folder, training_data(data, robot), options, module)
    settings = session.settings_for(options, folder if resume else None)
    if earlier := open_run(Path(init), module) if init else None:
        settings = transfer.inherit_settings(settings, earlier)
    clock = session.clock_for(settings, started)
    with session.hardware_for(settings) as accelerator, ExitStack() as claim:
        dataset, settings = choose_labels(training_data(data, robot), settings)

        def begin() -> TrainingState:
            claim.enter_context(claimed(folder, overwrite, resume))
            if resume and (state := session.resume_from(folder, dataset, settings, module)):
                return state
            if earlier:
                transfer.require_same_cameras(earlier, dataset)
            known = read_cameras(cameras, dataset.cameras) if cameras else None
            in_step, with_views, calibration = calibrate_video(dataset, settings, clock, known, earlier)
            samples = decode(in_step, with_views, clock, earlier)
            samples = synchronise(samples, settings)
            samples, found = find_cameras(samples, settings, clock, calibration)
            return initialise(samples, found, settings, accelerator, clock, module, earlier)

        state = session.shared_state(begin, accelerator, dataset, folder, module)
        trained = fit(state, accelerator, folder, clock, report_reserve(len(state.record.config.views)))
        if trained.held_out is not None:  # in the first process
            session.save(trained)
            write_extras(trained.run, trained.record, trained.samples.dataset, trained.samples, trained.held_out)
        accelerator.wait_for_everyone()
        return trained.run


def training_data(data: str | PathLike[str] | Dataset, robot: str | PathLike[str] | None) -> Dataset:
    return data if isinstance(data, Dataset) else open_dataset(Path(data), "train", robot=robot)


def predict(
    run: str | PathLike[str] | Run,
    data: str | PathLike[str],
    out: str | PathLike[str],
    uncertainty: bool = False,
    overlay: str | PathLike[str] | None = None,
    overwrite: bool = False,
    robot: str | PathLike[str] | None = None,
    smooth: bool = False,
) -> Prediction:
    """Write a row of points for each sample: the Kaggle submission for the course's layouts, and else a table.

    `overlay` shows the points on the frames: as a video (.mp4), a Rerun recording (.rrd), or a folder of pictures.
    `smooth` filters each recording over time, in both directions, and then the result has `velocity` too.
    """
    if overlay is not None:
        check_overlay(Path(overlay), Path(out), overwrite)
    opened = run if isinstance(run, Run) else open_run(Path(run))
    dataset = in_step_with(opened, open_dataset(Path(data), "test", robot=robot, kept=opened.robot))
    check_output(Path(out), [dataset.source], overwrite)
    seen = smoothed(opened, dataset) if smooth else apply(opened, dataset)[0]
    write_predictions(Path(out), dataset, filled(seen, opened) if dataset.course else seen, uncertainty)
    if overlay is not None:
        write_overlay(Path(overlay), opened, dataset, seen)
    return seen
