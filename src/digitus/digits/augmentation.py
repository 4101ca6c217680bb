"""Small random distortions, so that the network never sees the same picture twice."""

from functools import cache

import cv2
import numpy as np
from numpy import ndarray as Array

# How far each term of `terms` moves a pixel at the picture's edge, in half-widths (one standard deviation).
SPREADS = np.array([0.07, 0.09, 0.11, 0.08, 0.08, 0.08], np.float32)
MOST_ROWS = 32_000  # OpenCV remaps no taller picture


@cache
def terms(height: int, width: int) -> Array:
    """Return (6, height, width): a shift, a stretch along u, a slant with v, and three ways to bend."""
    v, u = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    return np.stack([np.ones_like(u), u, v, u * v, u * u, v * v]).astype(np.float32)


def distort(pictures: Array, strength: float, random: np.random.Generator) -> Array:
    """Return float32 pictures (m, height, width), each shifted, stretched, slanted and bent in its own way."""
    m, height, width = pictures.shape
    if m > 1 and m * height > MOST_ROWS:
        return np.concatenate([distort(half, strength, random) for half in np.array_split(pictures, 2)])
    basis = terms(height, width).reshape(6, -1)
    across, down = random.standard_normal((2, m, 6), np.float32) * (strength * SPREADS)
    down[:, [1, 2]] = down[:, [2, 1]]
    across[:, :2] += 1  # with these, x = (u + 1) × half the width leaves the picture as it is
    down[:, [0, 2]] += 1
    x = np.clip((across * ((width - 1) / 2)) @ basis, 0, width - 1)
    y = np.clip((down * ((height - 1) / 2)) @ basis, 0, height - 1)
    y += np.arange(m, dtype=np.float32)[:, None] * height  # the pictures are stacked into one, for a single call
    stack = cv2.remap(pictures.reshape(-1, width), x.reshape(-1, width), y.reshape(-1, width), cv2.INTER_LINEAR)
    return stack.reshape(pictures.shape)
