"""How training disturbs a voter's crops. Shapes: N crops, P pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from digitus.keypoints.models.transforms import noise
from digitus.keypoints.models.virtual_cameras import Crops, Frames, unit


@dataclass(frozen=True)
class AugmentationConfig:
    """The most by which a crop is disturbed, at a strength of 1."""

    rolls: tuple[float, float] = 0.25, 0.5  # radians, of a wide crop and of a close one
    shift: float = 0.2  # radii
    zoom: float = 0.15  # of the distance, in logs
    strays: float = 0.3  # the share of close crops that are aimed as badly as a wide look at a new pose may aim them,
    stray_shift: float = 0.8  # or the network would answer "in the middle" to any of those, and be sure of it


AUGMENTATION = AugmentationConfig()


def disturbed_crops(frames: Frames, targets: Tensor, radius: Tensor, close: Tensor, strength: float) -> Crops:
    """Aim near targets (N, 3), with radii (N, 1). The crops move with the real cameras, which labels thus refine."""
    with torch.no_grad():
        ahead = targets - frames.position
        distance = ahead.norm(dim=-1, keepdim=True)
        zoom = (strength * AUGMENTATION.zoom * noise(distance) * (8 * radius / distance).clamp(max=1)).exp()
        astray = close[:, None] & (torch.rand_like(radius) < AUGMENTATION.strays)
        shift = torch.where(astray, AUGMENTATION.stray_shift, strength * AUGMENTATION.shift)
        ahead = unit(ahead + shift * radius * noise(ahead)) * distance * zoom
        in_camera = frames.rotation @ ahead[..., None]
        roll = strength * torch.where(~close[:, None], *AUGMENTATION.rolls) * noise(radius)
    return Crops.at(frames, (frames.position + (frames.rotation.mT @ in_camera)[..., 0])[:, None], radius, roll)


def disturbed_colour(colour: Tensor) -> Tensor:
    """Change the saturation, exposure, white balance and black level of pictures (N, 3, P) at random."""
    saturation, light, black, tint = noise(colour[:, 0, 0], 6, 1).split([1, 1, 1, 3], 1)
    grey = colour.mean(1, keepdim=True)
    return grey.lerp(colour, 1 + 0.3 * saturation) * (0.25 * light + 0.06 * tint).exp() + 0.04 * black
