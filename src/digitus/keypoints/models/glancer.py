"""What the default models share: an augmented glance at every view."""

from dataclasses import dataclass

import torch
from torch import Tensor

from digitus.keypoints.models.familiarity import Familiarity
from digitus.keypoints.models.faults import Fault
from digitus.keypoints.models.glance import Glance, Glanced
from digitus.keypoints.models.layers import full_precision
from digitus.keypoints.models.network import Network, Verdict
from digitus.keypoints.models.transforms import Transforms, as_images, jitter, noise, paste_scraps, shuffle_hues
from digitus.keypoints.models.trunks import plain_trunk, residual_trunk, resnet_trunk

NO_DEPTH = 0.03  # how often training hides a view's depth, and how often every view's
TAIL = 10  # in sigmas: past this, an error is more likely a wrong label than a hard sample


@dataclass(frozen=True)
class Widths:
    """The default model's parts, and their channels."""

    glance: tuple[int, ...] = (32, 64, 96)  # empty for a ResNet's
    close_up: tuple[int, ...] = (32, 64)  # empty where no camera was found, so there is nowhere to look
    judge: int = 64
    wary: bool = False  # whether it judges by its features if a picture is familiar
    voting: bool = False  # whether the views may outvote one another
    residual: bool = False  # which of our own trunks the glance has


class Glancer(Network):
    def __init__(self, sizes: Tensor, transforms: Transforms, keypoints: int, widths: Widths, pretrained: bool) -> None:
        super().__init__(sizes, transforms)
        own_trunk = residual_trunk if widths.residual else plain_trunk
        trunk = own_trunk(*widths.glance) if widths.glance else resnet_trunk(pretrained)
        self.glance = Glance(len(sizes), keypoints, transforms.side, trunk)
        self.familiarity = Familiarity(len(sizes), trunk.middle) if widths.wary else None

    def forward(self, pictures: Tensor, motion: Tensor, present: Tensor) -> Verdict:
        glanced, _, _ = self.look(pictures, motion, present)
        if self.familiarity is None:
            return self.conclude(glanced, pictures, motion, present)
        novelty = self.familiarity(glanced.features) * present
        verdict = self.conclude(glanced, pictures, motion, present & (novelty <= 1))
        unease = ((2 * novelty - 1).clamp(min=0) * verdict.used).amax(1)[:, None, None]  # from half the limit on
        faults = verdict.faults + (novelty > 1) * int(Fault.STRANGE)
        return Verdict(verdict.points, verdict.used, faults, verdict.doubt.maximum(unease))

    def conclude(self, glanced: Glanced, pictures: Tensor, motion: Tensor, present: Tensor) -> Verdict:
        raise NotImplementedError

    def settle(self, pictures: Tensor, motion: Tensor, present: Tensor, without_background: Tensor) -> None:
        parts = [
            vars(self.look(*some)[0]) for some in zip(pictures.split(8), motion.split(8), present.split(8), strict=True)
        ]
        glanced = Glanced(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]})
        if self.familiarity is not None:
            self.familiarity.settle(glanced.features, present & without_background)
        self.settle_votes(glanced, present)

    def settle_votes(self, glanced: Glanced, present: Tensor) -> None:
        pass

    def look(self, pictures: Tensor, motion: Tensor, present: Tensor) -> tuple[Glanced, Tensor, Tensor]:
        """Return the glance, and each view's jitter (B, V, 3, 3) and exposure (B, V, 4)."""
        rig = self.rig
        with full_precision(pictures):
            moved, exposure = self.augmentation(present)
            values = self.cut_out(pictures, motion @ rig.windows @ moved, smooth=not self.training)  # aliasing is noise
            cluttered = self.training and self.transforms.clutter
            values = shuffle_hues(values) if cluttered else values
            images = as_images(values, exposure / rig.deviation, -rig.mean / rig.deviation, self.transforms.side)
            images = paste_scraps(images).contiguous(memory_format=torch.channels_last) if cluttered else images
        glanced = self.glance(images, moved)
        if self.training and self.familiarity is not None:
            with full_precision(pictures):
                self.familiarity.watch(glanced.features, present)
        return glanced, moved, exposure

    def augmentation(self, like: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            ones = torch.ones(*like.shape, 4, device=like.device)
            return torch.eye(3, device=like.device).expand(*like.shape, 3, 3), ones
        vigour = self.transforms.vigour
        shift, light, tint, keep_depth = noise(like, 7).split([2, 1, 3, 1], -1)
        keep_depth = keep_depth.minimum(noise(like[:, :1], 1)) > 2 * NO_DEPTH - 1
        exposure = torch.cat([1 + 0.13 * light + 0.05 * tint, keep_depth], -1)
        return jitter(like, 0.2 * vigour, 0.1 * min(vigour, 2), 0.1 * shift, self.transforms.flip), exposure


def laplace(error: Tensor, log_sigma: Tensor) -> Tensor:
    """Return the negative log likelihood of errors (..., R), which teaches a network to know how wrong it is."""
    return ((TAIL + 1) * (error.abs() * (-log_sigma).exp() / TAIL).log1p() + log_sigma).mean(-1)
