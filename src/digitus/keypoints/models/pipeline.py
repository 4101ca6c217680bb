"""The one stateless module that goes from raw frames to points. Training, prediction and export all run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from digitus.errors import InputError
from digitus.keypoints.geometry.steadying import Steadier
from digitus.keypoints.models.intake import Intake
from digitus.keypoints.models.network import Network
from digitus.keypoints.models.regressor import Regressor, backbone, channels_of, small_cnn
from digitus.keypoints.models.transforms import Transforms
from digitus.keypoints.models.triangulator import Triangulator, Widths
from digitus.keypoints.models.view import View

TRIANGULATOR, SMALL, OWN = "triangulator", "small", "own"  # any other model is one of timm's


@dataclass(frozen=True)
class Blueprint:
    """All that it takes to build a pipeline, short of its weights."""

    cameras: tuple[str, ...]  # all that the training data had
    views: tuple[View, ...]  # those that the model uses
    keypoints: tuple[str, ...]
    steadied: bool
    transforms: Transforms
    model: str
    widths: Widths | None = None  # of the triangulator


class Answer(NamedTuple):
    points: Tensor  # (B, K, 3), in the labels' frame and unit; NaN for a sample with no frames
    sigma: Tensor  # (B, K, 3)
    used: Tensor  # (B, V) bool


class Pipeline(nn.Module):
    """Intake, steadying and a network, which works on centred and scaled labels."""

    centre: Tensor
    scale: Tensor
    sigma_scale: Tensor

    def __init__(self, blueprint: Blueprint, module: nn.Module | None = None, pretrained: bool = False) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.intake = Intake(blueprint.views)
        self.steadier = Steadier(self.intake.sizes) if blueprint.steadied else None
        self.network = build_network(blueprint, self.intake.sizes, module, pretrained)
        self.register_buffer("centre", torch.zeros(3))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("sigma_scale", torch.ones(()))  # measured on the held-out frames

    def forward(self, rgb: Sequence[Tensor | None], depth: Sequence[Tensor | None], present: Tensor) -> Answer:
        """Take each camera's colour (B, H, W, 3) uint8 and depth (B, H, W) float32, and who is present (B, V)."""
        return self.answer(self.intake(rgb, depth), present)

    def answer(self, pictures: Tensor, present: Tensor, motion: Tensor | None = None) -> Answer:
        """Carry on from the intake's pictures, and from their motion if it is known."""
        found = self.network(pictures, steady(self.steadier, pictures) if motion is None else motion, present)
        blind = torch.where(present.any(1), 0.0, torch.nan)[:, None, None]
        sigma = found.log_sigma.exp() * self.sigma_scale
        return Answer(found.mean * self.scale + self.centre + blind, sigma * self.scale + blind, present.clone())


def build_network(blueprint: Blueprint, sizes: Tensor, module: nn.Module | None, pretrained: bool) -> Network:
    keypoints, channels = len(blueprint.keypoints), len(channels_of(blueprint.views))
    if blueprint.widths is not None:
        return Triangulator(sizes, blueprint.transforms, keypoints, blueprint.widths)
    if blueprint.model == SMALL:
        module = small_cnn(channels, blueprint.transforms.side, 3 * keypoints)
    elif blueprint.model != OWN:
        module = backbone(blueprint.model, channels, 3 * keypoints, pretrained)
    elif module is None:
        raise InputError(
            "This run is of your own nn.Module, and holds no code. Open it with digitus.load(run, module)."
        )
    return Regressor(sizes, blueprint.transforms, blueprint.views, module)


def steady(steadier: Steadier | None, pictures: Tensor) -> Tensor:
    """Return each picture's motion (B, V, 3, 3), which is none without a steadier."""
    if steadier is None:
        return torch.eye(3, device=pictures.device).expand(*pictures.shape[:2], 3, 3)
    return steadier.forward(pictures)
