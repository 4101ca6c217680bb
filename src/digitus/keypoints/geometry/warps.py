"""Projective cameras (3×4), and homographies (3×3) between pictures. Leading axes broadcast."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

NEAREST = 0.05  # the least projective depth; cameras are scaled to give 1 at the labels' centre

TRACING = ContextVar("tracing", default=False)


def exporting() -> bool:
    """Tell whether this call is being turned into a graph, which cannot branch on values or hold bytes."""
    return TRACING.get() or torch.compiler.is_exporting()


def constant[T](make: Callable[..., T]) -> Callable[..., T]:
    """Keep what a function returns, which nobody may then change in place. An export's tensors are not real ones."""
    kept = functools.lru_cache(16)(torch.inference_mode(False)(make))  # or training could not use it afterwards

    @functools.wraps(make)
    def get(*arguments: Any) -> T:
        return (make if exporting() else kept)(*arguments)

    return get


def lift(points: Tensor, axis: int = -1) -> Tensor:
    """Append the homogeneous 1 along an axis, which is counted from the end."""
    return F.pad(points, (0, 0) * (-1 - axis) + (0, 1), value=1.0)


def project(matrix: Tensor, points: Tensor) -> Tensor:
    """Send points (..., P, 3) through cameras, or (..., P, 2) through homographies, giving (..., P, 2)."""
    return dehomogenised(lift(points) @ matrix.mT, -1)


def dehomogenised(lifted: Tensor, axis: int) -> Tensor:
    """Return the pixels whose three homogeneous coordinates lie along this axis."""
    pixels, depth = lifted.split_with_sizes([2, 1], axis)
    return pixels / depth.clamp(min=NEAREST)


def unimodular(homography: Tensor) -> Tensor:
    """Scale homographies to a determinant of 1. The last row of a turn's then gives the new depth over the old."""
    first, second, third = homography.split(1, -2)
    return homography / (torch.linalg.cross(first, second) * third).sum(-1, keepdim=True) ** (1 / 3)


def box(centre: Tensor, half_size: Tensor) -> Tensor:
    """Return the homographies that put the square [-1, 1]² on these boxes (..., 2)."""
    upper = torch.cat([half_size[..., None] * torch.eye(2, device=centre.device), centre[..., None]], -1)
    return torch.cat([upper, lift(torch.zeros_like(centre))[..., None, :]], -2)


def whole_picture(sizes: Tensor) -> Tensor:
    """Return the boxes of pictures whose (width, height) are `sizes`. Pixel (0, 0) is the first pixel's centre."""
    return box((sizes - 1) / 2, sizes / 2)


def cells(count: int, device: torch.device | None = None) -> Tensor:
    """Return the centres of `count` equal cells of [-1, 1]."""
    return (torch.arange(count, device=device) + 0.5) * (2 / count) - 1


@constant
def grid(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """Return the (x, y) of every cell of [-1, 1]², row by row: (height × width, 2)."""
    ys, xs = torch.meshgrid(cells(height, device), cells(width, device), indexing="ij")
    return torch.stack([xs.flatten(), ys.flatten()], -1)


def ray_planes(camera: Tensor, pixels: Tensor) -> Tensor:
    """Return two planes (..., P, 2, 4) that meet in each pixel's ray. `plane · lift(point)` is a distance."""
    rows, last = camera.unsqueeze(-3).split_with_sizes([2, 1], -2)
    planes = rows - pixels.unsqueeze(-1) * last
    normals = planes[..., :3]
    return planes / ((normals * normals).sum(-1, keepdim=True) + 1e-12).sqrt()


def window_around(pixels: Tensor, size: Tensor) -> Tensor:
    """Return a window around these pixels (M, 2), with a margin, inside a picture of this size."""
    low, high = torch.tensor(np.quantile(pixels, [0.002, 0.998], 0)).float().clamp(min=0).minimum(size)
    half = (high - low) / 2
    half = (half + 0.2 * half.max()).clamp(min=16).maximum(0.8 * half.max()).minimum(size / 2)
    return box(((low + high) / 2).clamp(half - 0.5, size - half - 0.5), half)
