"""The state that training carries on from: made anew by `initialise`, or restored from a checkpoint."""

import logging
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.calibration.handover import in_step
from digitus.keypoints.calibration.self_calibration import UNDETERMINED, FoundCameras
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.models.pipeline import GEOMETRIC, LIFTER, OWN, SMALL, TRIANGULATOR, VOTER, Pipeline
from digitus.keypoints.models.trunks import require_backbone
from digitus.keypoints.preprocess.cache import cached
from digitus.keypoints.preprocess.labels import label_changes
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.samples import Samples, select
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.training.budget import compute_budget
from digitus.keypoints.training.checkpoint import Checkpoint, Record
from digitus.keypoints.training.clock import UNTIMED, Clock
from digitus.keypoints.training.design import build_pipeline, carry_over
from digitus.keypoints.training.plan import choose_transforms, make_plan
from digitus.keypoints.training.settings import Settings

log = logging.getLogger(__name__)


@dataclass
class TrainingState:
    """A checkpoint in memory, with the samples that it learns from."""

    record: Record
    pipeline: Pipeline
    samples: Samples
    totals: Tensor  # of the loss, the squared error and the steps, since the last check
    difficulty: Tensor  # of each sample that is trained on
    optimizer: dict[str, Tensor] = field(default_factory=dict)

    def checkpoint(self) -> Checkpoint:
        extras = {"motion": self.samples.motion, "totals": self.totals, "difficulty": self.difficulty}
        return Checkpoint(self.record, self.pipeline.state_dict(), extras, self.optimizer)


def require_workable(settings: Settings) -> None:
    """Refuse, before any data is read, settings that are valid each but cannot work."""
    if settings.model not in (*GEOMETRIC, SMALL, OWN):
        require_backbone(settings.model)
    elif settings.pretrained and settings.model not in GEOMETRIC:
        raise InputError(
            f"--pretrained is for the default model and timm's backbones, and --model is {settings.model}."
        )
    if settings.tensorboard and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs its package: pip install tensorboard")
    choose_transforms(settings)


def initialise(
    samples: Samples,
    cameras: FoundCameras,
    settings: Settings,
    accelerator: Accelerator,
    clock: Clock = UNTIMED,
    module: nn.Module | None = None,
    earlier: Run | None = None,
) -> TrainingState:
    """Build the model, or carry an `earlier` run's over, and plan its training for the time that is left."""
    count = samples.trained_on(settings.merge_validation)
    budget = compute_budget(settings, count, len(samples.preprocessor.views), clock, accelerator)
    if earlier:
        samples = samples.scaled_by(earlier.pipeline.centre, earlier.pipeline.scale)
        pipeline = carry_over(earlier.pipeline, samples, cameras, module)
        log.info(f"Starting from the model of {earlier.folder}.")
    else:
        pipeline = build_pipeline(samples, cameras, settings, budget, module)
    describe(pipeline, samples, settings)
    processes, lr_scale = accelerator.num_processes, budget.voter_lr_scale if pipeline.config.voter else budget.lr_scale
    precision, carried = str(accelerator.mixed_precision), earlier is not None
    record = Record(
        settings=settings,
        plan=make_plan(settings, pipeline.config, count, lr_scale, precision, processes, cameras.calibration, carried),
        config=pipeline.config,
        data=samples.dataset.digest(),
        rows=samples.rows.tolist(),
        training=samples.training,
        digests=samples.digests.tolist(),
        delay=samples.delay,
        calibration=cameras.calibration.to_dict() if cameras.calibration else None,
    )
    return TrainingState(record, pipeline, samples, torch.zeros(3), torch.zeros(count))


def restore(checkpoint: Checkpoint, dataset: Dataset, folder: Path, module: nn.Module | None = None) -> TrainingState:
    """Return the state of the run in `folder`, once the samples' content shows that they are the same."""
    record, rows, extras = checkpoint.record, np.array(checkpoint.record.rows), checkpoint.extras
    dataset = in_step(dataset, record.calibrated())
    require_same_labels(dataset, record.data, folder)
    pipeline, preprocessor = Pipeline(record.config, module), Preprocessor(record.config.views)
    pipeline.load_state_dict(checkpoint.weights)
    decoded = cached(dataset, preprocessor, rows)
    if not np.isin(rows, decoded.rows).all():
        raise InputError(f"The cache has no room for the samples of {folder}. Raise DIGITUS_CACHE_GB, or free space.")
    samples = select(dataset, preprocessor, decoded, rows, record.training, extras["motion"], record.delay)
    if len(changed := rows[samples.digests != record.digests]):
        raise other_data(dataset, folder, f"the frames of sample {dataset.ids[changed[0]]!r} differ")
    samples = replace(samples, stabiliser=pipeline.stabiliser).scaled_by(pipeline.centre, pipeline.scale)
    return TrainingState(record, pipeline, samples, extras["totals"], extras["difficulty"], checkpoint.optimizer)


def require_same_labels(dataset: Dataset, digest: str, folder: Path) -> None:
    if dataset.digest() != digest:
        raise other_data(dataset, folder, "its ids, names or labels differ")


def other_data(dataset: Dataset, folder: Path, how: str) -> InputError:
    return InputError(f"{dataset.source} is not the data of {folder}: {how}. Give the same data, or another --out.")


def describe(pipeline: Pipeline, samples: Samples, settings: Settings) -> None:
    rig, held_out = pipeline.network.rig, len(samples.rows) - samples.training
    if pipeline.config.model in (VOTER, TRIANGULATOR):
        log.info(f"Found {int(rig.determined.sum())} of {len(rig.found)} cameras.")
    for view, found, tried in zip(pipeline.config.views, rig.found, rig.likeness != 0, strict=True):
        if not found and (tried or settings.model in GEOMETRIC) and pipeline.config.model != LIFTER:
            use = "it is not used" if pipeline.config.voter else "the model learns from its whole picture"
            log.warning(f"No fixed camera explains view {view.name!r}, so {use}.")
    for view, undetermined in zip(pipeline.config.views, rig.found & ~rig.determined, strict=True):
        if undetermined and pipeline.config.model in (VOTER, TRIANGULATOR):
            log.warning(f"Camera {view.name!r} is not saved as a calibration. {UNDETERMINED}")
    for change in label_changes(samples.dataset, samples.delay):
        log.log(logging.WARNING if change.spoilt else logging.INFO, f"{change.text} {change.advice}")
    if settings.merge_validation:
        log.info(f"Training on all {len(samples.rows)} samples, so there will be no held-out error.")
    else:
        log.info(f"Training on {samples.training} samples, and holding out {held_out}.")
    metres = float(samples.scale) * MILLIMETRES[settings.label_unit] / 1000
    if metres > 5:
        log.warning(f"The labels spread over {metres:.0f} metres. If that is wrong, give --label-unit.")
