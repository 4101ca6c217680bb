"""Cutting warped pictures out of uint8 frames."""

import torch
from torch import Tensor
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import dehomogenised, lift

CACHED_VALUES = 2_500_000  # of pictures turned to floats at a time on a CPU, so that they are read from its cache


def sample(pictures: Tensor, sizes: Tensor, warps: Tensor, spots: Tensor, blended: int) -> Tensor:
    """Return the pictures' values at warped spots, as floats (B, V, W, P, C). Past the edge, the edge repeats.

    `pictures` is (B, V, height, width, C), of which each view fills its `sizes` (V, 2), a width and a height.
    `warps` (B, V, W, 3, 3) take `spots` (P, 2) to pixels. The first `blended` channels are interpolated, and the
    others come from the nearest pixel.
    """
    batch, views, height, width, channels = pictures.shape
    pixels = dehomogenised(warps @ lift(spots.T, -2), -2)  # (B, V, W, 2, P): with the spots last, it is all vectorised
    pixels = pixels.clamp(min=0).minimum(sizes[:, None, :, None] - 1.001).flatten(0, 1)
    if blended:
        count = max(1, CACHED_VALUES // (views * height * width * channels)) if pictures.is_cpu else batch
        if batch > count:
            parts = zip(pictures.split(count), pixels.split(count * views), strict=True)
            values = torch.cat([blend(as_planes(some), where, blended) for some, where in parts])
        else:
            values = blend(as_planes(pictures), pixels, blended)
        values = values.permute(0, 2, 3, 1)  # in memory, the channels stay apart
    else:  # this touches only the pixels that are needed
        first = torch.arange(batch * views, device=pictures.device, dtype=torch.int32)[:, None] * (height * width)
        values = pictures.reshape(-1, channels).index_select(0, (first + nearest(pixels, height, width)).flatten())
    return values.float().reshape(*warps.shape[:3], len(spots), channels)


def as_planes(pictures: Tensor) -> Tensor:
    """Return pictures (B, V, height, width, C) as floats (B × V, C, height, width)."""
    return pictures.permute(0, 1, 4, 2, 3).flatten(0, 1).float()


def nearest(pixels: Tensor, height: int, width: int) -> Tensor:
    """Return the places (N, W × P), row by row, of the pixels nearest to these (N, W, 2, P), which may be NaN."""
    across, down = pixels.round().unbind(-2)
    return (down * width + across).int().clamp(0, height * width - 1).flatten(1)


def blend(planes: Tensor, pixels: Tensor, blended: int) -> Tensor:
    """Return planes (N, C, height, width) at pixels (N, W, 2, P), as (N, C, W, P)."""
    _, channels, height, width = planes.shape
    half_pixel = torch.stack([planes.new_full((1,), 1 / length) for length in (width, height)])
    values = bilinear(planes, pixels * (2 * half_pixel) + (half_pixel - 1))
    if blended == channels:
        return values
    places = nearest(pixels, height, width).long()[:, None].expand(-1, channels - blended, -1)
    picked = planes[:, blended:].flatten(2).gather(2, places).unflatten(2, values.shape[2:])
    return torch.cat([values[:, :blended], picked], 1)


def bilinear(planes: Tensor, where: Tensor) -> Tensor:
    """Return planes (N, C, height, width), which span [-1, 1]², at spots (N, W, 2, P), as (N, C, W, P).

    Keep the spots within the outer pixels' centres. Asking onnxruntime for that, or for any other mode, takes it up to
    four times as long.
    """
    return F.grid_sample(planes, where.mT, align_corners=False)
