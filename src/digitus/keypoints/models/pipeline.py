"""The one stateless module that goes from raw frames to points. Training, prediction and export all run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.calibration.pinhole import Pinhole, fit_pinhole, raw_projection
from digitus.keypoints.models.health import Fault, PictureChecks
from digitus.keypoints.models.lifter import Lifter
from digitus.keypoints.models.network import Network
from digitus.keypoints.models.regressor import Regressor, channels_of, small_cnn
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms
from digitus.keypoints.models.triangulator import Architecture, Triangulator
from digitus.keypoints.models.trunks import backbone
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.stabilisation import Stabiliser, camera_motion
from digitus.keypoints.preprocess.view import View

TRIANGULATOR, LIFTER, SMALL, OWN = "triangulator", "lifter", "small", "own"  # any other model is one of timm's
CLASH = 0.6  # of the least distance between two keypoints in training, which only a mistake comes under
STILL = 2**-13  # the spread that is given to a coordinate which never moved in training


@dataclass(frozen=True)
class ModelConfig:
    """All that it takes to build a pipeline, short of its weights."""

    cameras: tuple[str, ...]  # all that the training data had
    views: tuple[View, ...]  # those that the model uses
    keypoints: tuple[str, ...]
    stabilised: bool
    transforms: Transforms
    model: str
    architecture: Architecture | None = None  # of the triangulator or the lifter


class PipelineOutput(NamedTuple):
    points: Tensor  # (B, K, 3), in the labels' frame and unit; NaN for a sample with no frames
    sigma: Tensor  # (B, K, 3)
    used: Tensor  # (B, V) bool
    faults: Tensor  # (B, V), sums of `Fault`


class Pipeline(nn.Module):
    """Preprocessing, stabilisation, health checks and a network, which works on centred and scaled labels.

    The parts that were fitted to the data are given. Any that is not starts blank, for a state dict to fill.
    """

    centre: Tensor
    scale: Tensor
    sigma_scale: Tensor
    label_mean: Tensor
    label_spread: Tensor
    least_apart: Tensor

    def __init__(
        self,
        config: ModelConfig,
        module: nn.Module | None = None,
        pretrained: bool = False,
        *,
        rig: Rig | None = None,
        stabiliser: Stabiliser | None = None,
        picture_checks: PictureChecks | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.preprocessor = Preprocessor(config.views)
        self.stabiliser = (stabiliser or Stabiliser(self.preprocessor.sizes)) if config.stabilised else None
        self.picture_checks = picture_checks or PictureChecks(config.views, self.preprocessor.sizes)
        self.network = build_network(config, rig or Rig(self.preprocessor.sizes), module, pretrained)
        self.register_buffer("centre", torch.zeros(3))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("sigma_scale", torch.ones(()))  # measured on the held-out frames
        for name in ("label_mean", "label_spread"):  # what is known without looking
            self.register_buffer(name, torch.zeros(len(config.keypoints), 3))
        self.register_buffer("least_apart", torch.zeros(2 * [len(config.keypoints)]))

    def fit_labels(self, samples: Samples) -> None:
        """Note from the training labels where the keypoints go, and how near each two can come."""
        self.centre, self.scale, labels = samples.centre, samples.scale, samples.labels[: samples.training]
        self.label_mean = labels.nanmean(0)
        self.label_spread = (labels - self.label_mean).square().nanmean(0).sqrt().clamp(min=STILL)
        nearest = [(labels - one[:, None]).norm(dim=-1).nan_to_num(torch.inf).amin(0) for one in labels.unbind(1)]
        self.least_apart = CLASH * torch.stack(nearest).nan_to_num(posinf=0)

    def projection(self, view: int) -> np.ndarray | None:
        """Return the matrix (3, 4) by which the network takes labels to a view's raw pixels, if it has one."""
        rig = self.network.rig
        if not rig.found[view]:
            return None
        to_pixels = rig.windows[view].double() @ rig.projections[view].double()
        return raw_projection(to_pixels, self.config.views[view], self.centre, self.scale)

    def cameras(self) -> list[Pinhole | None]:
        """Return each view's camera as training has refined it, in the labels' frame and the raw frames' pixels."""
        centre, scale = self.centre.double().numpy(), float(self.scale)
        return [
            None if matrix is None else fit_pinhole(matrix, view.raw_shape[::-1], centre, scale)
            for place, view in enumerate(self.config.views)
            for matrix in [self.projection(place)]
        ]

    def forward(self, rgb: Sequence[Tensor | None], depth: Sequence[Tensor | None], present: Tensor) -> PipelineOutput:
        """Take each camera's colour (B, H, W, 3) uint8 and depth (B, H, W) float32, and who is present (B, V)."""
        return self.predict(self.preprocessor(rgb, depth), present)

    def predict(self, pictures: Tensor, present: Tensor) -> PipelineOutput:
        """Carry on from the preprocessor's pictures."""
        motion, match = camera_motion(self.stabiliser, pictures)
        pictures, faults = self.picture_checks(pictures, match)
        faults = faults * present
        found = self.network(pictures, motion, present & ~self.picture_checks.fatal(faults))
        used, points, faults = found.used, found.points.mean, faults + found.faults
        sigma = torch.maximum(found.points.log_sigma.exp() * self.sigma_scale, found.least_sigma)
        clashing = ((points[:, None] - points[:, :, None]).square().sum(-1) < self.least_apart.square()).any(-1, True)
        sigma = torch.maximum(sigma, clashing * self.label_spread)  # one of the two was mistaken for the other
        if not self.network.allows_for_gaps:
            lacking = (~used | (faults >= Fault.DEPTH)).any(1)[:, None, None]
            sigma = torch.maximum(sigma, lacking * self.label_spread)
        seeing = used.any(1)[:, None, None] & (self.label_spread != STILL)
        points, sigma = torch.where(seeing, points, self.label_mean), torch.where(seeing, sigma, self.label_spread)
        empty = torch.where(present.any(1), 0.0, torch.nan)[:, None, None]
        return PipelineOutput(points * self.scale + self.centre + empty, sigma * self.scale + empty, used, faults)


def build_network(config: ModelConfig, rig: Rig, module: nn.Module | None, pretrained: bool) -> Network:
    keypoints, channels = len(config.keypoints), len(channels_of(config.views))
    if config.architecture is not None:
        kind = Lifter if config.model == LIFTER else Triangulator
        return kind(rig, config.transforms, keypoints, config.architecture, pretrained)
    if config.model == SMALL:
        module = small_cnn(channels, config.transforms.side, 3 * keypoints)
    elif config.model != OWN:
        module = backbone(config.model, channels, 3 * keypoints, pretrained)
    elif module is None:
        raise InputError(
            "This run is of your own nn.Module, and holds no code. Open it with digitus.load(run, module)."
        )
    return Regressor(rig, config.transforms, config.views, module)
