"""What the default model is made of, chosen from the data and the time."""

import logging
from dataclasses import replace

from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.calibration.survey import find_follower
from digitus.keypoints.models.follower import Follower
from digitus.keypoints.models.glancer import Widths
from digitus.keypoints.models.pipeline import FOLLOWER, Blueprint, Pipeline
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.training.allowance import Allowance
from digitus.keypoints.training.plan import MANY_VIEWS
from digitus.keypoints.training.settings import Settings

FEW = 2000  # distinct poses, under which pretrained features help
REPEATS = 24  # of each pose, after which a network begins to learn them by rote
STRONG = 2.0  # the vigour of augmentation against that
FOLLOWING = 4.0  # and for a subject that is cropped, and so may be at any angle
CROWDED_LOSS, LEAST_SIDE = 32, 64  # of the glance's side: with many views, more steps are worth more than detail
RESNET_GAIN = 32  # of that side, since its features were learned on larger pictures
RESNET_SAMPLES = 2500  # that a ResNet must get through to repay its cost
RESNET_COST = 6  # of a sample, over that of the usual model

log = logging.getLogger(__name__)


def design(
    blueprint: Blueprint, rig: Rig, wary: bool, samples: Samples, settings: Settings, allowance: Allowance
) -> Pipeline:
    """Complete the blueprint, say what was chosen, and build it."""
    follower = find_follower(samples, rig) if settings.crop == "auto" else None
    rig.found &= follower is None
    poses, views, calibrated = distinct_poses(samples.labels[: samples.training]), len(rig.found), bool(rig.found.any())
    size, pretrained = allowance.size, settings.pretrained
    if pretrained is None:
        wanted = not calibrated and (poses < FEW or follower is not None)
        pretrained = wanted and allowance.samples > RESNET_SAMPLES * (RESNET_COST if allowance.timed else 1)
    by_rote = allowance.samples > REPEATS * poses
    side = max(size.side - CROWDED_LOSS, LEAST_SIDE) if calibrated and views > MANY_VIEWS else size.side
    transforms = replace(
        blueprint.transforms,
        side=settings.resize or side,
        vigour=FOLLOWING if follower else STRONG if by_rote else 1.0,
        clutter=by_rote and calibrated and not wary,
    )
    close_up = size.close_up if calibrated else ()
    widths = Widths(size.glance, close_up, wary=wary, voting=int(rig.found.sum()) > 1, residual=True)
    blueprint = replace(
        blueprint, transforms=transforms, widths=widths, model=FOLLOWER if follower else blueprint.model
    )
    pipeline = with_resnet(blueprint, settings) if pretrained else None
    start = "pretrained ResNet-18 features" if pipeline else "a small network from scratch"
    strength = "strong" if transforms.vigour > 1 else "light"
    pipeline = pipeline or Pipeline(blueprint)
    side = pipeline.blueprint.transforms.side
    log.info(f"Chose {start} at {side}×{side}, and {strength} augmentation, for about {poses} distinct poses.")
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
    transforms = replace(blueprint.transforms, side=settings.resize or blueprint.transforms.side + RESNET_GAIN)
    try:
        return Pipeline(
            replace(blueprint, transforms=transforms, widths=replace(blueprint.widths, glance=())), None, True
        )
    except InputError as error:
        if settings.pretrained:
            raise
        log.warning(f"Pretrained features would help here, but training starts from scratch. {error}")
        return None
