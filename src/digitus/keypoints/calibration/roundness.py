"""Centring a camera on its keypoints, by the edges around them.

Likeness is as high anywhere on a plain finger as at its tip, so it leaves a camera several pixels off. But a keypoint
lies in the middle of something: a fingertip, a joint, a marker. From the true camera, and from no other, that thing's
outline is the same distance away in every frame, whichever way it points. A circular Hough transform measures this.

Pictures here span [-1, 1]², and labels are centred and scaled.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from digitus.keypoints.calibration.likeness import climb, known_points, look, search_around
from digitus.keypoints.geometry.warps import NEAREST, lift, project

SIDE = 96  # cells; more give no better camera
FRAMES, POINTS = 256, 2400  # the most that are looked at
GROWTH = 1.15  # from one ring to the next
RADII = 2 * GROWTH ** torch.arange(13)  # in cells
RING_WIDTH = 0.7  # a Gaussian's sigma, in cells
FAINT = 0.3  # of the mean squared gradient. Stronger edges count alike, so that an outline outweighs no other
SCHARR = torch.tensor([[-3.0, 0, 3], [-10, 0, 10], [-3, 0, 3]])


def edge_directions(images: Tensor) -> Tensor:
    """Return the cosine and sine (N, 2, h, w) of twice the gradient's angle in images (N, C, h, w), or 0 for no edge.

    Doubling makes a light thing on a dark ground agree with a dark thing on a light one.
    """
    planes = F.pad(images.flatten(0, 1)[:, None], (1, 1, 1, 1), "replicate")
    x, y = F.conv2d(planes, torch.stack([SCHARR, SCHARR.T])[:, None]).unflatten(0, images.shape[:2]).unbind(2)
    xx, yy, xy = (x * x).sum(1), (y * y).sum(1), (x * y).sum(1)
    return torch.stack([xx - yy, 2 * xy], 1) / (xx + yy + FAINT * (xx + yy).mean() + 1e-12)[:, None]


def ring_responses(images: Tensor) -> Tensor:
    """Return how far the edges that move run along a ring about each cell, for each radius: (N, R, side, side)."""
    directions = torch.cat([edge_directions(some) for some in images.split(16)])
    side = images.shape[-1]
    y, x = torch.meshgrid(2 * [torch.fft.fftfreq(side, 1 / side)], indexing="ij")
    rings = (-(((torch.hypot(x, y) - RADII[:, None, None]) / RING_WIDTH) ** 2) / 2).exp()
    rings, angle = rings / rings.norm(dim=(1, 2), keepdim=True), 2 * torch.atan2(y, x)
    cosines, sines = torch.fft.rfft2(torch.stack([rings * angle.cos(), rings * angle.sin()])).real
    spectra = torch.fft.rfft2(directions - directions.mean(0)).split(16)
    return torch.cat([torch.fft.irfft2(some[:, :1] * cosines + some[:, 1:] * sines, (side, side)) for some in spectra])


def roundness(cameras: Tensor, responses: Tensor, labels: Tensor) -> Tensor:
    """Return how surely each camera (C, 3, 4) puts the keypoints (N, K, 3) amid rings that keep their size in space."""
    points = labels.nan_to_num()[:, None]
    seen = look(responses, project(cameras, points).flatten(1, 2)).unflatten(1, (len(cameras), -1))  # (N, C, K, R)
    depth = (lift(points) @ cameras[:, 2:].detach().mT).clamp(min=NEAREST)
    rings = (torch.arange(len(RADII)) - depth.log() / math.log(GROWTH)).clamp(0, len(RADII) - 1.001)
    inner = rings.long()
    seen = seen.gather(-1, inner).lerp(seen.gather(-1, inner + 1), rings - inner) * labels[:, None, :, :1].isfinite()
    return seen.mean(0).relu().pow(3).sum((1, 2))  # the cube leaves each keypoint to its own radius


def centre_camera(camera: Tensor, images: Tensor, labels: Tensor) -> tuple[Tensor, bool]:
    """Move a camera to the most roundness in square images (N, C, side, side), and say whether that is borne out.

    Each half of the recording is searched alone. If they end more than a cell apart, the keypoints are amid nothing
    round or the camera is wrong, and it is returned as it was.
    """
    if len(labels) < 2:
        return camera, False
    halves = list(zip(ring_responses(images).chunk(2), labels.chunk(2), strict=True))
    rivals = torch.stack([search_around(roundness, camera, *half)[0] for half in halves])
    both = torch.stack([climb(roundness, rivals, *half, 20, 0.003)[0] for half in halves])  # one may have got stuck
    first, second = project(both, known_points(labels))
    agreed = bool((first - second).norm(dim=-1).mean() < 2 / images.shape[-1])
    return both.mean(0) if agreed else camera, agreed
