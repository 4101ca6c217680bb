"""The default model: glance at every view, triangulate, look closely at the result, and triangulate again."""

from dataclasses import dataclass

import torch
from torch import Tensor

from digitus.keypoints.geometry.cameras import grid, project
from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.triangulation import distances
from digitus.keypoints.models import close_up
from digitus.keypoints.models.fusion import Judge, Sightings
from digitus.keypoints.models.glance import Glance, Glanced
from digitus.keypoints.models.layers import full_precision
from digitus.keypoints.models.network import Network, Points, penalty
from digitus.keypoints.models.transforms import Transforms, as_images, jitter, noise, recolour, undo

LOST = 0.05  # how often training hides a view, and how often a view's depth, so that a dropped frame is no surprise


@dataclass(frozen=True)
class Widths:
    glance: tuple[int, ...] = (32, 64, 96)
    close_up: tuple[int, ...] = (32, 64)  # empty where no camera was found, so there is nowhere to look
    judge: int = 64


@dataclass(frozen=True)
class Trace:
    """A pass through the model, with all that the loss needs."""

    jitter: Tensor
    counted: Tensor
    glanced: Glanced
    first: Points
    looked: Sightings | None
    final: Points


class Triangulator(Network):
    def __init__(self, sizes: Tensor, transforms: Transforms, keypoints: int, widths: Widths) -> None:
        super().__init__(sizes, transforms)
        views, features = len(sizes), widths.glance[1]
        self.glance = Glance(views, keypoints, transforms.side, widths.glance)
        self.judge = Judge(views, keypoints, 3, features, widths.judge)
        self.looks_closely = bool(widths.close_up)
        if self.looks_closely:
            self.close_up = close_up.CloseUp(views, keypoints, widths.close_up, features)
            self.second_judge = Judge(views, keypoints, 6, features + close_up.FEATURES, widths.judge)

    def forward(self, pictures: Tensor, motion: Tensor, present: Tensor) -> Points:
        return self.trace(pictures, motion, present).final

    def trace(self, pictures: Tensor, motion: Tensor, present: Tensor) -> Trace:
        rig = self.rig
        with full_precision(pictures):
            moved, exposure, present = self.augmentation(present)
            counted, to_pixels = present & rig.found, motion @ rig.windows
            values = self.cut_out(pictures, to_pixels @ moved, smooth=not self.training)  # its aliasing is only noise
            images = as_images(values, exposure / rig.deviation, -rig.mean / rig.deviation, self.transforms.side)
        glanced = self.glance(images, moved, present, rig)
        with full_precision(pictures):
            first = self.judge(glanced.sightings, glanced.guess, glanced.features, present, counted)
        looked, final = None, first
        # Training takes one look. A second costs little when predicting, and rescues a first that was far off.
        for _ in range(0 if not self.looks_closely else 1 if self.training else 2):
            with full_precision(pictures):
                images, to_window, depth = self.patches(pictures, to_pixels, exposure, final.mean.detach())
            looked, features = self.close_up(images, glanced.features, to_window, depth, rig)
            with full_precision(pictures):
                features = torch.cat([glanced.features, features], -1)
                final = self.second_judge(glanced.sightings + looked, glanced.guess, features, present, counted)
        return Trace(moved, counted, glanced, first, looked, final)

    def augmentation(self, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each view's jitter (B, V, 3, 3) and exposure (B, V, 4), and the views that are kept."""
        if not self.training:
            ones = torch.ones(*present.shape, 4, device=present.device)
            return torch.eye(3, device=present.device).expand(*present.shape, 3, 3), ones, present
        shift, light, tint, keep_depth, keep_view = noise(present, 8).split([2, 1, 3, 1, 1], -1)
        exposure = torch.cat([1 + 0.13 * light + 0.05 * tint, keep_depth > 2 * LOST - 1], -1)
        kept = present & (keep_view[..., 0] > 2 * LOST - 1)
        moved = jitter(present, turn=0.2, zoom=0.1, shift=0.1 * shift, flip=self.transforms.flip)
        return moved, exposure, kept | (present & ~kept.any(1, keepdim=True))

    def patches(self, pictures: Tensor, to_pixels: Tensor, exposure: Tensor, centres: Tensor) -> tuple[Tensor, ...]:
        """Return the close-ups' images, their homographies to the windows, and their depths (B, V, K, 1)."""
        rig = self.rig
        to_window = close_up.aim(rig, centres)
        depth = (centres[:, None] * rig.axes[:, None]).sum(-1, keepdim=True)
        if self.training:  # the first estimate is further off on new frames than on these
            shove = 0.08 * noise(depth[..., 0], 3)
            to_window = to_window @ jitter(depth[..., 0], turn=0.3, shift=shove[..., :2])
            depth = depth + rig.radius * shove[..., 2:]
        spots = grid(close_up.SIDE, close_up.SIDE, pictures.device)
        values = sample(pictures, rig.sizes, to_pixels[:, :, None] @ to_window, spots, blended=4)
        colour_gain, colour_bias = (
            part[:, None, :3].expand(*depth.shape[:3], 3) for part in (1 / rig.deviation, -rig.mean / rig.deviation)
        )
        depth_gain, depth_bias = close_up.relative_depth(rig, depth)
        gain = torch.cat([colour_gain, depth_gain], -1) * exposure[:, :, None]
        bias = torch.cat([colour_bias, depth_bias], -1)
        return as_images(recolour(values, self.transforms, self.training), gain, bias, close_up.SIDE), to_window, depth

    def loss(
        self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str
    ) -> tuple[Tensor, Points]:
        """Every stage is trained on its own error, and through the stages that follow it."""
        trace = self.trace(pictures, motion, present)
        known, labels, glanced = labels[..., 0].isfinite(), labels.nan_to_num(), trace.glanced

        def surprise(sightings: Sightings) -> Tensor:
            return laplace(distances(sightings.planes, labels), sightings.log_sigma)

        with full_precision(pictures):
            spots = undo(trace.jitter, project(self.rig.cameras.detach(), labels[:, None]))
            of_views = self.glance.heat_loss(glanced.log_heat, spots) + 0.5 * surprise(glanced.sightings)
            of_points = (
                0.2 * laplace(glanced.guess.mean - labels, glanced.guess.log_sigma)
                + 2 * penalty(trace.first.mean - labels, kind)
                + 0.02 * laplace(trace.final.mean.detach() - labels, trace.final.log_sigma)
            )
            if trace.looked is not None:
                of_views = of_views + 0.5 * surprise(trace.looked)
                of_points = of_points + 10 * penalty(trace.final.mean - labels, kind)
            return (((of_views * trace.counted[..., None]).mean(1) + of_points) * known).mean(), trace.final


def laplace(error: Tensor, log_sigma: Tensor) -> Tensor:
    """Return the negative log likelihood of errors (..., R), which teaches a network to know how wrong it is."""
    return (error.abs() * (-log_sigma).exp() + log_sigma).mean(-1)
