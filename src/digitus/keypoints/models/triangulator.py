"""The default model: glance at every view, triangulate, look closely at the result, and triangulate again."""

import torch
from torch import Tensor

from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.triangulation import distances
from digitus.keypoints.geometry.warps import grid, project, unimodular
from digitus.keypoints.models import close_up
from digitus.keypoints.models.agreement import usual_limit, vote
from digitus.keypoints.models.faults import Fault
from digitus.keypoints.models.fusion import ALL, Chosen, Judge, Sightings, sight
from digitus.keypoints.models.glance import Glanced
from digitus.keypoints.models.glancer import Glancer, Widths, laplace
from digitus.keypoints.models.layers import full_precision
from digitus.keypoints.models.network import Lesson, Points, Verdict, penalty
from digitus.keypoints.models.transforms import Transforms, as_images, jitter, noise, recolour, undo

LOST = 0.12  # how often training leaves a view out of the fusion, so that a lost camera is no surprise
PATCHES = 64  # that training cuts from a sample; with more views and keypoints, the keypoints take turns


class Triangulator(Glancer):
    discord_limit: Tensor

    def __init__(self, sizes: Tensor, transforms: Transforms, keypoints: int, widths: Widths, pretrained: bool) -> None:
        super().__init__(sizes, transforms, keypoints, widths, pretrained)
        views, features = len(sizes), self.glance.read.shape[1]
        self.judge = Judge(views, keypoints, 3, features, widths.judge)
        self.looks_closely, self.voting = bool(widths.close_up), widths.voting
        self.register_buffer("discord_limit", torch.zeros(()), persistent=self.voting)
        if self.looks_closely:
            self.close_up = close_up.CloseUp(views, keypoints, widths.close_up, features)
            self.second_judge = Judge(views, keypoints, 6, features + close_up.FEATURES, widths.judge)

    def conclude(self, glanced: Glanced, pictures: Tensor, motion: Tensor, present: Tensor) -> Verdict:
        sightings, votes, exposure = self.sighted(glanced), None, torch.ones_like(self.rig.mean)[None]
        if self.voting:
            votes = vote(sightings, present & self.rig.found, self.discord_limit)
            present = present & ~votes.outvoted
        guess = self.glance.guessed(glanced, present)
        points = self.judge(sightings, guess, glanced.features, present, present & self.rig.found)
        for _ in range(2 * self.looks_closely):  # a second look costs little, and rescues a first that was far off
            patches = self.patches(pictures, motion, exposure, points.mean)
            _, points = self.look_closely(patches, sightings, guess, glanced.features, present, ALL)
        if votes is None:
            return Verdict.unchallenged(points, present)
        doubt = ((votes.points - points.mean[:, None]).abs() * votes.disputed[..., None, None]).amax(1)
        faults = votes.outvoted * int(Fault.OUTVOTED) + votes.disputed * int(Fault.DISPUTED)
        return Verdict(points, present, faults, doubt)

    def settle_votes(self, glanced: Glanced, present: Tensor) -> None:
        if self.voting:
            self.discord_limit.fill_(usual_limit(self.sighted(glanced), present & self.rig.found))

    def sighted(self, glanced: Glanced) -> Sightings:
        depth, log_sigma = glanced.readings.split([1, 2], -1)
        # The cameras learn from close-ups alone: from this far, a shrunken projection would score better.
        return sight(self.rig.cameras.detach(), self.rig.axes, glanced.pixels, depth, 2 * log_sigma - 1)

    def look_closely(
        self,
        patches: tuple[Tensor, ...],
        sightings: Sightings,
        guess: Points,
        context: Tensor,
        present: Tensor,
        chosen: Chosen,
    ) -> tuple[Sightings, Points]:
        """Return what the patches show of the chosen keypoints, and its fusion with the glance's sightings."""
        images, to_window, depth = patches
        context, guess = context[:, :, chosen], Points(guess.mean[:, chosen], guess.log_sigma[:, chosen])
        looked, features = self.close_up(images, context, to_window, depth, self.rig, chosen)
        with full_precision(images):
            both = Sightings(sightings.planes[:, :, chosen], sightings.log_sigma[:, :, chosen]) + looked
            features = torch.cat([context, features], -1)
            return looked, self.second_judge(both, guess, features, present, present & self.rig.found, chosen)

    def patches(self, pictures: Tensor, motion: Tensor, exposure: Tensor, centres: Tensor) -> tuple[Tensor, ...]:
        """Return the close-ups' images, their homographies to the windows, and their depths (B, V, K, 1)."""
        rig = self.rig
        to_window = close_up.aim(rig, centres)
        depth = (centres[:, None] * rig.axes[:, None]).sum(-1, keepdim=True)
        if self.training:  # the first estimate is further off on new frames than on these
            shove = 0.08 * self.transforms.vigour * noise(depth[..., 0], 3)
            to_window = to_window @ jitter(depth[..., 0], turn=0.3 * self.transforms.vigour, shift=shove[..., :2])
            depth = depth + rig.radius * shove[..., 2:]
        spots = grid(close_up.SIDE, close_up.SIDE, pictures.device)
        warps = (unimodular(motion) @ rig.windows)[:, :, None] @ to_window
        values = sample(pictures, rig.sizes, warps, spots, blended=4)
        colour_gain, colour_bias = (
            part[:, None, :3].expand(*depth.shape[:3], 3) for part in (1 / rig.deviation, -rig.mean / rig.deviation)
        )
        depth_gain, depth_bias = close_up.relative_depth(rig, depth, warps[..., 2, 2:] / to_window[..., 2, 2:])
        gain = torch.cat([colour_gain, depth_gain], -1) * exposure[:, :, None]
        bias = torch.cat([colour_bias, depth_bias], -1)
        return as_images(recolour(values, self.transforms, self.training), gain, bias, close_up.SIDE), to_window, depth

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Lesson:
        """Every stage is trained on its own error, and through the stages that follow it."""
        glanced, moved, exposure = self.look(pictures, motion, present)
        known, labels, counted = labels[..., 0].isfinite(), labels.nan_to_num(), present & self.rig.found

        def mean(of_views: Tensor, of_points: Tensor, chosen: Chosen) -> Tensor:
            return (((of_views * counted[..., None]).mean(1) + of_points) * known[:, chosen]).mean()

        with full_precision(pictures):
            kept = present & (noise(present) > 2 * LOST - 1)
            kept |= present & ~kept.any(1, keepdim=True)
            sightings, guess = self.sighted(glanced), self.glance.guessed(glanced, kept)
            points = self.judge(sightings, guess, glanced.features, kept, kept & counted)
            spots = undo(moved, project(self.rig.cameras.detach(), labels[:, None]))
            of_views = self.glance.heat_loss(glanced.log_heat, spots) + surprise(sightings, labels)
            of_points = 0.2 * laplace(guess.mean - labels, guess.log_sigma) + 2 * penalty(points.mean - labels, kind)
            if not self.looks_closely:
                return Lesson(mean(of_views, of_points + honesty(points, labels), ALL), points.mean)
            chosen = whose_turn(present.shape[1], labels.shape[1], labels.device)
            patches = self.patches(pictures, motion, exposure, points.mean[:, chosen].detach())
        looked, final = self.look_closely(patches, sightings, guess, glanced.features, kept, chosen)
        with full_precision(pictures):
            near = labels[:, chosen]
            closely = mean(surprise(looked, near), 10 * penalty(final.mean - near, kind) + honesty(final, near), chosen)
            best = points.mean.detach().clone()
            best[:, chosen] = final.mean.detach()
            return Lesson(mean(of_views, of_points, ALL) + closely, best, worst_miss(sightings, best, counted))


def whose_turn(views: int, keypoints: int, device: torch.device) -> Chosen:
    most = max(4, PATCHES // views)
    return ALL if keypoints <= most else torch.randperm(keypoints, device=device)[:most]


def worst_miss(sightings: Sightings, points: Tensor, counted: Tensor) -> Tensor:
    """Return how far any view's ray passes from its point (B,). Unlike a loss, a wrong label cannot raise it."""
    misses = distances(sightings.planes.detach()[..., :2, :], points).norm(dim=-1)
    return (misses * counted[..., None]).amax((1, 2))


def surprise(sightings: Sightings, labels: Tensor) -> Tensor:
    return 0.5 * laplace(distances(sightings.planes, labels), sightings.log_sigma)


def honesty(points: Points, labels: Tensor) -> Tensor:
    return 0.02 * laplace(points.mean.detach() - labels, points.log_sigma)
