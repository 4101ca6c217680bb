"""What the default models share: an augmented glance at every view."""

from dataclasses import dataclass

import torch
from torch import Tensor

from digitus.keypoints.models.glance import Glance, Glanced
from digitus.keypoints.models.layers import full_precision
from digitus.keypoints.models.network import Network
from digitus.keypoints.models.transforms import Transforms, as_images, jitter, noise
from digitus.keypoints.models.trunks import plain_trunk, resnet_trunk

NO_DEPTH = 0.03  # how often training hides a view's depth, and how often every view's
TAIL = 10  # in sigmas: past this, an error is more likely a wrong label than a hard sample


@dataclass(frozen=True)
class Widths:
    glance: tuple[int, ...] = (32, 64, 96)  # empty for a ResNet's
    close_up: tuple[int, ...] = (32, 64)  # empty where no camera was found, so there is nowhere to look
    judge: int = 64


class Glancer(Network):
    def __init__(self, sizes: Tensor, transforms: Transforms, keypoints: int, widths: Widths, pretrained: bool) -> None:
        super().__init__(sizes, transforms)
        trunk = plain_trunk(*widths.glance) if widths.glance else resnet_trunk(pretrained)
        self.glance = Glance(len(sizes), keypoints, transforms.side, trunk)

    def look(self, pictures: Tensor, motion: Tensor) -> tuple[Glanced, Tensor, Tensor]:
        """Return the glance, and each view's jitter (B, V, 3, 3) and exposure (B, V, 4)."""
        rig = self.rig
        with full_precision(pictures):
            moved, exposure = self.augmentation(motion[..., 0, 0])
            values = self.cut_out(pictures, motion @ rig.windows @ moved, smooth=not self.training)  # aliasing is noise
            images = as_images(values, exposure / rig.deviation, -rig.mean / rig.deviation, self.transforms.side)
        return self.glance(images, moved), moved, exposure

    def augmentation(self, like: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            ones = torch.ones(*like.shape, 4, device=like.device)
            return torch.eye(3, device=like.device).expand(*like.shape, 3, 3), ones
        vigour = self.transforms.vigour
        shift, light, tint, keep_depth = noise(like, 7).split([2, 1, 3, 1], -1)
        keep_depth = keep_depth.minimum(noise(like[:, :1], 1)) > 2 * NO_DEPTH - 1
        exposure = torch.cat([1 + 0.13 * light + 0.05 * tint, keep_depth], -1)
        return jitter(like, 0.2 * vigour, 0.1 * vigour, 0.1 * shift, self.transforms.flip), exposure


def laplace(error: Tensor, log_sigma: Tensor) -> Tensor:
    """Return the negative log likelihood of errors (..., R), which teaches a network to know how wrong it is."""
    return ((TAIL + 1) * (error.abs() * (-log_sigma).exp() / TAIL).log1p() + log_sigma).mean(-1)
