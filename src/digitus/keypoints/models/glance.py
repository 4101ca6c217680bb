"""The first look: each whole window at low resolution."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import cells, grid, project
from digitus.keypoints.models.fusion import bounded
from digitus.keypoints.models.layers import Head, conv, full_precision
from digitus.keypoints.models.network import Points
from digitus.keypoints.models.trunks import Trunk

SUMMARY = 16  # channels of the coarsest map that the direct guess reads


@dataclass(frozen=True)
class Glanced:
    pixels: Tensor  # (B, V, K, 2), in the windows
    readings: Tensor  # (B, V, K, 3): a depth, and two log sigmas
    features: Tensor  # (B, V, K, C), from where each keypoint was seen
    log_heat: Tensor  # (B, V, K, cells²)
    told: Tensor  # (B, V, many), for the direct guess


class Glance(nn.Module):
    """One network, shared by the views, points at each keypoint. A direct guess covers what no camera sees."""

    def __init__(self, views: int, keypoints: int, side: int, trunk: Trunk) -> None:
        super().__init__()
        self.stem, middle, coarse = trunk.stem, trunk.middle, trunk.coarse
        self.cells = side // 8
        self.place = nn.Parameter(torch.zeros(views, self.cells, self.cells, middle))  # tells which view, and where
        self.deep = trunk.deep
        self.back, self.merge = conv(coarse, middle, 1), conv(middle, middle)
        self.heat = Head(middle, 3 * keypoints)  # each cell's logit, and the keypoint's offset from the cell
        self.read = nn.Parameter(torch.zeros(keypoints, middle, 3))
        self.summary = conv(coarse, SUMMARY, 1)
        self.gist = nn.Linear(views * (SUMMARY * (side // 16) ** 2 + 2 * keypoints + 6), 128)
        self.guess = Head(128, 4 * keypoints)
        nn.init.normal_(self.heat.weight, std=0.5 / middle**0.5)

    def forward(self, images: Tensor, jitter: Tensor) -> Glanced:
        """`images` (B × V, 4, side, side) were cut out of their windows by the similarities `jitter` (B, V, 3, 3)."""
        views, keypoints = len(self.place), len(self.read)
        middle = self.stem(images).permute(0, 2, 3, 1)
        middle = (middle.unflatten(0, (-1, views)) + self.place.to(middle.dtype)).flatten(0, 1).permute(0, 3, 1, 2)
        coarse = self.deep(middle)
        middle = self.merge(middle + F.interpolate(self.back(coarse), scale_factor=2.0))
        summary = self.summary(coarse).permute(0, 2, 3, 1).flatten(1).unflatten(0, (-1, views))
        with full_precision(images):
            middle = middle.permute(0, 2, 3, 1).flatten(1, 2).unflatten(0, (-1, views)).float()  # (B, V, cells², C)
            maps = self.heat(middle).mT.unflatten(2, (keypoints, 3))
            log_heat = maps[..., 0, :].log_softmax(-1)
            heat = log_heat.clamp(min=-30).exp()  # denormal numbers would slow every product
            offsets = (heat[..., None, :] * maps[..., 1:, :]).sum(-1) / self.cells
            pixels = project(jitter, heat @ grid(self.cells, self.cells, images.device) + offsets)
            features = heat @ middle
            moved = (jitter - torch.eye(3, device=images.device))[..., :2, :]
            told = torch.cat([summary.float(), 3 * pixels.flatten(2), 5 * moved.flatten(2).clamp(-0.5, 0.5)], -1)
            return Glanced(pixels, (features[..., None] * self.read).sum(-2), features, log_heat, told)

    def guessed(self, glanced: Glanced, present: Tensor) -> Points:
        """Guess the keypoints straight from the views that are `present` (B, V)."""
        guess = self.guess(F.silu(self.gist((glanced.told * present[..., None]).flatten(1)))).unflatten(1, (-1, 4))
        return Points(guess[..., :3], bounded(guess[..., 3:] - 1))

    def heat_loss(self, log_heat: Tensor, spots: Tensor) -> Tensor:
        """Return the cross-entropy (B, V, K) against a small blob at each spot that is in the picture."""
        away = (spots[..., None] - cells(self.cells, spots.device)) * (self.cells / 2)
        across, down = (-2 * away.square()).clamp(min=-15).softmax(-1).unbind(-2)
        blob = (down[..., :, None] * across[..., None, :]).flatten(-2)
        return -(blob * log_heat).sum(-1) * (spots.abs() < 1).all(-1)
