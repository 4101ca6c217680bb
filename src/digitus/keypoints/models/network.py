"""What every network has in common. Shapes: B samples, V views, K keypoints."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.warps import grid
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms, recolour


@dataclass(frozen=True)
class Points:
    """Keypoints, less the labels' centre and over their spread."""

    mean: Tensor  # (B, K, 3)
    log_sigma: Tensor  # (B, K, 3), or (B, K, 1) for all axes


@dataclass(frozen=True)
class Verdict:
    """Points, and what a network thought of the views."""

    points: Points
    used: Tensor  # (B, V)
    faults: Tensor  # (B, V), sums of `Fault`
    doubt: Tensor  # (B, K, 3), the least sigma that those leave

    @staticmethod
    def unchallenged(points: Points, present: Tensor) -> Verdict:
        return Verdict(points, present, torch.zeros_like(present, dtype=torch.int64), torch.zeros_like(points.mean))


class Lesson(NamedTuple):
    """What a network made of a batch in training."""

    loss: Tensor
    points: Tensor  # (B, K, 3)
    difficulty: Tensor | None = None  # (B,), where the network can tell it without trusting the labels


class Network(nn.Module):
    """Takes pictures (B, V, H, W, 4), their motion (B, V, 3, 3) and who is present (B, V) to points."""

    copes = True  # whether its sigma allows for a view, or a view's depth, that is missing

    def __init__(self, sizes: Tensor, transforms: Transforms) -> None:
        super().__init__()
        self.rig, self.transforms = Rig(sizes), transforms

    def forward(self, pictures: Tensor, motion: Tensor, present: Tensor) -> Verdict:
        raise NotImplementedError

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Lesson:
        """Score a batch against labels (B, K, 3), which may be NaN. `kind` is that of `penalty`."""
        raise NotImplementedError

    def settle(self, pictures: Tensor, motion: Tensor, present: Tensor, without_background: Tensor) -> None:
        """Learn from held-out pictures how odd a good one can seem. The last argument is the lookout's."""

    def cut_out(self, pictures: Tensor, to_pixels: Tensor, smooth: bool) -> Tensor:
        """Return one square (B, V, side², 4) of each picture. Depth moves with colour, and is never blended."""
        spots = grid(self.transforms.side, self.transforms.side, pictures.device)
        values = sample(pictures, self.rig.sizes, to_pixels[:, :, None], spots, blended=3 if smooth else 0)
        return recolour(values[:, :, 0], self.transforms, self.training)


def penalty(error: Tensor, kind: str) -> Tensor:
    """Return what each error (..., 3) costs."""
    if kind == "distance":
        return (error.square().sum(-1) + 1e-8).sqrt()
    costs = {"mse": F.mse_loss, "l1": F.l1_loss, "huber": F.smooth_l1_loss}
    return costs[kind](error, torch.zeros_like(error), reduction="none").mean(-1)
