"""What the default model is made of, chosen from the data and the time."""

import logging
import time
from dataclasses import replace

from digitus.errors import InputError
from digitus.keypoints.models.follower import Follower
from digitus.keypoints.models.glancer import Widths
from digitus.keypoints.models.pipeline import FOLLOWER, Blueprint, Pipeline
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.plan import DEFAULT_STEPS
from digitus.keypoints.training.samples import Samples
from digitus.keypoints.training.settings import Settings
from digitus.keypoints.training.survey import find_follower

FEW = 2000  # samples
STRONG = 2.0  # the vigour of augmentation for few
FOLLOWING = 4.0  # and for a subject that is cropped, and so may be at any angle
RESNET_SIDE = 128
RESNET_PICTURES = 2500  # that a ResNet must get through to repay its cost
RESNET_PICTURES_A_SECOND = 100  # on two cores

log = logging.getLogger(__name__)


def design(blueprint: Blueprint, rig: Rig, wary: bool, samples: Samples, settings: Settings, clock: Clock) -> Pipeline:
    """Complete the blueprint, say what was chosen, and build it."""
    calibrated, few = bool(rig.found.any()), samples.training < FEW
    follower = None if calibrated or settings.crop != "auto" else find_follower(samples, rig.sizes)
    pretrained = settings.pretrained
    if pretrained is None:
        if clock.timed:
            seen = (clock.deadline() - time.monotonic()) * RESNET_PICTURES_A_SECOND / len(rig.found)
        else:
            seen = settings.epochs * samples.training if settings.epochs else 16 * DEFAULT_STEPS
        pretrained = not calibrated and (few or follower is not None) and seen > RESNET_PICTURES
    widths = Widths(wary=wary, voting=int(rig.found.sum()) > 1) if calibrated else Widths(close_up=(), wary=wary)
    transforms = replace(blueprint.transforms, vigour=FOLLOWING if follower else STRONG if few else 1.0)
    blueprint = replace(
        blueprint, transforms=transforms, widths=widths, model=FOLLOWER if follower else blueprint.model
    )
    pipeline = with_resnet(blueprint, settings) if pretrained else None
    start = "pretrained ResNet-18 features" if pipeline else "a small network from scratch"
    strength = "strong" if transforms.vigour > 1 else "light"
    log.info(f"Chose {start}, and {strength} augmentation, for {samples.training} samples.")
    pipeline = pipeline or Pipeline(blueprint)
    if isinstance(pipeline.network, Follower) and follower:
        log.info(f"Camera {blueprint.views[follower[0]].name!r} is cropped to the keypoints, and is used as such.")
        labels = samples.labels[: samples.training]
        pipeline.network.fit(*follower, labels[labels.isfinite().all((1, 2))])
    return pipeline


def with_resnet(blueprint: Blueprint, settings: Settings) -> Pipeline | None:
    """Build a blueprint on a pretrained ResNet, unless that was only our wish and its weights cannot be had."""
    assert blueprint.widths is not None
    transforms = replace(blueprint.transforms, side=settings.resize or RESNET_SIDE)
    try:
        return Pipeline(
            replace(blueprint, transforms=transforms, widths=replace(blueprint.widths, glance=())), None, True
        )
    except InputError as error:
        if settings.pretrained:
            raise
        log.warning(f"Pretrained features would help here, but training starts from scratch. {error}")
        return None
