"""Cutting warped pictures out of uint8 frames, touching only the pixels that are needed."""

import torch
from torch import Tensor

from digitus.keypoints.geometry.cameras import NEAREST, lift


def sample(pictures: Tensor, sizes: Tensor, warps: Tensor, spots: Tensor, blended: int) -> Tensor:
    """Return the pictures' values at warped spots, as floats (B, V, W, P, C). Past the edge, the edge repeats.

    `pictures` is (B, V, height, width, C), of which each view fills its `sizes` (V, 2), a width and a height.
    `warps` (B, V, W, 3, 3) take `spots` (P, 2) to pixels. The first `blended` channels are interpolated, and the
    others come from the nearest pixel.
    """
    batch, views, height, width, channels = pictures.shape
    lifted = warps @ lift(spots).T  # (B, V, W, 3, P): with the spots last, the arithmetic is vectorised
    pixels = (lifted[..., :2, :] / lifted[..., 2:, :].clamp(min=NEAREST)).nan_to_num().clamp(min=0)
    pixels = pixels.minimum(sizes[:, None, :, None] - 1.001)
    whole = pixels.floor() if blended else pixels.round()
    first = torch.arange(batch * views, device=pictures.device, dtype=torch.int32).view(-1, views, 1, 1)
    index = ((whole[..., 1, :] * width + whole[..., 0, :]).int() + first * (height * width)).flatten()
    flat = pictures.reshape(-1, channels)

    def tap(offset: int) -> Tensor:
        return flat[offset:].index_select(0, index).float()

    if blended:
        fractions = [part.reshape(-1, 1) for part in (pixels - whole).unbind(-2)]
        if blended < channels:
            fractions = [torch.cat([part] * blended + [part.round()] * (channels - blended), 1) for part in fractions]
        across, down = fractions
        values = tap(0).lerp_(tap(1), across).lerp_(tap(width).lerp_(tap(width + 1), across), down)
    else:
        values = tap(0)
    return values.view(-1, *warps.shape[1:3], len(spots), channels)
