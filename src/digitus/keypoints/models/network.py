"""What every network has in common. Shapes: B samples, V views, K keypoints."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms

TAIL = 10  # in sigmas: past this, an error is more likely a wrong label than a hard sample


@dataclass(frozen=True)
class Points:
    """Keypoints, less the labels' centre and over their spread."""

    mean: Tensor  # (B, K, 3)
    log_sigma: Tensor  # (B, K, 3), or (B, K, 1) for all axes


@dataclass(frozen=True)
class NetworkOutput:
    """Points, and what a network thought of the views."""

    points: Points
    used: Tensor  # (B, V)
    faults: Tensor  # (B, V), sums of `Fault`
    least_sigma: Tensor  # (B, K, 3), the least sigma that those leave

    @staticmethod
    def unchallenged(points: Points, present: Tensor) -> NetworkOutput:
        return NetworkOutput(
            points, present, torch.zeros_like(present, dtype=torch.int64), torch.zeros_like(points.mean)
        )


class Losses(NamedTuple):
    """What a network made of a batch in training."""

    loss: Tensor
    points: Tensor  # (B, K, 3)
    difficulty: Tensor | None = None  # (B,), where the network can tell it without trusting the labels


class Network(nn.Module):
    """Takes pictures (B, V, H, W, 4), their motion (B, V, 3, 3) and who is present (B, V) to points."""

    allows_for_gaps = True  # whether its sigma allows for a view, or a view's depth, that is missing

    def __init__(self, rig: Rig, transforms: Transforms) -> None:
        super().__init__()
        self.rig, self.transforms = rig, transforms

    def forward(self, pictures: Tensor, motion: Tensor, present: Tensor) -> NetworkOutput:
        raise NotImplementedError

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Losses:
        """Score a batch against labels (B, K, 3), which may be NaN. `kind` is that of `penalty`."""
        raise NotImplementedError

    def fit_limits(self, pictures: Tensor, motion: Tensor, present: Tensor, without_background: Tensor) -> None:
        """Fit the limits of the network's own health checks to held-out pictures.

        `without_background` (V,) tells the views that `PictureChecks` can say little about.
        """


def penalty(error: Tensor, kind: str) -> Tensor:
    """Return what each error (..., 3) costs."""
    if kind == "distance":
        return (error.square().sum(-1) + 1e-8).sqrt()
    costs = {"mse": F.mse_loss, "l1": F.l1_loss, "huber": F.smooth_l1_loss}
    return costs[kind](error, torch.zeros_like(error), reduction="none").mean(-1)


def laplace(error: Tensor, log_sigma: Tensor) -> Tensor:
    """Return the negative log likelihood of errors (..., R), which teaches a network to know how wrong it is."""
    return ((TAIL + 1) * (error.abs() * (-log_sigma).exp() / TAIL).log1p() + log_sigma).mean(-1)


def bounded(log_sigma: Tensor) -> Tensor:
    """Keep a sigma between e⁻⁷ and e³, smoothly."""
    return 5 * torch.tanh((log_sigma + 2) / 5) - 2
