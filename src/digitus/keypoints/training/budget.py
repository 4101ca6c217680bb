"""How much training a run can afford, and the size of model that makes the most of it."""

import time
from dataclasses import dataclass

from accelerate import Accelerator

from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.hardware import product_speed
from digitus.keypoints.training.settings import Settings

DEFAULT_STEPS = 4000
AMPLE = 16 * DEFAULT_STEPS  # samples, for which the usual rates are meant
MOST_LR_SCALE = 2.7
USUAL_CROPS = 8000  # for which a voter's rate and augmentation are meant: two minutes on two cores

# On two cores that multiply matrices at this many FLOP/s, a sample takes the usual model these seconds.
USUAL_SPEED = 180e9
SAMPLE_SECONDS, VIEW_SECONDS = 2.5e-3, 1.7e-3
CROP_SECONDS = 8e-3  # and a crop takes a voter these


@dataclass(frozen=True)
class Size:
    side: int  # of the heatmap network's pictures
    trunk: tuple[int, ...]  # these two are channels
    refiner: tuple[int, ...]


USUAL = Size(96, (32, 64, 96), (32, 64))
SIZES = {  # by the fewest samples at which each is worth its cost
    0: Size(64, (24, 48, 64), (16, 32)),
    4_000: Size(64, (32, 64, 96), (32, 64)),
    9_000: USUAL,
    110_000: Size(112, (32, 64, 128), (32, 64)),
}


@dataclass(frozen=True)
class VoterSize:
    side: int
    widths: tuple[float, float, float]  # the share of each of the ResNet's stages that pruning leaves


USUAL_VOTER = VoterSize(96, (0.5, 0.5, 0.5))
VOTER_SIZES = {  # by the fewest crops at which each is worth its cost
    0: VoterSize(64, (0.5, 0.25, 0.25)),
    4_000: VoterSize(80, (0.5, 0.25, 0.25)),
    20_000: USUAL_VOTER,
    120_000: VoterSize(112, (1, 1, 1)),
}


@dataclass(frozen=True)
class ComputeBudget:
    samples: float  # that the usual model would get through
    timed: bool  # or else the steps are counted, and a smaller model would get no more of them
    crops: float  # that a voter on a ResNet would get through

    @property
    def size(self) -> Size:
        return SIZES[max(least for least in SIZES if least <= self.samples)] if self.timed else USUAL

    @property
    def voter_size(self) -> VoterSize:
        return VOTER_SIZES[max(least for least in VOTER_SIZES if least <= self.crops)] if self.timed else USUAL_VOTER

    @property
    def lr_scale(self) -> float:
        """The factor on the learning rate. Few steps must be long ones."""
        return min(max((AMPLE / max(self.samples, 1)) ** 0.45, 1), MOST_LR_SCALE) if self.timed else 1

    @property
    def voter_lr_scale(self) -> float:
        return float(min((USUAL_CROPS / max(self.crops, 1)) ** 0.3, 1))


def compute_budget(
    settings: Settings, samples: int, views: int, clock: Clock, accelerator: Accelerator
) -> ComputeBudget:
    """Return what is left for training on this many samples."""
    if not clock.timed:
        count = settings.epochs * samples if settings.epochs else AMPLE
        return ComputeBudget(count, False, count)
    # Half of a step is small operations, so it gains much less than large products do.
    pace = accelerator.num_processes * (product_speed(accelerator) / USUAL_SPEED) ** 0.5
    seconds = max(clock.deadline() - time.monotonic(), 0)
    return ComputeBudget(pace * seconds / (SAMPLE_SECONDS + views * VIEW_SECONDS), True, pace * seconds / CROP_SECONDS)
