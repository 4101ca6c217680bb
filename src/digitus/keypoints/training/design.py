"""What the default model is made of, chosen from the data and the time."""

import logging
import time
from dataclasses import replace

from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.models.follower import Follower
from digitus.keypoints.models.glancer import Widths
from digitus.keypoints.models.pipeline import FOLLOWER, Blueprint, Pipeline
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.plan import DEFAULT_STEPS, MANY_VIEWS
from digitus.keypoints.training.samples import Samples
from digitus.keypoints.training.settings import Settings
from digitus.keypoints.training.survey import find_follower

FEW = 2000  # distinct poses
REPEATS = 20  # of each of so few, after which a network begins to learn them by rote
STRONG = 2.0  # the vigour of augmentation against that
FOLLOWING = 4.0  # and for a subject that is cropped, and so may be at any angle
CROWDED_SIDE = 64  # with many views, more steps are worth more than a sharper glance
RESNET_SIDE = 128
RESNET_PICTURES = 2500  # that a ResNet must get through to repay its cost
RESNET_PICTURES_A_SECOND, OWN_PICTURES_A_SECOND = 100, 500  # on two cores, roughly

log = logging.getLogger(__name__)


def design(blueprint: Blueprint, rig: Rig, wary: bool, samples: Samples, settings: Settings, clock: Clock) -> Pipeline:
    """Complete the blueprint, say what was chosen, and build it."""
    follower = find_follower(samples, rig) if settings.crop == "auto" else None
    rig.found &= follower is None
    poses, views, calibrated = distinct_poses(samples.labels[: samples.training]), len(rig.found), bool(rig.found.any())

    def samples_seen(pictures_a_second: float) -> float:
        if clock.timed:
            return (clock.deadline() - time.monotonic()) * pictures_a_second / views
        return settings.epochs * samples.training if settings.epochs else 16 * DEFAULT_STEPS

    pretrained = settings.pretrained
    if pretrained is None:
        wanted = not calibrated and (poses < FEW or follower is not None)
        pretrained = wanted and samples_seen(RESNET_PICTURES_A_SECOND) > RESNET_PICTURES
    by_rote = poses < FEW and samples_seen(OWN_PICTURES_A_SECOND) > REPEATS * poses
    transforms = replace(
        blueprint.transforms,
        side=settings.resize or (CROWDED_SIDE if calibrated and views > MANY_VIEWS else blueprint.transforms.side),
        vigour=FOLLOWING if follower else STRONG if by_rote else 1.0,
        clutter=by_rote and calibrated and not wary,
    )
    widths = Widths(wary=wary, voting=int(rig.found.sum()) > 1, residual=True)
    blueprint = replace(
        blueprint,
        transforms=transforms,
        widths=widths if calibrated else replace(widths, close_up=()),
        model=FOLLOWER if follower else blueprint.model,
    )
    pipeline = with_resnet(blueprint, settings) if pretrained else None
    start = "pretrained ResNet-18 features" if pipeline else "a small network from scratch"
    strength = "strong" if transforms.vigour > 1 else "light"
    log.info(f"Chose {start}, and {strength} augmentation, for about {poses} distinct poses.")
    pipeline = pipeline or Pipeline(blueprint)
    if isinstance(pipeline.network, Follower) and follower:
        log.info(f"Camera {blueprint.views[follower[0]].name!r} is cropped to the keypoints, and is used as such.")
        labels = samples.labels[: samples.training]
        pipeline.network.fit(*follower, labels[labels.isfinite().all((1, 2))])
    return pipeline


def distinct_poses(labels: Tensor) -> int:
    """Count labels (N, K, 3) in time order, of which each counts as far as it has moved towards an unrelated pose."""
    steps, spread = (
        moves.square().nanmean((1, 2)).sqrt() for moves in (labels.diff(dim=0), labels - labels.nanmean(0))
    )
    return 1 + round(float((steps / (0.7 * spread.nanmean())).clamp(max=1).nan_to_num(1).sum()))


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
