"""What a camera gives, and which part of it is kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Frame

MAX_PIXELS = 110_000  # of a reduced picture: 224×224 stays as it is, and 848×480 is halved
MIN_SIDE = 16
MARGIN = 0.25  # around what moves, as a share of its longer side

Box = tuple[int, int, int, int]  # top, left, height and width, in raw pixels


@dataclass(frozen=True)
class View:
    """What a camera gives, as measured on the training frames."""

    name: str
    rgb_shape: tuple[int, int] | None  # height and width; None for a kind that the camera lacks
    depth_shape: tuple[int, int] | None
    shrink: int  # raw pixels along each side of a reduced one
    near: float  # the least depth that is told apart, in the camera's unit
    crop: Box | None = None

    @property
    def raw_shape(self) -> tuple[int, int]:
        shape = self.rgb_shape or self.depth_shape
        assert shape is not None
        return shape

    @property
    def kept(self) -> Box:
        return self.crop or (0, 0, *self.raw_shape)

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the reduced picture."""
        return self.kept[2] // self.shrink, self.kept[3] // self.shrink

    @property
    def to_raw(self) -> Tensor:
        """The homography from the reduced picture's pixels to the raw frame's."""
        (top, left, _, _), middle = self.kept, (self.shrink - 1) / 2
        return torch.tensor([[self.shrink, 0, left + middle], [0, self.shrink, top + middle], [0, 0, 1]])

    def enlarged(self, picture: np.ndarray) -> Frame:
        """Return a frame that the intake reduces to this picture (H, W, 4)."""

        def fill(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
            for axis, raw, start, reduced in zip((0, 1), self.raw_shape, self.kept[:2], self.shape, strict=True):
                centres = (np.arange(shape[axis]) + 0.5) * raw / shape[axis]
                values = values.take(((centres - start) // self.shrink).astype(int).clip(0, reduced - 1), axis)
            return values

        depth = np.sign(picture[..., 3]) * np.float32(255 * self.near) / picture[..., 3].clip(1)
        rgb = fill(picture[..., :3], self.rgb_shape) if self.rgb_shape else None
        return Frame(rgb, fill(depth, self.depth_shape) if self.depth_shape else None)


def measure_view(name: str, frames: Sequence[Frame], may_crop: bool = False) -> View:
    """Describe a camera from some of its frames."""

    def usual_shape(arrays: list[np.ndarray]) -> tuple[int, int] | None:
        shapes = [(array.shape[0], array.shape[1]) for array in arrays]
        return max(shapes, key=shapes.count, default=None)

    colours = [frame.rgb for frame in frames if frame.rgb is not None]
    depths = [frame.depth for frame in frames if frame.depth is not None]
    rgb_shape = usual_shape(colours)
    shape = rgb_shape or usual_shape(depths) or (0, 0)
    shrink, crop = shrink_for(*shape), None
    if min(shape) // shrink < MIN_SIDE:
        raise InputError(f"Camera {name!r} has frames of {shape[1]}×{shape[0]}. The least is {MIN_SIDE} pixels a side.")
    readings = [some[np.isfinite(some) & (some > 0)] for some in (depth[::shrink, ::shrink] for depth in depths)]
    nearest = [np.quantile(some.astype(np.float32), 0.005) for some in readings if some.size]
    near = 0.85 * float(np.quantile(nearest, 0.1)) if nearest else 1.0
    if may_crop and colours and shrink > 1:
        low, high = what_moves(colours, shape)
        if (finer := shrink_for(*(high - low))) < shrink:
            shrink, crop = finer, widened(low, high, shape, finer)
    return View(name, rgb_shape, usual_shape(depths), shrink, near, crop)


def shrink_for(height: int, width: int) -> int:
    return math.isqrt(height * width // MAX_PIXELS) + 1


def what_moves(colours: Sequence[np.ndarray], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners (row, column) of a box around all that differs much between frames, with a margin."""
    step = max(shape) // 160 + 1
    size = shape[1] // step, shape[0] // step
    grey = [np.log(cv2.resize(one, size, interpolation=cv2.INTER_AREA).mean(2) + 24) for one in colours]
    detail = np.stack([one - cv2.GaussianBlur(one, (0, 0), 4) for one in grey])  # which lighting hardly changes
    change = cv2.blur(np.abs(detail - np.median(detail, 0)).max(0), (3, 3))
    moving = np.argwhere(change >= 0.35 * change.max()) * step
    low, high = moving.min(0), moving.max(0) + step
    margin = round(MARGIN * (high - low).max())
    return np.maximum(low - margin, 0), np.minimum(high + margin, shape)


def widened(low: np.ndarray, high: np.ndarray, shape: tuple[int, int], shrink: int) -> Box:
    """Grow a box until it fills a reduced picture. Steadying needs background, and a bump needs room."""
    extent = np.minimum((high - low) * shrink * math.sqrt(MAX_PIXELS / (high - low).prod()), shape).astype(int)
    extent = np.maximum(extent - extent % shrink, MIN_SIDE * shrink)
    (top, left), (height, width) = np.clip((low + high - extent) // 2, 0, shape - extent).tolist(), extent.tolist()
    return top, left, height, width
