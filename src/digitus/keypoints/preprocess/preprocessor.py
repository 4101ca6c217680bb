"""The first stage of every model: raw frames to small uint8 pictures. This is what the cache holds."""

import math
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
        cameras = zip(self.views, rgb, depth, strict=True)
        pictures = torch.stack([self.reduced([view], colour, distance) for view, colour, distance in cameras], 1)
        return pictures.movedim(channel_axis() + 1, -1)

    def of_stack(self, rgb: Tensor | None, depth: Tensor | None) -> Tensor:
        """Do the same for one sample's frames (V, H, W, 3) and (V, H, W), without taking them apart if it can."""
        if len({(view.kept, view.shrink) for view in self.views}) == 1:
            return self.reduced(self.views, rgb, depth)[None].movedim(channel_axis() + 1, -1)
        return self.forward(*([None] * len(self.views) if kind is None else kind.split(1) for kind in (rgb, depth)))

    def reduced(self, views: Sequence[View], colour: Tensor | None, depth: Tensor | None) -> Tensor:
        """Return the pictures of one view's frames, or of one frame from each of some views that keep the same part."""
        axis, (height, width) = channel_axis(), views[0].shape
        parts = [] if colour is None else [shrunk(colour, views[0])]
        if depth is None:
            parts.append(torch.zeros_like(parts[0][:, :1]))
        else:
            inverse_depth = measure_inverse_depth(depth, views)[:, None]
            parts += [inverse_depth if exporting() else inverse_depth.byte()] * (1 if parts else 4)
        if (height, width) != (self.height, self.width):
            parts = [F.pad(part, (0, self.width - width, 0, self.height - height)) for part in parts]
        if axis == 1:
            return torch.cat(parts, axis)
        return torch.stack([channel for part in parts for channel in part.unbind(1)], axis)


def channel_axis() -> int:
    """Return where the channels of pictures lie in memory. ONNX reads whole planes."""
    return 1 if exporting() else 3


def shrunk(colour: Tensor, view: View) -> Tensor:
    """Return the part of colour frames (B, H, W, 3) that is kept, as planes (B, 3, height, width) of their type."""
    (top, left, _, _), (height, width), shrink = view.kept, view.shape, view.shrink
    colour = colour[:, top : top + height * shrink, left : left + width * shrink]
    if shrink == 1:  # of a permute, onnxruntime makes slow slices
        return colour.flatten(1, 2).mT.unflatten(2, view.shape)
    if colour.is_cpu and colour.dtype == torch.uint8 and not exporting():
        return torch.from_numpy(np.stack([block_means(frame, view) for frame in colour.numpy()])).permute(0, 3, 1, 2)
    # Two products add up the rows, and then each channel's columns. That is four times as quick as pooling planes.
    rows, eye = colour.float().reshape(-1, shrink, width * shrink * 3), torch.eye(3, device=colour.device)
    columns = (eye.new_ones(len(rows), 1, shrink) @ rows).view(len(colour), -1, shrink * 3).mT
    means = eye.repeat(len(colour), 1, shrink) / shrink**2 @ columns
    return (means + 0.51).floor_().to(colour.dtype).unflatten(2, view.shape)  # no mean is a tie


def block_means(frame: np.ndarray, view: View) -> np.ndarray:
    """Return the very bytes that `shrunk` computes with torch, in a tenth of the time."""
    height, width = view.shape
    if view.shrink < 4:  # past which OpenCV rounds ties to even
        return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
    return (cv2.resize(frame.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA) + 0.51).astype(np.uint8)


def measure_inverse_depth(depth: Tensor, views: Sequence[View]) -> Tensor:
    view = views[0]
    for axis, raw, start, reduced in zip((1, 2), view.raw_shape, view.kept[:2], view.shape, strict=True):
        if not depth.shape[axis] == raw == reduced:  # picked, since a mean would blend in holes
            doubled = (2 * torch.arange(reduced, device=depth.device) + 1) * view.shrink + 2 * start
            depth = depth.index_select(axis, doubled * depth.shape[axis] // (2 * raw))
    nearest = depth.new_tensor([255 * one.near for one in views]).view(-1, 1, 1)
    far = depth.new_tensor([one.far or math.inf for one in views]).view(-1, 1, 1)
    return torch.where((depth > 0) & (depth < far), depth.reciprocal() * nearest, 0).clamp(max=255).round()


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
