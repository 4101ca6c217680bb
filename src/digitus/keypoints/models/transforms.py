"""What is done to a picture on its way into a network: the transforms that users choose, and augmentation.

Whatever moves pixels is a homography, so the camera can move with the picture. Crops are the rig's windows.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.warps import cells, grid

LUMA = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Transforms:
    side: int  # of the square that the network sees
    grey: bool = False
    contrast: tuple[float, float] | None = None  # a range in training, and its middle when predicting
    flip: bool = False
    strength: float = 1.0  # of the turns and zooms in training
    clutter: bool = False  # whether training changes hues and pastes scraps, so that few poses are not learned by rote
    bgr: bool = False  # whether training shows some pictures as BGR, since the health checks could not tell


def cut_out(
    pictures: Tensor, sizes: Tensor, to_pixels: Tensor, transforms: Transforms, training: bool, smooth: bool
) -> Tensor:
    """Return one square (B, V, side², 4) of each picture. Depth moves with colour, and is never blended."""
    spots = grid(transforms.side, transforms.side, pictures.device)
    values = sample(pictures, sizes, to_pixels[:, :, None], spots, blended=3 if smooth else 0)
    return recolour(values[:, :, 0], transforms, training)


def recolour(values: Tensor, transforms: Transforms, training: bool) -> Tensor:
    """Apply the transforms of colour, in place, to pictures (B, ..., P, 4) of 0 to 255."""
    if transforms.bgr and training:
        some = values[::8, ..., :3]
        some.copy_(some.flip(-1))
    if transforms.grey or transforms.contrast:
        colour = values[..., :3]
        grey = (LUMA[0] * colour[..., 0] + LUMA[1] * colour[..., 1] + LUMA[2] * colour[..., 2])[..., None]
        colour = grey if transforms.grey else colour
        if transforms.contrast:
            (low, high), mean = transforms.contrast, grey.mean(-2, keepdim=True)
            factor = low + (high - low) * (torch.rand_like(mean) if training else 0.5)
            colour = (mean + factor * (colour - mean)).clamp(0, 255)
        values[..., :3] = colour
    return values


def shuffle_hues(values: Tensor) -> Tensor:
    """Mix the colours of each picture (B, V, P, 4) at random, some hardly and some wholly. Greys stay as they are."""
    like = values[..., :1, :1]
    tint = F.pad(torch.eye(3, device=like.device) - 1 / 3, (0, 1, 0, 1))
    change = tint @ (torch.randn_like(like.expand(-1, -1, 4, 4)) * torch.rand_like(like)) @ tint
    return (values @ (torch.eye(4, device=like.device) + change)).clamp_(min=0)


def paste_scraps(images: Tensor) -> Tensor:
    """Cover a small box of half of the images (N, C, side, side) with what another shows there."""
    like, side = images[:, 0, 0, 0], images.shape[-1]
    centre, half = 0.6 * noise(like, 2, 1), 0.17 + 0.08 * noise(like, 2, 1)
    across, down = ((cells(side, like.device) - centre).abs() < half * (noise(like, 1, 1) > 0)).unbind(1)
    covered = (down[:, :, None] & across[:, None]).unsqueeze(1)
    return torch.where(covered, images[torch.randperm(len(images), device=like.device)], images)


def noise(like: Tensor, *more: int) -> Tensor:
    """Return numbers from -1 to 1, in the shape of `like` with more axes."""
    return torch.rand(*like.shape, *more, device=like.device) * 2 - 1


def jitter(like: Tensor, turn: float = 0, zoom: float = 0, shift: Tensor | None = None, flip: bool = False) -> Tensor:
    """Return a random similarity (..., 3, 3) of the square [-1, 1]² for each element of `like`."""
    angle, scale, side = noise(like, 3).unbind(-1)
    cos, sin = (1 + zoom * scale) * (turn * angle).cos(), (1 + zoom * scale) * (turn * angle).sin()
    zero = torch.zeros_like(cos)
    x, y = (zero, zero) if shift is None else shift.unbind(-1)
    mirror = torch.where(side < 0, -1, 1) if flip else 1
    return torch.stack([mirror * cos, -sin, x, mirror * sin, cos, y, zero, zero, zero + 1], -1).unflatten(-1, (3, 3))


def undo(similarity: Tensor, spots: Tensor) -> Tensor:
    """Return the spots (..., P, 2) that a similarity takes to these."""
    linear = similarity[..., :2, :2]
    return (spots - similarity[..., None, :2, 2]) @ linear / linear[..., :1, :].square().sum(-1, keepdim=True)


def as_images(values: Tensor, gain: Tensor, bias: Tensor, side: int) -> Tensor:
    """Turn pictures (..., side², 4) into channels-last images, by a gain and a bias (..., 4).

    They apply to the square root, which spends more of the range on a black hand.
    """

    def scaled(runs: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return runs.sqrt().mul_(gain).add_(bias).clamp_(-3, 3)

    # Only long runs of memory are vectorised: whole planes where the channels lie apart, and else whole rows.
    if values.stride(-1) > 1:
        planes = scaled(values.mT, gain.unsqueeze(-1), bias.unsqueeze(-1))
        return planes.reshape(-1, 4, side, side).contiguous(memory_format=torch.channels_last)
    rows = values.view(*values.shape[:-2], side, side * 4)
    return scaled(rows, *(part.tile(side).unsqueeze(-2) for part in (gain, bias))).view(-1, side, side, 4).movedim(3, 1)
