"""The point nearest to a set of planes, each weighted by its certainty."""

import torch
from torch import Tensor

from digitus.keypoints.geometry.cameras import lift


def distances(planes: Tensor, points: Tensor) -> Tensor:
    """Return how far points (B, K, 3) lie from their planes (B, V, K, R, 4), with sign: (B, V, K, R)."""
    return (planes * lift(points)[:, None, :, None]).sum(-1)


def triangulate(planes: Tensor, weights: Tensor, guess: Tensor, guess_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points (B, K, 3) with the least weighted squared distance, and their variances (B, K, 3).

    `planes` is (B, V, K, R, 4) with `weights` (B, V, K, R). The `guess` (B, K, 3) counts with `guess_weight`
    (B, K, 1) on every axis, so there is an answer even where no plane has any weight.
    """
    rows = planes.transpose(1, 2).flatten(2, 3).double()  # weights span ten orders of magnitude
    normal = (rows[..., :3] * weights.transpose(1, 2).flatten(2)[..., None]).mT @ rows  # (B, K, 3, 4)
    inverse = invert(normal[..., :3] + guess_weight[..., None] * torch.eye(3, device=guess.device))
    points = (inverse * (guess_weight.double() * guess - normal[..., 3])[..., None, :]).sum(-1)
    return points.to(guess.dtype), inverse.flatten(-2)[..., ::4].to(guess.dtype)


def invert(matrix: Tensor) -> Tensor:
    """Invert symmetric 3×3 matrices by cofactors, since ONNX has no linear solve."""
    cofactors = torch.linalg.cross(matrix.roll(-1, -2), matrix.roll(-2, -2))
    return cofactors / (cofactors[..., :1, :] * matrix[..., :1, :]).sum(-1, keepdim=True)
