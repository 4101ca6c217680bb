"""The point nearest to a set of planes, each weighted by its certainty."""

import torch
from torch import Tensor

from digitus.keypoints.geometry.warps import constant, lift


def distances(planes: Tensor, points: Tensor) -> Tensor:
    """Return how far points (B, K, 3) lie from their planes (B, V, K, R, 4), with sign: (B, V, K, R)."""
    return (planes * lift(points)[:, None, :, None]).sum(-1)


def triangulate(planes: Tensor, weights: Tensor, guess: Tensor, guess_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points (B, K, 3) with the least weighted squared distance, and their variances (B, K, 3).

    `planes` is (B, V, K, R, 4) with `weights` (B, V, K, R). The `guess` (B, K, 3) counts with `guess_weight`
    (B, K, 1) on every axis, so there is an answer even where no plane has any weight.
    """
    rows = planes.transpose(1, 2).flatten(2, 3).double()  # weights span ten orders of magnitude
    normal = (rows[..., :3] * weights.transpose(1, 2).reshape(*rows.shape[:3], 1)).mT @ rows  # (B, K, 3, 4)
    (matrix, offset), guess_weight = normal.split_with_sizes([3, 1], -1), guess_weight.double()
    diagonal, *_ = tables(guess.device)
    inverse = invert(matrix.flatten(-2) + guess_weight * diagonal)
    points = inverse.unflatten(-1, (3, 3)) @ ((guess_weight * guess).unsqueeze(-1) - offset)
    return points.squeeze(-1).to(guess.dtype), inverse[..., ::4].to(guess.dtype)


def invert(matrix: Tensor) -> Tensor:
    """Invert symmetric 3×3 matrices, laid out flat (..., 9), by cofactors, since ONNX has no linear solve."""
    _, picks = tables(matrix.device)
    a, b, c, d = (matrix @ picks).chunk(4, -1)
    cofactors = a * b - c * d
    return cofactors / (cofactors * matrix)[..., :3].sum(-1, keepdim=True)


@constant
def tables(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return a flat identity (9,), and the matrix (9, 36) that picks the four factors of each cofactor."""
    entries = torch.eye(9, dtype=torch.float64, device=device).view(9, 3, 3)
    factors = [entries.roll(shift, (1, 2)) for shift in ((-1, -1), (-2, -2), (-1, -2), (-2, -1))]
    return torch.eye(3, dtype=torch.float64, device=device).flatten(), torch.cat(factors, 1).flatten(1)
