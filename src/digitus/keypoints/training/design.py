"""Building the model for a data set: what it is made of, chosen from the data and the time, and its fitted parts."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.calibration.handover import Placement
from digitus.keypoints.calibration.self_calibration import FoundCameras
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.geometry.warps import box
from digitus.keypoints.io.dataset import find_name
from digitus.keypoints.models.crop_layout import lay_out, mingling_fingers
from digitus.keypoints.models.health import PictureChecks
from digitus.keypoints.models.lifter import Lifter
from digitus.keypoints.models.pipeline import AUTO, GEOMETRIC, LIFTER, TRIANGULATOR, VOTER, ModelConfig, Pipeline
from digitus.keypoints.models.regressor import Regressor, to_distance
from digitus.keypoints.models.rig import Rig, fit_rig
from digitus.keypoints.models.transforms import Transforms, recolour
from digitus.keypoints.models.triangulator import Architecture
from digitus.keypoints.models.trunks import small_trunk
from digitus.keypoints.models.virtual_cameras import RealCameras
from digitus.keypoints.models.voter import Voter
from digitus.keypoints.models.voting import VoterArchitecture
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import distinct_poses, spread_out
from digitus.keypoints.preprocess.stabilisation import camera_motion
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.training import transfer
from digitus.keypoints.training.budget import USUAL_CROPS, ComputeBudget
from digitus.keypoints.training.landmarks import choose_links
from digitus.keypoints.training.plan import MANY_VIEWS, choose_transforms
from digitus.keypoints.training.settings import Settings

LAID_OUT = 2048  # samples, to whose labels a voter's crops are fitted
HEALTH_FRAMES = 384  # from which the health checks learn what is usual

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DesignConfig:
    """How the default model follows the data and the time."""

    few_poses: int = 2000  # distinct ones, under which pretrained features help
    repeats: int = 24  # of each pose, after which a network begins to overfit
    strong: float = 2.0  # the strength of augmentation against that
    strongest: float = 4.0  # and for a subject that is cropped, and so may be at any angle
    crowded_loss: int = 32  # of the input's side: with many views, more steps are worth more than detail
    least_side: int = 64  # below which fingers merge
    resnet_gain: int = 32  # of that side, since its features were learned on larger pictures
    resnet_samples: float = 2500  # that a ResNet must get through to repay its cost
    resnet_cost: float = 6  # of a sample, over that of the usual model
    lone_crop_gain: int = 16  # of a voter's side, where one crop must show both the workspace and the detail
    looks: int = 2  # of a voter at a hand. The second rescues a first that was aimed far off
    voter_trunk: tuple[int, int, int] = 32, 64, 128  # channels, where there are no pretrained weights


DESIGN = DesignConfig()


def build_pipeline(
    samples: Samples,
    found: FoundCameras,
    settings: Settings,
    budget: ComputeBudget,
    module: nn.Module | None = None,
) -> Pipeline:
    """Return a model that is ready for its first step."""
    views, transforms = samples.preprocessor.views, choose_transforms(settings)
    rig = fit_rig(samples, found, asked_windows(views, settings), network_input(settings.model, transforms))
    checks = fit_picture_checks(samples)
    transforms = replace(transforms, bgr=bool(checks.colour_blind.any()) and not transforms.grey)
    config = for_samples(ModelConfig((), views, (), False, transforms, settings.model), samples)
    build = partial(Pipeline, module=module, rig=rig, stabiliser=samples.stabiliser, picture_checks=checks)
    torch.default_generator.manual_seed(settings.seed)
    if wants_voter(samples, found, rig, settings):
        pipeline = design_voter(config, build, samples, found, rig, settings, budget)
    elif settings.model in GEOMETRIC:
        without_background = bool(checks.without_background.any())
        pipeline = design(config, build, samples, found, settings, budget, bool(rig.found.any()), without_background)
    else:
        pipeline = build(config, pretrained=bool(settings.pretrained))
    pipeline.fit_labels(samples)
    if isinstance(pipeline.network, Regressor):
        if settings.target == "mm":
            unit = 1 / (MILLIMETRES[settings.label_unit] * samples.scale)
            pipeline.network.answer_in(unit, -samples.centre / samples.scale)
        require_fit(pipeline, samples)
    return pipeline


def carry_over(earlier: Pipeline, samples: Samples, found: FoundCameras, module: nn.Module | None) -> Pipeline:
    """Return an earlier model for these samples, which are scaled as its own were, and for their cameras."""
    config, found = earlier.config, transfer.with_earlier_cameras(found, earlier, samples)
    windows = transfer.followed_windows(earlier, samples, found.cameras)
    rig = fit_rig(samples, found, windows, network_input(config.model, config.transforms))
    config = for_samples(config, samples)
    if config.voter:
        cameras = real_cameras(samples, found)
        config = replace(config, voter=replace(config.voter, placements=cameras.rotations.shape[1]))
    pipeline = Pipeline(
        config, module, rig=rig, stabiliser=samples.stabiliser, picture_checks=fit_picture_checks(samples)
    )
    if config.voter:
        pipeline.network.cameras = cameras
    pipeline.fit_labels(samples)
    transfer.take_over(pipeline, earlier)
    return pipeline


def for_samples(config: ModelConfig, samples: Samples) -> ModelConfig:
    """Fill in what the data decide of a model's config."""
    return replace(
        config,
        cameras=tuple(samples.dataset.cameras),
        views=samples.preprocessor.views,
        keypoints=tuple(samples.dataset.keypoints),
        stabilised=samples.stabiliser is not None,
        sessions=len(samples.stabiliser.sessions()) if samples.stabiliser else 1,
    )


