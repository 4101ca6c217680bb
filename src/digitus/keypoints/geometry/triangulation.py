"""The point nearest to a set of planes, each weighted by its certainty."""

import torch
from torch import Tensor

from digitus.keypoints.geometry.warps import lift


def distances(planes: Tensor, points: Tensor) -> Tensor:
    """Return how far points (B, K, 3) lie from their planes (B, V, K, R, 4), with sign: (B, V, K, R)."""
    return (planes * lift(points)[:, None, :, None]).sum(-1)


def triangulate(planes: Tensor, weights: Tensor, guess: Tensor, guess_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points (B, K, 3) with the least weighted squared distance, and their covariances (B, K, 3, 3).

    `planes` is (B, V, K, R, 4) with `weights` (B, V, K, R). The `guess` (B, K, 3) counts with `guess_weight`
    (B, K, 1) on every axis, so there is an answer even where no plane has any weight.

    The weights span ten orders of magnitude, which the normal equations do not survive in float32, and many ONNX
    runtimes have nothing wider. So this is QR by modified Gram-Schmidt, which needs half as many digits. The guess is
    three more planes, one across each axis, and their residuals are how far the answer lies from it.
    """
    axes = torch.eye(3, dtype=guess.dtype, device=guess.device).expand(*guess.shape, 3)
    of_guess = torch.cat([axes, -guess.unsqueeze(-2)], -2)
    columns = torch.cat([planes.permute(0, 2, 4, 1, 3).flatten(3), of_guess], -1)  # (B, K, 4, V × R + 3)
    weights = torch.cat([weights.transpose(1, 2).flatten(2), guess_weight.expand_as(guess)], -1).unsqueeze(-2)
    pivots, norms = [], []
    for remaining in (3, 2, 1):
        pivot, others = columns.split_with_sizes([1, remaining], -2)
        norm, overlaps = (pivot * weights * columns).sum(-1, keepdim=True).split_with_sizes([1, remaining], -2)
        columns = others - pivot * (overlaps / norm)
        pivots.append(pivot)
        norms.append(norm)
    rows = torch.cat(pivots, -2)[..., -3:]
    return guess + columns[..., 0, -3:], rows.mT @ (rows / torch.cat(norms, -2))
