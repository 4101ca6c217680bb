"""A camera that follows its subject: each picture is cropped to a box around the keypoints."""

from dataclasses import dataclass

import torch
from torch import Tensor

from digitus.keypoints.calibration.likeness import CAMERA_FRAMES, likeness


@dataclass(frozen=True)
class Framing:
    view: int
    axes: Tensor  # (3, 3): the picture's right, its down, and ahead, in the labels' frame
    zoom: Tensor  # (3,), from the box around the keypoints to the picture


def framed(points: Tensor, axes: Tensor) -> tuple[Tensor, Tensor]:
    """Return points (N, K, 3) along a camera's `axes`, in a box whose longer side spans [-1, 1]; and its half (N,)."""
    points = points @ axes.T
    low, high = points.amin(1, keepdim=True), points.amax(1, keepdim=True)
    half = ((high - low)[..., :2] / 2).amax(-1, keepdim=True).clamp(min=1e-6)
    middle = torch.cat([(low + high)[..., :2] / 2, points[..., 2:].mean(1, keepdim=True)], -1)
    return (points - middle) / half, half.flatten()


def find_framing(images: Tensor, labels: Tensor, aspect: float) -> tuple[Tensor, Tensor, float]:
    """Return the axes, and the zoom (3,) from the box to the picture, that best explain standardised images.

    Also return their likeness. Such labels come in the camera's own frame, so only its conventions are tried.
    """
    zooms = torch.linspace(0.3, 1, 29)[:, None] * torch.tensor([min(1, 1 / aspect), min(1, aspect), 1])
    cameras = torch.eye(4)[[0, 1, 3]].repeat(len(zooms), 1, 1)
    cameras[:, :2] *= zooms[:, :2, None]
    frames = torch.tensor(CAMERA_FRAMES).float()
    scores = torch.stack([likeness(cameras, images, framed(labels, axes)[0]) for axes in frames])
    frame, zoom = divmod(int(scores.argmax()), len(zooms))
    return frames[frame], zooms[zoom], float(scores.max())
