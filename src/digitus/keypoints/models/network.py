"""What every network has in common. Shapes: B samples, V views, K keypoints."""

from dataclasses import dataclass
from typing import Any, NamedTuple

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
    correlation: Tensor | None = None  # (B, K, 3, 3) between the axes' errors; None if there is none

    @staticmethod
    def of(mean: Tensor, covariance: Tensor) -> Points:
        variance = (covariance * torch.eye(3, device=mean.device)).sum(-1)
        sigma = variance.sqrt()
        return Points(mean, 0.5 * variance.log(), covariance / (sigma[..., None] * sigma[..., None, :]))


@dataclass(frozen=True)
class Observations:
    """R planes in which each view places each keypoint, and how far it expects to be off."""

    planes: Tensor  # (B, V, K, R, 4), with unit normals
    log_sigma: Tensor  # (B, V, K, R)

    def __add__(self, other: Observations) -> Observations:
        return Observations(torch.cat([self.planes, other.planes], 3), torch.cat([self.log_sigma, other.log_sigma], 3))


@dataclass(frozen=True)
class Evidence:
    """What each view shows by itself. The health checks judge the views by it, before the network fuses them."""

    state: Any  # the network's own, for `locate`
    observations: Observations | None = None
    comparable: Tensor | None = None  # (V,) the views whose observations mean something, since their camera is known
    features: Tensor | None = None  # (B, V, K, C), from where each keypoint was seen
    novelty: Tensor | None = None  # (B, V), where the network scores it: a view is not believed past 1


class Aim(NamedTuple):
    """Where a tracker expects the keypoints, so that a network can look closely without searching first."""

    points: Tensor  # (K, 3)
    known: Tensor  # (K,)


def aimed(aim: Aim | None, found: Tensor) -> Tensor:
    """Return the points that a search has `found` (..., K, 3), with the aim's in their place where it has them.

    If it has them all, an exported graph skips the search.
    """
    if aim is None:
        return found
    return torch.where(aim.known.all(), aim.points.expand_as(found), torch.where(aim.known[:, None], aim.points, found))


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

    def forward(self, pictures: Tensor, motion: Tensor, present: Tensor) -> Points:
        return self.locate(self.observe(pictures, motion, present), present)

    def camera_parameters(self) -> list[nn.Parameter]:
        """Return the weights that refine the cameras, which learn at a rate of their own."""
        return [self.rig.projections]

    def observe(self, pictures: Tensor, motion: Tensor, present: Tensor, aim: Aim | None = None) -> Evidence:
        """Look at every view, present or not. This and `locate` are traced, so they must not branch on values."""
        raise NotImplementedError

    def locate(self, evidence: Evidence, present: Tensor) -> Points:
        """Fuse what the views that are `present` show."""
        raise NotImplementedError

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Losses:
        """Score a batch against labels (B, K, 3), which may be NaN. `kind` is that of `penalty`."""
        raise NotImplementedError

    def fit_limits(self, pictures: Tensor, motion: Tensor, present: Tensor, without_background: Tensor) -> None:
        """Fit the network's own score of novelty, if it has one, to held-out pictures.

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
