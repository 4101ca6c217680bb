"""`train`: from a data set to a run folder."""

import copy
import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import nn

from digitus.errors import InputError
from digitus.keypoints.diagnostics.report.page import write_extras
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.models.pipeline import OWN, Pipeline
from digitus.keypoints.preprocess.cache import cached
from digitus.keypoints.preprocess.samples import Samples, select
from digitus.keypoints.runs.folder import CHECKPOINT, DESCRIPTION, SETTINGS, Run, claimed, open_run, save_run
from digitus.keypoints.training.checkpoint import Checkpoint, open_checkpoint
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.hardware import accelerated, choose_device, choose_precision
from digitus.keypoints.training.loop import Trainer
from digitus.keypoints.training.settings import Settings, merge, read_config, require_same, resolve
from digitus.keypoints.training.start import require_workable, start

log = logging.getLogger(__name__)
EXAMPLES = 2  # samples whose pictures the run keeps
T = TypeVar("T")
Keeper = Callable[[Samples, Run], None]


def train(
    data: str | PathLike[str] | Dataset,
    out: str | PathLike[str],
    *,
    config: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    started: float | None = None,
    keep: Keeper | None = None,
    **options: Any,
) -> Run:
    """Train a model on `data` and save it in the folder `out`.

    `options` are those of `Settings`, and go over those of the TOML file `config`. `model` may be an `nn.Module`,
    of which a copy is trained. `minutes` count from `started` (of `time.monotonic`), or from now.
    `keep` is for a trial: it is given the run and its samples, and the run is not saved.
    """
    started, folder = started or time.monotonic(), Path(out)
    if resume and overwrite:
        raise InputError("--resume keeps a run, and --overwrite replaces it. Give one of them.")
    module = copy.deepcopy(options["model"]) if isinstance(options.get("model"), nn.Module) else None
    options = merge(read_config(Path(config)) if config else {}, options | ({} if module is None else {"model": OWN}))
    if resume and (folder / DESCRIPTION).exists() and not (folder / CHECKPOINT).exists():
        return finished(folder, opened(data), options, module)
    checkpoint = open_checkpoint(folder) if resume else None
    settings = (
        require_same(checkpoint.record.settings, {"device": "auto"} | options, folder)
        if checkpoint
        else resolve(options)
    )
    require_workable(settings)
    device = choose_device(settings.device)
    with ExitStack() as stack:
        accelerator = stack.enter_context(
            accelerated(device, choose_precision(device) if settings.mixed_precision else "no")
        )
        dataset = opened(data)

        def begin() -> Checkpoint:
            stack.enter_context(claimed(folder, overwrite, resume))
            if checkpoint is None:
                return start(dataset, settings, module, Clock(started, budget(settings)), accelerator)
            log.info(f"Going on from {checkpoint.record.done:.0%}.")
            checkpoint.record.settings = settings
            return checkpoint

        return carry_out(in_first_process(begin, accelerator), dataset, module, folder, started, accelerator, keep)


def opened(data: str | PathLike[str] | Dataset) -> Dataset:
    return data if isinstance(data, Dataset) else open_dataset(Path(data), "train")


def budget(settings: Settings) -> float:
    return 60 * (settings.minutes or math.inf)


def in_first_process[T](work: Callable[[], T], accelerator: Accelerator) -> T:
    """Do something once, and give every process its result, or the user's error that it met."""
    outcome: list[Any] = [None]
    if accelerator.is_main_process:
        try:
            outcome[0] = work()
        except InputError as error:
            outcome[0] = error
    broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return outcome[0]


def carry_out(
    checkpoint: Checkpoint,
    dataset: Dataset,
    module: nn.Module | None,
    folder: Path,
    started: float,
    accelerator: Accelerator,
    keep: Keeper | None,
) -> Run:
    """Train from a checkpoint, be it the first, and save the run."""
    record, settings = checkpoint.record, checkpoint.record.settings
    pipeline = Pipeline(record.blueprint, module)
    pipeline.load_state_dict(checkpoint.weights)
    samples = recall(checkpoint, dataset, pipeline, folder)
    trainer = Trainer(pipeline, samples, checkpoint, accelerator, folder)
    held_out = trainer.run(Clock(started - record.seconds, budget(settings)))
    run = Run(folder, pipeline.cpu().eval(), settings.label_unit, held_out, record.data, record.delay)
    if keep:
        keep(samples, run)
    elif accelerator.is_main_process:
        parts = ["train" if place < trainer.stepper.count else "held-out" for place in range(len(record.rows))]
        listed = list(zip([dataset.ids[row] for row in record.rows], parts, record.digests, strict=True))
        examples = samples.take(samples.present.sum(1).argsort(stable=True)[-EXAMPLES:])[0]
        save_run(run, settings.as_toml(), asdict(record.plan), record.history, listed, examples)
        write_extras(run, record, dataset, samples, trainer.answer)
    accelerator.wait_for_everyone()
    return run


def recall(checkpoint: Checkpoint, dataset: Dataset, pipeline: Pipeline, folder: Path) -> Samples:
    """Return a run's samples, once their content shows that they are the same."""
    record, rows = checkpoint.record, np.array(checkpoint.record.rows)
    require_same_labels(dataset, record.data, folder)
    decoded = cached(dataset, pipeline.intake, rows)
    if not np.isin(rows, decoded.rows).all():
        raise InputError(f"The cache has no room for the samples of {folder}. Raise DIGITUS_CACHE_GB, or free space.")
    samples = select(dataset, decoded, rows, record.training, checkpoint.extras["motion"], record.delay)
    if len(changed := rows[samples.digests != record.digests]):
        raise other_data(dataset, folder, f"the frames of sample {dataset.ids[changed[0]]!r} differ")
    return samples


def finished(folder: Path, dataset: Dataset, options: dict[str, Any], module: nn.Module | None) -> Run:
    """Return a run that needs no more training, if it is the one asked for."""
    require_same(resolve(read_config(folder / SETTINGS)), options, folder)
    run = open_run(folder, module)
    require_same_labels(dataset, run.data, folder)
    log.info(f"{folder} is finished already.")
    return run


def require_same_labels(dataset: Dataset, digest: str, folder: Path) -> None:
    if dataset.digest() != digest:
        raise other_data(dataset, folder, "its ids, names or labels differ")


def other_data(dataset: Dataset, folder: Path, how: str) -> InputError:
    return InputError(f"{dataset.source} is not the data of {folder}: {how}. Give the same data, or another --out.")
