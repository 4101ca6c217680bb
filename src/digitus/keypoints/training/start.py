"""The first checkpoint of a run: all that is measured and decided before the first step."""

import logging
from dataclasses import replace
from importlib.util import find_spec

import torch
from accelerate import Accelerator
from torch import nn

from digitus.errors import InputError
from digitus.keypoints.calibration.survey import survey
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.models.lookout import Lookout
from digitus.keypoints.models.pipeline import FOLLOWER, OWN, SMALL, TRIANGULATOR, Blueprint, Pipeline, steady
from digitus.keypoints.models.regressor import Regressor
from digitus.keypoints.models.trunks import require_backbone
from digitus.keypoints.preprocess.intake import Intake
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out
from digitus.keypoints.preprocess.stabilisation import Steadier
from digitus.keypoints.training.allowance import allow
from digitus.keypoints.training.checkpoint import Checkpoint, Record
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.design import design
from digitus.keypoints.training.plan import choose_transforms, make_plan
from digitus.keypoints.training.preparation import prepare
from digitus.keypoints.training.settings import Settings

USUAL_FRAMES = 384  # from which the lookout learns

log = logging.getLogger(__name__)


def require_workable(settings: Settings) -> None:
    """Refuse, before any data is read, settings that are valid each but cannot work."""
    if settings.model not in (TRIANGULATOR, SMALL, OWN):
        require_backbone(settings.model)
    elif settings.pretrained and settings.model != TRIANGULATOR:
        raise InputError(
            f"--pretrained is for the default model and timm's backbones, and --model is {settings.model}."
        )
    if settings.tensorboard and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs its package: pip install tensorboard")
    choose_transforms(settings)


def start(
    dataset: Dataset, settings: Settings, module: nn.Module | None, clock: Clock, accelerator: Accelerator
) -> Checkpoint:
    intake, steadier, samples = prepare(dataset, settings, clock)
    transforms = choose_transforms(settings)
    rig = survey(samples, intake, settings, transforms)
    lookout = fitted_lookout(samples, intake, steadier)
    transforms = replace(transforms, bgr=bool(lookout.colour_blind.any()) and not transforms.grey)
    cameras, keypoints = tuple(dataset.cameras), tuple(dataset.keypoints)
    blueprint = Blueprint(
        cameras, intake.views, keypoints, steadier is not None, transforms, settings.model, None, True
    )
    torch.default_generator.manual_seed(settings.seed)
    count = samples.trained_on(settings)
    allowance = allow(settings, count, len(intake.views), clock, accelerator)
    if settings.model == TRIANGULATOR:
        pipeline = design(blueprint, rig, bool(lookout.without_background.any()), samples, settings, allowance)
    else:
        pipeline = Pipeline(blueprint, module, bool(settings.pretrained))
    pipeline.steadier, pipeline.lookout, pipeline.network.rig = steadier, lookout, rig
    pipeline.centre, pipeline.scale = samples.centre, samples.scale
    pipeline.learn_labels(samples.labels[: samples.training])
    if isinstance(pipeline.network, Regressor):
        if settings.target == "mm":
            pipeline.network.gain = 1 / (MILLIMETRES[settings.label_unit] * samples.scale)
            pipeline.network.offset = -samples.centre / samples.scale
        require_fit(pipeline, samples)
    describe(pipeline, samples, settings)

    gpus = accelerator.num_processes if accelerator.device.type == "cuda" else 0
    record = Record(
        settings=settings,
        plan=make_plan(settings, pipeline.blueprint, count, allowance.haste, str(accelerator.mixed_precision), gpus),
        blueprint=pipeline.blueprint,
        data=dataset.digest(),
        rows=samples.rows.tolist(),
        training=samples.training,
        digests=samples.digests.tolist(),
        delay=samples.delay,
    )
    return Checkpoint(record, pipeline.state_dict(), {"motion": samples.motion, "totals": torch.zeros(3)})


def fitted_lookout(samples: Samples, intake: Intake, steadier: Steadier | None) -> Lookout:
    lookout, parts = Lookout(intake.views, intake.sizes), []
    for places in spread_out(torch.arange(samples.training), USUAL_FRAMES).split(16):
        pictures, _, present, _ = samples.take(places)
        parts.append((*lookout.describe(pictures), steady(steadier, pictures)[1], present))
    lookout.fit(*map(torch.cat, zip(*parts, strict=True)))
    return lookout


@torch.no_grad()
def require_fit(pipeline: Pipeline, samples: Samples) -> None:
    """Try a regressor once, since others' networks have demands of their own."""
    blueprint, (*inputs, labels) = pipeline.blueprint, samples.take(torch.arange(2))
    try:
        shape = pipeline.eval().network(*inputs).points.mean.shape
        cause = f"it gives {3 * shape[1]}"
    except (RuntimeError, AssertionError, ValueError) as error:
        shape, cause = None, str(error).partition("\n")[0]
    if shape != labels.shape:
        side, channels = blueprint.transforms.side, len(pipeline.network.channels)  # type: ignore[arg-type]
        raise InputError(
            f"The model must take (B, {channels}, {side}, {side}) to {labels[0].numel()} numbers a sample, but "
            f"{cause}. Change the model, or --resize."
        )


def describe(pipeline: Pipeline, samples: Samples, settings: Settings) -> None:
    rig, held_out = pipeline.network.rig, len(samples.rows) - samples.training
    if pipeline.blueprint.model == TRIANGULATOR:
        log.info(f"Found {int(rig.found.sum())} of {len(rig.found)} cameras.")
    for view, found, tried in zip(pipeline.blueprint.views, rig.found, rig.likeness != 0, strict=True):
        if not found and (tried or settings.model == TRIANGULATOR) and pipeline.blueprint.model != FOLLOWER:
            log.warning(f"No fixed camera explains view {view.name!r}, so the model learns from its whole picture.")
    if samples.delay:
        log.info(f"The labels are {samples.delay}, and are corrected for that.")
    if settings.merge_validation:
        log.info(f"Training on all {len(samples.rows)} samples, so there will be no held-out error.")
    else:
        log.info(f"Training on {samples.training} samples, and holding out {held_out}.")
    metres = float(samples.scale) * MILLIMETRES[settings.label_unit] / 1000
    if metres > 5:
        log.warning(f"The labels spread over {metres:.0f} metres. If that is wrong, give --label-unit.")
