"""What a camera gives, and which part of it is kept."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.io.units import NO_READING, is_reading

MAX_PIXELS = 110_000  # of a reduced picture: 224×224 stays as it is, and 848×480 is halved
MIN_SIDE = 16
MARGIN, FAINT_MARGIN = 0.25, 0.08  # around what clearly moves and around all that does, as shares of the longer side
FAINT = 0.03  # the least change of log brightness that is taken for motion
DEPTH_PIXELS = 40_000  # at which a frame's depth is looked at
MOST_METRES = 8  # a usual depth below this is in metres
FOREGROUND = 0.95  # of the background's depth
STATIC_SHARE = 0.5  # of the depth of what moves: anything still that is nearer is left to saturate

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
    far: float | None = None  # the least depth that stands for no reading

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
        """Return a frame that the preprocessor reduces to this picture (H, W, 4)."""

        def fill(values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
            for axis, raw, start, reduced in zip((0, 1), self.raw_shape, self.kept[:2], self.shape, strict=True):
                centres = (np.arange(shape[axis]) + 0.5) * raw / shape[axis]
                values = values.take(((centres - start) // self.shrink).astype(int).clip(0, reduced - 1), axis)
            return values

        depth = np.sign(picture[..., 3]) * np.float32(255 * self.near) / picture[..., 3].clip(1)
        rgb = fill(picture[..., :3], self.rgb_shape) if self.rgb_shape else None
        return Frame(rgb, fill(depth, self.depth_shape) if self.depth_shape else None)


def measure_view(name: str, frames: Sequence[Frame], may_crop: bool = False, least_shrink: int = 1) -> View:
    """Describe a camera from some of its frames. A crop is reduced by at least `least_shrink`."""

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
    if may_crop and colours and shrink > 1:
        low, high = what_moves(colours, shape)
        if (finer := max(shrink_for(*(high - low)), least_shrink)) < shrink:
            shrink, crop = finer, widened(low, high, shape, finer)
    depth_shape = usual_shape(depths)
    near, far = depth_range([part_of(depth, shape, crop) for depth in depths if depth.shape == depth_shape])
    return View(name, rgb_shape, depth_shape, shrink, near, crop, far)


def part_of(depth: np.ndarray, shape: tuple[int, int], crop: Box | None) -> np.ndarray:
    """Return a grid of the depth's pixels within a box of the colour frame, which has this shape."""
    if crop:
        top, left, height, width = (np.multiply(crop, 2 * depth.shape) // (2 * shape)).tolist()
        depth = depth[top : top + height + 1, left : left + width + 1]
    step = math.isqrt(depth.size // DEPTH_PIXELS) + 1
    return depth[::step, ::step]


def depth_range(depths: Sequence[np.ndarray]) -> tuple[float, float | None]:
    """Return a view's `near` and `far`. The 255 levels of inverse depth go to what moves, however small it is."""
    if not depths:
        return 1.0, None
    frames = np.stack([np.where(is_reading(depth), depth, np.inf) for depth in depths]).astype(np.float32)
    if not (readings := frames[frames < np.inf]).size:
        return 1.0, None
    usual = np.median(readings[:: 1 + len(readings) // DEPTH_PIXELS])
    mark = NO_READING / 1000 if usual < MOST_METRES else NO_READING
    far = None if usual > MOST_METRES and readings.max() > mark else 0.99999 * mark  # none in a unit as fine as microns
    side = 2 * (max(frames.shape[1:]) // 50) + 3  # a bump of the camera moves an edge by less
    background = cv2.erode(np.sort(frames, 0)[len(frames) // 2], np.ones((side, side)))
    solid = [cv2.dilate(frame, np.ones((3, 3))) for frame in frames]  # without specks and flying pixels

    def nearest(parts: Iterable[np.ndarray]) -> float:
        least = [value for part in parts if (value := part.min(initial=np.inf)) < np.inf]
        return float(np.quantile(least, 0.1)) if len(least) > len(frames) / 10 else math.nan

    moving, anything = nearest(one[one < FOREGROUND * background] for one in solid), nearest(solid)
    if math.isnan(anything):  # the readings are sparse, as a laser scanner's are
        anything = float(np.quantile(readings, 0.005))
    return 0.85 * (moving if anything < STATIC_SHARE * moving else anything), far


def shrink_for(height: int, width: int) -> int:
    return math.isqrt(height * width // MAX_PIXELS) + 1


def what_moves(colours: Sequence[np.ndarray], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners (row, column) of a box around all that differs much between frames, with a margin."""
    step = max(shape) // 160 + 1
    size = shape[1] // step, shape[0] // step
    grey = [np.log(cv2.resize(one, size, interpolation=cv2.INTER_AREA).mean(2) + 24) for one in colours]
    detail = np.stack([one - cv2.GaussianBlur(one, (0, 0), 4) for one in grey])  # which lighting hardly changes
    background, around = np.median(detail, 0).astype(np.float32), np.ones((3, 3))
    change = cv2.blur(np.abs(detail - background).max(0), (3, 3))
    # A dull hand counts beside a bright screen, unless it is noise, a slight shift of the background, or a halo.
    brighter, darker = detail.max(0) - cv2.dilate(background, around), cv2.erode(background, around) - detail.min(0)
    unexplained = cv2.medianBlur(np.maximum(brighter, darker).astype(np.float32), 3)
    faint = (unexplained > FAINT + 2 * np.median(change)) & (change >= 0.35 * cv2.dilate(change, np.ones((25, 25))))
    clear = change >= 0.35 * change.max()
    faint = cv2.morphologyEx(faint.astype(np.uint8), cv2.MORPH_OPEN, around, borderValue=0) > 0
    corners = []
    for mask, share in ((clear, MARGIN), (clear | faint, FAINT_MARGIN)):
        moving = np.argwhere(mask) * step
        low, high = moving.min(0), moving.max(0) + step
        margin = round(share * (high - low).max())
        corners += [low - margin, high + margin]
    return np.min(corners, 0).clip(0), np.minimum(np.max(corners, 0), shape)


def widened(low: np.ndarray, high: np.ndarray, shape: tuple[int, int], shrink: int) -> Box:
    """Grow a box until it fills a reduced picture. Steadying needs background, and a bump needs room."""
    extent = np.minimum((high - low) * shrink * math.sqrt(MAX_PIXELS / (high - low).prod()), shape).astype(int)
    extent = np.maximum(extent - extent % shrink, MIN_SIDE * shrink)
    (top, left), (height, width) = np.clip((low + high - extent) // 2, 0, shape - extent).tolist(), extent.tolist()
    return top, left, height, width
