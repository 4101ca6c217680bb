"""The first stage of every model: raw frames to small uint8 pictures. This is what the cache holds."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.errors import InputError
from digitus.keypoints.geometry.warps import exporting
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.preprocess.view import View


class Preprocessor(nn.Module):
    """Reduces each camera's frames to one picture of red, green, blue and inverse depth, and stacks the cameras.

    Inverse depth is `255 × near / depth`, and 0 where there is no reading. Like a sensor's own noise, its steps
    grow with the square of the distance.
    """

    sizes: Tensor

    def __init__(self, views: Sequence[View]) -> None:
        super().__init__()
        self.views = tuple(views)
        self.height, self.width = (max(view.shape[axis] for view in views) for axis in (0, 1))
        self.register_buffer("sizes", torch.tensor([view.shape[::-1] for view in views]).float(), persistent=False)

    def forward(self, rgb: Sequence[Tensor | None], depth: Sequence[Tensor | None]) -> Tensor:
        """Take (B, H, W, 3) uint8 and (B, H, W) float32 for each camera, to (B, V, height, width, 4) uint8.

        An exported graph holds the same whole numbers as float32 throughout, since TensorRT cannot compute on bytes.
        """
        pictures = []
        # The axis is that of the channels in memory: ONNX reads whole planes.
        axis, dtype = (1, torch.float32) if exporting() else (3, torch.uint8)
        for view, colour, distance in zip(self.views, rgb, depth, strict=True):
            channels = [] if colour is None else [*shrunk(colour, view).unbind(1)]
            inverse_depth = (
                torch.zeros_like(channels[0]) if distance is None else measure_inverse_depth(distance, view).to(dtype)
            )
            channels += [inverse_depth] * (4 - len(channels))
            if view.shape != (self.height, self.width):
                padding = 0, self.width - view.shape[1], 0, self.height - view.shape[0]
                channels = [F.pad(channel, padding) for channel in channels]
            pictures.append(torch.stack(channels, axis))
        return torch.stack(pictures, 1).movedim(axis + 1, -1)


def shrunk(colour: Tensor, view: View) -> Tensor:
    """Return the part of colour frames (B, H, W, 3) that is kept, as planes (B, 3, height, width) of their type."""
    if view.crop:
        top, left, rows, columns = view.crop
        colour = colour[:, top : top + rows, left : left + columns]
    if view.shrink > 1 and colour.is_cpu and colour.dtype == torch.uint8 and not exporting():
        return torch.from_numpy(np.stack([block_means(frame, view) for frame in colour.numpy()])).permute(0, 3, 1, 2)
    planes = colour.flatten(1, 2).mT.unflatten(2, colour.shape[1:3])  # of a permute, onnxruntime makes slow slices
    if view.shrink == 1:
        return planes
    return (F.avg_pool2d(planes.float(), view.shrink) + 0.51).floor_().to(colour.dtype)  # no mean is a tie


def block_means(frame: np.ndarray, view: View) -> np.ndarray:
    """Return the very bytes that `shrunk` computes with torch, in a tenth of the time."""
    (height, width), shrink = view.shape, view.shrink
    frame = frame[: height * shrink, : width * shrink]
    if shrink < 4:  # past which OpenCV rounds ties to even
        return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
    return (cv2.resize(frame.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) + 0.51).astype(np.uint8)


def measure_inverse_depth(depth: Tensor, view: View) -> Tensor:
    for axis, raw, start, reduced in zip((1, 2), view.raw_shape, view.kept[:2], view.shape, strict=True):
        if not depth.shape[axis] == raw == reduced:  # picked, since a mean would blend in holes
            doubled = (2 * torch.arange(reduced, device=depth.device) + 1) * view.shrink + 2 * start
            depth = depth.index_select(axis, doubled * depth.shape[axis] // (2 * raw))
    read = depth > 0 if view.far is None else (depth > 0) & (depth < view.far)
    return torch.where(read, 255 * view.near / depth, 0).clamp(max=255).round()


def gather(
    views: Sequence[View], samples: Sequence[Sequence[Frame]]
) -> tuple[list[Tensor | None], list[Tensor | None], Tensor]:
    """Check and stack frames, by sample and then by view, as the model's inputs: colour, depth, and who is present.

    A view is present if it has its colour, or its depth where that is all that the camera gives.
    """
    rgb: list[Tensor | None] = []
    depth: list[Tensor | None] = []
    present = []
    for view, frames in zip(views, zip(*samples, strict=True), strict=True):
        colours = [(frame.rgb, frame.rgb_source) for frame in frames]
        depths = [(frame.depth, frame.depth_source) for frame in frames]
        rgb.append(stack(colours, (*view.rgb_shape, 3), np.uint8, view) if view.rgb_shape else None)
        depth.append(stack(depths, view.depth_shape, np.float32, view) if view.depth_shape else None)
        present.append([array is not None for array, _ in (colours if view.rgb_shape else depths)])
    return rgb, depth, torch.tensor(present).T


def stack(arrays: list[tuple[np.ndarray | None, str]], shape: tuple[int, ...], dtype: type, view: View) -> Tensor:
    stacked: np.ndarray = np.empty((len(arrays), *shape), dtype)
    for row, (array, source) in enumerate(arrays):
        if array is not None and array.shape != shape:
            raise InputError(
                f"{source} has the shape {array.shape}, and camera {view.name!r} gives {shape} in training. "
                "Give every frame as the camera took it, at one size."
            )
        stacked[row] = 0 if array is None else array
    return torch.from_numpy(stacked)