def asked_windows(views: tuple[View, ...], settings: Settings) -> list[Tensor | None]:
    """Return the window that the settings give each view, or None where it is to be found."""
    crops = settings.crop if isinstance(settings.crop, dict) else {}
    boxes = {find_name(name, [view.name for view in views], "--crop"): crop for name, crop in crops.items()}
    windows: list[Tensor | None] = []
    for place, view in enumerate(views):
        (height, width), side = view.raw_shape, settings.center_crop
        centred = ((width - side) // 2, (height - side) // 2, side, side) if side else None
        if crop := boxes.get(place) or centred or ((0, 0, width, height) if settings.crop == "whole" else None):
            corner, extent = torch.tensor(crop).view(2, 2)
            if (corner < 0).any() or (corner + extent > torch.tensor([width, height])).any():
                raise InputError(f"The crop {crop} does not fit camera {view.name!r}, which is {width}×{height}.")
        windows.append(box((corner + extent / 2) / view.shrink - 0.5, extent / 2 / view.shrink) if crop else None)
    return windows


def network_input(model: str, transforms: Transforms) -> Callable[[Tensor], Tensor]:
    """Return what turns pixels (..., 4) into the values that a kind of model reads."""
    encode = Tensor.sqrt if model in (*GEOMETRIC, LIFTER) else to_distance
    return lambda pixels: encode(recolour(pixels, transforms, False))


def real_cameras(samples: Samples, found: FoundCameras) -> RealCameras:
    views = samples.preprocessor.views
    pairs = zip(found.placements or [()] * len(views), found.cameras, strict=True)
    placed = [own or [Placement(one, torch.eye(3))] if one else [] for own, one in pairs]
    cameras = RealCameras(samples.preprocessor.sizes, max(1, *map(len, placed)))
    for place, view in enumerate(views):
        if placed[place]:
            cameras.place(place, view, placed[place], samples.centre, samples.scale)
    return cameras


def suits_voter(samples: Samples, settings: Settings) -> bool:
    """Tell whether the model is to be the voter, if there are calibrated cameras for it."""
    if settings.model != AUTO:
        return settings.model == VOTER
    return not (settings.own_crops or mingling_fingers(spread_out(samples.labels[: samples.training], LAID_OUT)))


def wants_voter(samples: Samples, found: FoundCameras, rig: Rig, settings: Settings) -> bool:
    if settings.model == VOTER and (settings.own_crops or not rig.found.any()):
        cause = "chooses its own crops" if settings.own_crops else "needs a fixed camera, and none was found"
        raise InputError(f"--model voter {cause}. Give --model triangulator.")
    return settings.model == VOTER or (any(found.placements) and suits_voter(samples, settings))


def design_voter(
    config: ModelConfig,
    build: Callable[..., Pipeline],
    samples: Samples,
    found: FoundCameras,
    rig: Rig,
    settings: Settings,
    budget: ComputeBudget,
) -> Pipeline:
    """Place the voter's cameras and crops, build it, and say what was chosen."""
    cameras, some = real_cameras(samples, found), spread_out(torch.arange(samples.training), LAID_OUT)
    size, depth = budget.voter_size, bool(rig.depth_rows.any())
    side = settings.resize or size.side
    layout = lay_out(cameras, rig.found, samples.labels[some], samples.motion[some], side, depth)
    if not (layout.hands or settings.resize):
        side += DESIGN.lone_crop_gain
    # A close crop must allow for the wide one's error. A wide one is disturbed only against overfitting.
    strength = min((1 if layout.hands else 0.5) * max(budget.crops / USUAL_CROPS, 1) ** 0.25, DESIGN.strong)
    config = replace(config, model=VOTER, transforms=replace(config.transforms, side=side, strength=strength))
    placements, links = cameras.rotations.shape[1], choose_links(samples)
    architecture = VoterArchitecture(None, layout.hands, placements, depth, links, size.widths, DESIGN.looks)
    pipeline = (
        None if settings.pretrained is False else if_pretrained(replace(config, voter=architecture), build, settings)
    )
    start = "pretrained ResNet-18 features" if pipeline else "a small network from scratch"
    pipeline = pipeline or build(replace(config, voter=replace(architecture, trunk=small_trunk(*DESIGN.voter_trunk))))
    voter, crops = pipeline.network, "a wide and a close crop" if layout.hands else "one crop"
    assert isinstance(voter, Voter)
    voter.cameras, voter.targets, voter.radii = cameras, layout.targets, layout.radii
    log.info(f"Chose the voter, on {start}, with {crops} of each view.")
    return pipeline


def design(
    config: ModelConfig,
    build: Callable[..., Pipeline],
    samples: Samples,
    found: FoundCameras,
    settings: Settings,
    budget: ComputeBudget,
    calibrated: bool,
    without_background: bool,
) -> Pipeline:
    """Complete the default model's config, build it, and say what was chosen."""
    labels, framing = samples.labels[: samples.training], found.framing
    poses, size, pretrained = distinct_poses(labels), budget.size, settings.pretrained
    if pretrained is None:
        wanted = not calibrated and (poses < DESIGN.few_poses or framing is not None)
        pretrained = wanted and budget.samples > DESIGN.resnet_samples * (DESIGN.resnet_cost if budget.timed else 1)
    overfits, crowded = budget.samples > DESIGN.repeats * poses, calibrated and len(config.views) > MANY_VIEWS
    transforms = replace(
        config.transforms,
        side=settings.resize or (max(size.side - DESIGN.crowded_loss, DESIGN.least_side) if crowded else size.side),
        strength=DESIGN.strongest if framing else DESIGN.strong if overfits else 1.0,
        clutter=overfits and calibrated and not without_background,
    )
    architecture = Architecture(
        small_trunk(*size.trunk), size.refiner if calibrated else (), scores_features=without_background
    )
    config = replace(
        config, transforms=transforms, architecture=architecture, model=LIFTER if framing else TRIANGULATOR
    )
    pipeline = with_resnet(config, build, settings) if pretrained else None
    start = "pretrained ResNet-18 features" if pipeline else "a small network from scratch"
    pipeline = pipeline or build(config)
    side, strength = pipeline.config.transforms.side, "strong" if transforms.strength > 1 else "light"
    log.info(f"Chose {start} at {side}×{side}, and {strength} augmentation, for about {poses} distinct poses.")
    if isinstance(pipeline.network, Lifter) and framing:
        log.info(f"Camera {config.views[framing.view].name!r} is cropped to the keypoints, and is used as such.")
        pipeline.network.fit(framing, labels[labels.isfinite().all((1, 2))])
    return pipeline


def with_resnet(config: ModelConfig, build: Callable[..., Pipeline], settings: Settings) -> Pipeline | None:
    """Build the triangulator or the lifter on a pretrained ResNet."""
    assert config.architecture is not None
    transforms = replace(config.transforms, side=settings.resize or config.transforms.side + DESIGN.resnet_gain)
    architecture = replace(config.architecture, trunk=None)
    return if_pretrained(replace(config, transforms=transforms, architecture=architecture), build, settings)


def if_pretrained(config: ModelConfig, build: Callable[..., Pipeline], settings: Settings) -> Pipeline | None:
    """Build with pretrained weights, unless that was only our wish and they cannot be had."""
    try:
        return build(config, pretrained=True)
    except InputError as error:
        if settings.pretrained:
            raise
        log.warning(f"Pretrained features would help here, but training starts from scratch. {error}")
        return None


def fit_picture_checks(samples: Samples) -> PictureChecks:
    checks = PictureChecks(samples.preprocessor.views, samples.preprocessor.sizes)
    batches = map(samples.take, spread_out(torch.arange(samples.training), HEALTH_FRAMES).split(16))
    checks.fit((some, *camera_motion(samples.stabiliser, some), present) for some, _, present, _ in batches)
    return checks


@torch.no_grad()
def require_fit(pipeline: Pipeline, samples: Samples) -> None:
    """Try a regressor once, since others' networks have demands of their own."""
    config, (*inputs, labels) = pipeline.config, samples.take(torch.arange(2))
    try:
        shape = pipeline.eval().network(*inputs).mean.shape
        cause = f"it gives {3 * shape[1]}"
    except (RuntimeError, AssertionError, ValueError) as error:
        shape, cause = None, str(error).partition("\n")[0]
    if shape != labels.shape:
        side, channels = config.transforms.side, len(pipeline.network.channels)  # type: ignore[arg-type]
        raise InputError(
            f"The model must take (B, {channels}, {side}, {side}) to {labels[0].numel()} numbers a sample, but "
            f"{cause}. Change the model, or --resize."
        )
