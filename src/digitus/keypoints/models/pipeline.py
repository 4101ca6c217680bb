"""The one stateless module that goes from raw frames to points. Training, prediction and export all run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.models.faults import Fault
from digitus.keypoints.models.follower import Follower
from digitus.keypoints.models.glancer import Widths
from digitus.keypoints.models.lookout import Lookout
from digitus.keypoints.models.network import Network
from digitus.keypoints.models.regressor import Regressor, channels_of, small_cnn
from digitus.keypoints.models.transforms import Transforms
from digitus.keypoints.models.triangulator import Triangulator
from digitus.keypoints.models.trunks import backbone
from digitus.keypoints.preprocess.intake import Intake
from digitus.keypoints.preprocess.stabilisation import Steadier
from digitus.keypoints.preprocess.view import View

TRIANGULATOR, FOLLOWER, SMALL, OWN = "triangulator", "follower", "small", "own"  # any other model is one of timm's
CLASH = 0.6  # of the least distance between two keypoints in training, which only a mistake comes under
STILL = 2**-13  # the spread that is given to a coordinate which never moved in training


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a pipeline, short of its weights."""

    cameras: tuple[str, ...]  # all that the training data had
    views: tuple[View, ...]  # those that the model uses
    keypoints: tuple[str, ...]
    steadied: bool
    transforms: Transforms
    model: str
    widths: Widths | None = None  # of the triangulator or the follower
    watchful: bool = False  # whether it looks out for faulty cameras; runs of format 1 did not learn what is usual


class Answer(NamedTuple):
    points: Tensor  # (B, K, 3), in the labels' frame and unit; NaN for a sample with no frames
    sigma: Tensor  # (B, K, 3)
    used: Tensor  # (B, V) bool
    faults: Tensor  # (B, V), sums of `Fault`


class Pipeline(nn.Module):
    """Intake, steadying, a lookout and a network, which works on centred and scaled labels."""

    centre: Tensor
    scale: Tensor
    sigma_scale: Tensor
    label_mean: Tensor
    label_spread: Tensor
    least_apart: Tensor

    def __init__(self, blueprint: Blueprint, module: nn.Module | None = None, pretrained: bool = False) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.intake = Intake(blueprint.views)
        self.steadier = Steadier(self.intake.sizes) if blueprint.steadied else None
        self.lookout = Lookout(blueprint.views, self.intake.sizes) if blueprint.watchful else None
        self.network = build_network(blueprint, self.intake.sizes, module, pretrained)
        self.register_buffer("centre", torch.zeros(3))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("sigma_scale", torch.ones(()))  # measured on the held-out frames
        for name in ("label_mean", "label_spread"):  # what is known without looking
            self.register_buffer(name, torch.zeros(len(blueprint.keypoints), 3), persistent=blueprint.watchful)
        self.register_buffer("least_apart", torch.zeros(2 * [len(blueprint.keypoints)]), persistent=blueprint.watchful)

    def learn_labels(self, labels: Tensor) -> None:
        """Note from the training labels (N, K, 3) where the keypoints go, and how near each two can come."""
        self.label_mean = labels.nanmean(0)
        self.label_spread = (labels - self.label_mean).square().nanmean(0).sqrt().clamp(min=STILL)
        nearest = [(labels - one[:, None]).norm(dim=-1).nan_to_num(torch.inf).amin(0) for one in labels.unbind(1)]
        self.least_apart = CLASH * torch.stack(nearest).nan_to_num(posinf=0)

    def forward(self, rgb: Sequence[Tensor | None], depth: Sequence[Tensor | None], present: Tensor) -> Answer:
        """Take each camera's colour (B, H, W, 3) uint8 and depth (B, H, W) float32, and who is present (B, V)."""
        return self.answer(self.intake(rgb, depth), present)

    def answer(self, pictures: Tensor, present: Tensor) -> Answer:
        """Carry on from the intake's pictures."""
        motion, match = steady(self.steadier, pictures)
        faults, believed = torch.zeros_like(present, dtype=torch.int64), present
        if self.lookout is not None:
            pictures, faults = self.lookout(pictures, match)
            faults, believed = faults * present, present & ~self.lookout.fatal(faults)
        found = self.network(pictures, motion, believed)
        used, points, faults = found.used, found.points.mean, faults + found.faults
        sigma = torch.maximum(found.points.log_sigma.exp() * self.sigma_scale, found.doubt)
        clashing = ((points[:, None] - points[:, :, None]).square().sum(-1) < self.least_apart.square()).any(-1, True)
        sigma = torch.maximum(sigma, clashing * self.label_spread)  # one of the two was mistaken for the other
        if not self.network.copes:
            lacking = (~used | (faults >= Fault.DEPTH)).any(1)[:, None, None]
            sigma = torch.maximum(sigma, lacking * self.label_spread)
        seeing = used.any(1)[:, None, None] & (self.label_spread != STILL)
        points, sigma = torch.where(seeing, points, self.label_mean), torch.where(seeing, sigma, self.label_spread)
        empty = torch.where(present.any(1), 0.0, torch.nan)[:, None, None]
        return Answer(points * self.scale + self.centre + empty, sigma * self.scale + empty, used, faults)


def build_network(blueprint: Blueprint, sizes: Tensor, module: nn.Module | None, pretrained: bool) -> Network:
    keypoints, channels = len(blueprint.keypoints), len(channels_of(blueprint.views))
    if blueprint.widths is not None:
        kind = Follower if blueprint.model == FOLLOWER else Triangulator
        return kind(sizes, blueprint.transforms, keypoints, blueprint.widths, pretrained)
    if blueprint.model == SMALL:
        module = small_cnn(channels, blueprint.transforms.side, 3 * keypoints)
    elif blueprint.model != OWN:
        module = backbone(blueprint.model, channels, 3 * keypoints, pretrained)
    elif module is None:
        raise InputError(
            "This run is of your own nn.Module, and holds no code. Open it with digitus.load(run, module)."
        )
    return Regressor(sizes, blueprint.transforms, blueprint.views, module)


def steady(steadier: Steadier | None, pictures: Tensor) -> tuple[Tensor, Tensor]:
    """Return each picture's motion (B, V, 3, 3) and its match with the background (B, V), which need a steadier."""
    if steadier is None:
        still = torch.eye(3, device=pictures.device).expand(*pictures.shape[:2], 3, 3)
        return still, torch.zeros_like(still[..., 0, 0])
    return steadier.forward(pictures)
