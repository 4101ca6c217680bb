"""What surrounds a run's stages: its settings, its hardware and processes, resuming it, and saving it."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import nn

from digitus.errors import InputError
from digitus.keypoints.calibration.handover import in_step
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.keypoints import choose_keypoints
from digitus.keypoints.models.pipeline import OWN
from digitus.keypoints.runs.folder import SETTINGS, Run, open_run, save_run
from digitus.keypoints.training.checkpoint import Checkpoint, open_checkpoint
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.hardware import accelerated, choose_device, choose_precision
from digitus.keypoints.training.loop import Trained
from digitus.keypoints.training.settings import Settings, merge, read_config, require_same, resolve
from digitus.keypoints.training.state import TrainingState, require_same_labels, require_workable, restore

EXAMPLES = 2  # samples whose pictures the run keeps

log = logging.getLogger(__name__)


def gather_options(
    config: str | PathLike[str] | None, options: dict[str, Any]
) -> tuple[dict[str, Any], nn.Module | None]:
    """Lay options over those of a TOML file. Also return a copy of the `model`, if that is a module."""
    module = copy.deepcopy(options["model"]) if isinstance(options.get("model"), nn.Module) else None
    filed = read_config(Path(config)) if config else {}
    return merge(filed, options | ({} if module is None else {"model": OWN})), module


def settings_for(options: Mapping[str, Any], resumed: Path | None = None) -> Settings:
    """Return the settings of a new run, or those with which the run in the folder `resumed` goes on."""
    if resumed and (checkpoint := open_checkpoint(resumed)):
        settings = continued(checkpoint, options, resumed).record.settings
    else:
        settings = resolve(options)
    require_workable(settings)
    return settings


def continued(checkpoint: Checkpoint, options: Mapping[str, Any], folder: Path) -> Checkpoint:
    """Give a checkpoint the options that may change. A lower rate is one, since it saves a run that diverged."""
    record, lr = checkpoint.record, resolve({"lr": options.get("lr")}).lr
    if lr and lr < record.plan.lr:
        record.settings, record.plan = record.settings.model_copy(update={"lr": lr}), replace(record.plan, lr=lr)
    record.settings = require_same(record.settings, {"device": "auto", **options}, folder)
    return checkpoint


def resume_from(folder: Path, dataset: Dataset, settings: Settings, module: nn.Module | None) -> TrainingState | None:
    """Return the state in the folder's checkpoint, unless the run was stopped before it had one."""
    if not (checkpoint := open_checkpoint(folder)):
        return None
    record = continued(checkpoint, settings.model_dump(), folder).record
    log.info(f"Going on from {record.done:.0%}, with a peak learning rate of {record.plan.lr:g}.")
    return restore(checkpoint, dataset, folder, module)


def finished(folder: Path, dataset: Dataset, options: dict[str, Any], module: nn.Module | None) -> Run:
    """Return a run that needs no more training, if it is the one asked for."""
    settings = require_same(resolve(read_config(folder / SETTINGS)), options, folder)
    run = open_run(folder, module)
    require_same_labels(in_step(choose_keypoints(dataset, settings.keypoints), run.calibration), run.data, folder)
    log.info(f"{folder} is finished already.")
    return run


def hardware_for(settings: Settings) -> AbstractContextManager[Accelerator]:
    device = choose_device(settings.device)
    return accelerated(device, choose_precision(device) if settings.mixed_precision else "no")


def clock_for(settings: Settings, started: float) -> Clock:
    return Clock(started, 60 * (settings.minutes or math.inf))


def shared_state(
    begin: Callable[[], TrainingState],
    accelerator: Accelerator,
    dataset: Dataset,
    folder: Path,
    module: nn.Module | None,
) -> TrainingState:
    """Begin in the first process. The others restore its state, or raise the user's error that it met."""
    if accelerator.num_processes == 1:
        return begin()
    if not accelerator.is_main_process:
        (outcome,) = broadcast_object_list([None])
        if isinstance(outcome, InputError):
            raise outcome
        return restore(outcome, dataset, folder, module)
    try:
        state = begin()
    except InputError as error:
        broadcast_object_list([error])
        raise
    broadcast_object_list([state.checkpoint()])
    return state


def save(trained: Trained) -> None:
    """Write the run folder."""
    record, samples = trained.record, trained.samples
    count = samples.trained_on(record.settings.merge_validation)
    listed = [
        (samples.dataset.ids[row], "train" if place < count else "held-out", digest)
        for place, (row, digest) in enumerate(zip(record.rows, record.digests, strict=True))
    ]
    examples = samples.take(samples.present.sum(1).argsort(stable=True)[-EXAMPLES:])[0]
    save_run(trained.run, record.settings.as_toml(), asdict(record.plan), record.history, listed, examples)
