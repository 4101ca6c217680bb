"""What is decided once, at the start of a run, from the settings, the data and the hardware."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from digitus.errors import InputError
from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.models.pipeline import GEOMETRIC, OWN, SMALL, ModelConfig
from digitus.keypoints.models.transforms import Transforms
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.training.budget import DEFAULT_STEPS, USUAL
from digitus.keypoints.training.settings import Settings

USUAL_CHECKS = 5
MANY_VIEWS = 4  # past which a batch of our own models is halved
RATES = {"muon": 3e-3, "adam": 1e-3, "adamw": 1e-3, "sgd": 1e-2, "adagrad": 1e-2, "rmsprop": 1e-3}
RESNET_RATE = 4  # times those, since its pretrained weights are that much larger than new ones
CARRIED_RATE = 0.25  # times those, so that a short recording does not wipe out the poses that it lacks
MOMENTA = {"muon": 0.95, "adam": 0.9, "adamw": 0.9, "sgd": 0.9}
VOTER_MOMENTUM = 0.9  # of Muon, in runs that may have only a few hundred steps
VOTER_CHECKED = 16  # since predicting one sample costs a voter as much as learning from two
CAMERA_RATE = 1.2e-3
ROUGH_PX = 4  # the sigma of a calibration's projections, under which its cameras learn that much more slowly
CAMERA_WARMUP = 250  # steps. A network that cannot yet point at the keypoints would shrink their projections
SIDES = dict.fromkeys(GEOMETRIC, USUAL.side) | {SMALL: 112}


@dataclass(frozen=True)
class Plan:
    precision: str  # at the start: a run that resumes on other hardware takes what that has
    optimizer: str
    lr: float
    momentum: float
    batch_size: int  # over all processes
    steps: int | None  # None where the clock ends the run
    checks: int  # how often the held-out frames are scored
    mining: bool = False  # of hard examples, which then come up more often
    by_motion: bool = False  # whether samples come up more often the further the robot moved into them
    checked: int | None = None  # held-out samples that each check but the last scores, if not all
    camera_lr: float = CAMERA_RATE
    camera_warmup: int = 1  # steps over which the cameras begin to learn
    whitening: bool = False  # of Muon's steps


def make_plan(
    settings: Settings,
    config: ModelConfig,
    samples: int,
    lr_scale: float,
    precision: str,
    processes: int,
    calibration: Calibration | None,
    carried: bool,
) -> Plan:
    """`carried` tells that the model comes from an earlier run, and so can already point at the keypoints."""
    ours = settings.model in SIDES
    optimizer = settings.optimizer or ("muon" if ours else "adamw")
    # On a GPU too, since the rates are made for these.
    usual = 16 if len(config.views) <= MANY_VIEWS or config.voter or not ours else 8
    batch_size = settings.batch_size or max(usual, 2 * processes)
    steps = math.ceil(settings.epochs * samples / batch_size) if settings.epochs else DEFAULT_STEPS
    lr, momentum, architecture = RATES[optimizer], MOMENTA.get(optimizer, 0.0), config.architecture
    if config.voter and optimizer == "muon":
        lr, momentum = lr * lr_scale, VOTER_MOMENTUM
    elif architecture and not architecture.trunk:
        lr *= RESNET_RATE
    elif architecture and optimizer == "muon":
        lr, momentum = lr * lr_scale, 1 - (1 - momentum) * min(lr_scale, 2)
    return Plan(
        precision,
        optimizer,
        settings.lr or lr * (CARRIED_RATE if carried else 1),
        momentum if settings.momentum is None else settings.momentum,
        batch_size,
        None if settings.minutes else steps,
        settings.epochs or (checks_in(settings.minutes) if settings.minutes else USUAL_CHECKS),
        bool(architecture and architecture.refiner),
        config.voter is not None,
        VOTER_CHECKED if config.voter and settings.minutes else None,
        camera_lr(calibration, config.views),
        1 if config.voter or carried else CAMERA_WARMUP,
        config.voter is not None,
    )


def camera_lr(calibration: Calibration | None, views: Sequence[View]) -> float:
    """Gradient noise would only spoil a precise calibration, unless that holds for corrected joint angles."""
    if calibration is None or calibration.joints_off:
        return CAMERA_RATE
    errors = {one.name: one.error_px for one in calibration.cameras}
    return CAMERA_RATE * min(max((errors.get(view.name) or math.inf) for view in views) / ROUGH_PX, 1)


def checks_in(minutes: float) -> int:
    """One a minute, and a few in a shorter run. The first also shows how long the last will take."""
    return round(min(max(2, min(3 * minutes, USUAL_CHECKS), minutes), 100))


def choose_transforms(settings: Settings) -> Transforms:
    side = (
        settings.resize or SIDES.get(settings.model) or (224 if settings.model == OWN else trained_side(settings.model))
    )
    if settings.model in SIDES and side % 16:
        raise InputError(f"--resize is {side}, and the {settings.model} model needs a multiple of 16.")
    return Transforms(side, settings.grey, settings.contrast, settings.flip)


def trained_side(name: str) -> int:
    """Return the size that one of timm's backbones is made for."""
    import timm  # slow to import

    config = timm.models.get_pretrained_cfg(name.partition(".")[0])
    return config.input_size[-1] if config else 224
