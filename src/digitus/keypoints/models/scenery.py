"""Augmentation for what the pipeline cannot undo: a changed background, and highlights that too much light clipped."""

import torch
from torch import Tensor
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import cells

EVERY = 16  # of this many samples, one gets a new background, and one is overexposed
ALIKE = 0.18  # the share by which a background's pixel may differ between samples, with their noise and exposure
WITNESSES = 5  # other samples, that tell the background
MOST_LIGHT = 3.3
GRAINS = (3, 7, 16)  # patches of colour along the side of a new background


@torch.no_grad()
def with_other_scenery(pictures: Tensor) -> Tensor:
    """Return a batch of pictures (B, V, H, W, 4) uint8 in which the colour of a few is changed."""
    pictures = pictures.clone()
    for row in range(0, len(pictures) - WITNESSES, EVERY):
        colour = pictures[row : row + 1 + WITNESSES, ..., :3]
        colour[0] = torch.where(static(colour[..., 1])[..., None], backdrop(colour[0]), colour[0])
        light = 1 + (MOST_LIGHT - 1) * torch.rand((), device=pictures.device).sqrt()
        colour[1] = colour[1].minimum((255 / light).byte())  # as it is once its gain is restored
    return pictures


def static(green: Tensor) -> Tensor:
    """Tell which pixels (V, H, W) of the first sample most of the others show too, if they are not mere specks."""
    logs = (green.float() + 16).log_()
    change = logs[1:] - logs[0]
    change -= change[..., ::8, ::8].flatten(2).median(2).values[..., None, None]
    return F.avg_pool2d(((change.abs_() > ALIKE).sum(0) > WITNESSES // 2).float(), 3, 1, 1) < 0.5


def backdrop(like: Tensor) -> Tensor:
    """Return pictures (V, H, W, 3) of random patches of a random size and contrast, leaning at a random angle."""
    (views, height, width, _), device = like.shape, like.device
    grain = torch.tensor(GRAINS, device=device)[torch.randint(len(GRAINS), (views, 1, 1), device=device)]
    lean, contrast = torch.rand(2, views, 1, 1, device=device)
    across, down = cells(width, device), cells(height, device)[:, None]
    patch = ((across + lean * down + 2) * grain / 2).long() + 37 * ((down - lean * across + 2) * grain / 2).long()
    colours = torch.rand(views, 1, 3, device=device).lerp(torch.rand(views, 64, 3, device=device), contrast)
    return (255 * colours).byte().view(-1, 3)[patch % 64 + 64 * torch.arange(views, device=device)[:, None, None]]
