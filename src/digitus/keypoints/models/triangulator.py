"""The default model, top to bottom. Shapes: B samples, V views, K keypoints, C channels.

1. `HeatmapNetwork` finds each keypoint in each view's window, at low resolution.
2. Each finding becomes three planes in space (`Observations`), and `Fusion` triangulates them with learned weights.
3. `PatchRefiner` looks at a patch around the result at full resolution, and a second `Fusion` triangulates again.

`Triangulator`, at the end, joins them and gives their losses.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import grid, lift, project, ray_planes, unimodular
from digitus.keypoints.models.health import OutOfDistribution
from digitus.keypoints.models.layers import Head, blob_loss, conv, full_precision
from digitus.keypoints.models.network import (
    Aim,
    Evidence,
    Losses,
    Network,
    Observations,
    Points,
    aimed,
    bounded,
    laplace,
    penalty,
)
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.scenery import with_other_scenery
from digitus.keypoints.models.transforms import (
    Transforms,
    as_images,
    cut_out,
    jitter,
    noise,
    paste_scraps,
    recolour,
    shuffle_hues,
    undo,
)
from digitus.keypoints.models.trunks import TrunkConfig, build_trunk

SUMMARY = 16  # channels of the coarsest map that the direct guess reads
PATCH_SIDE, PATCH_FEATURES = 32, 96
PATCH_REACH = 0.25  # of a patch's radius, for an output of 1
BLOB = 0.5  # in cells, the sigma of the heatmap that is taught about a keypoint
TYPICAL_ERROR = 0.02  # in units of the labels' spread

type Chosen = Tensor | slice  # some of the keypoints
ALL = slice(None)


@dataclass(frozen=True)
class Architecture:
    """The parts of the triangulator or the lifter, and their channels."""

    trunk: TrunkConfig | None  # None for a ResNet-18
    refiner: tuple[int, ...] = (32, 64)  # empty where no camera was found, so there is nowhere to look
    fusion: int = 64
    scores_features: bool = False  # for being out of distribution, which a view with no static background needs


@dataclass(frozen=True)
class Dropout:
    """What training leaves out."""

    depth: float = 0.03  # how often a view's depth is hidden, and how often every view's, so that its loss is survived
    view: float = 0.12  # how often a view is left out of the fusion, so that a lost camera is no surprise
    most_patches: int = 64  # of a sample; with more views and keypoints, the keypoints take turns, to bound the cost


DROPOUT = Dropout()


@dataclass(frozen=True)
class Detections:
    """What the heatmap network saw."""

    pixels: Tensor  # (B, V, K, 2), in the windows
    readings: Tensor  # (B, V, K, 3): a depth, and two log sigmas
    features: Tensor  # (B, V, K, C), from where each keypoint was seen
    log_heat: Tensor  # (B, V, K, cells²)
    summary: Tensor  # (B, V, many), for the direct guess
    jitter: Tensor  # (B, V, 3, 3), the similarity by which each image was cut out of its window
    exposure: Tensor  # (B, V, 4), the gain on each of its channels


class HeatmapNetwork(nn.Module):
    """One network, shared by the views, points at each keypoint. A direct guess covers what no camera sees."""

    def __init__(
        self, views: int, keypoints: int, transforms: Transforms, architecture: Architecture, pretrained: bool
    ) -> None:
        super().__init__()
        trunk, side, self.transforms = build_trunk(architecture.trunk, pretrained), transforms.side, transforms
        self.stem, middle, coarse = trunk.stem, trunk.middle, trunk.coarse
        self.cells = side // 8
        self.place = nn.Parameter(torch.zeros(views, self.cells, self.cells, middle))  # tells which view, and where
        self.deep = trunk.deep
        self.back, self.merge = conv(coarse, middle, 1), conv(middle, middle)
        self.heat = Head(middle, 3 * keypoints)  # each cell's logit, and the keypoint's offset from the cell
        self.read = nn.Parameter(torch.zeros(keypoints, middle, 3))
        self.summary = conv(coarse, SUMMARY, 1)
        self.gist = nn.Linear(views * (SUMMARY * (side // 16) ** 2 + 2 * keypoints + 6), 128)
        self.guess = Head(128, 4 * keypoints)
        nn.init.normal_(self.heat.weight, std=0.5 / middle**0.5)
        self.channels = middle
        self.ood = OutOfDistribution(views, middle) if architecture.scores_features else None

    def forward(self, rig: Rig, pictures: Tensor, motion: Tensor, present: Tensor) -> Detections:
        with full_precision(pictures):
            moved, exposure = self.augmentation(present)
            to_pixels, cluttered = motion @ rig.windows @ moved, self.training and self.transforms.clutter
            # Training takes the nearest pixel, since aliasing is useful noise.
            values = cut_out(pictures, rig.sizes, to_pixels, self.transforms, self.training, smooth=not self.training)
            values = shuffle_hues(values) if cluttered else values
            images = as_images(values, exposure / rig.deviation, -rig.mean / rig.deviation, self.transforms.side)
            images = paste_scraps(images).contiguous(memory_format=torch.channels_last) if cluttered else images
        seen = self.detect(images, moved, exposure)
        if self.training and self.ood is not None:
            with full_precision(pictures):
                self.ood.track(seen.features, present)
        return seen

    def augmentation(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """Return a jitter and an exposure for each view of each sample."""
        if not self.training:
            ones = torch.ones(*like.shape, 4, device=like.device)
            return torch.eye(3, device=like.device).expand(*like.shape, 3, 3), ones
        strength = self.transforms.strength
        shift, light, tint, keep_depth = noise(like, 7).split([2, 1, 3, 1], -1)
        keep_depth = keep_depth.minimum(noise(like[:, :1], 1)) > 2 * DROPOUT.depth - 1
        exposure = torch.cat([1 + 0.13 * light + 0.05 * tint, keep_depth], -1)
        return jitter(like, 0.2 * strength, 0.1 * min(strength, 2), 0.1 * shift, self.transforms.flip), exposure

    def detect(self, images: Tensor, jitter: Tensor, exposure: Tensor) -> Detections:
        """`images` (B × V, 4, side, side) were cut out of their windows by the similarities `jitter` (B, V, 3, 3)."""
        views, keypoints = len(self.place), len(self.read)
        middle = self.stem(images).permute(0, 2, 3, 1)
        middle = (middle.unflatten(0, (-1, views)) + self.place.to(middle.dtype)).flatten(0, 1).permute(0, 3, 1, 2)
        coarse = self.deep(middle)
        middle = self.merge(middle + F.interpolate(self.back(coarse), scale_factor=2.0))
        summary = self.summary(coarse).permute(0, 2, 3, 1).flatten(1).unflatten(0, (-1, views))
        with full_precision(images):
            middle = middle.permute(0, 2, 3, 1).flatten(1, 2).unflatten(0, (-1, views)).float()  # (B, V, cells², C)
            maps = self.heat(middle).mT.unflatten(2, (keypoints, 3))
            log_heat = maps[..., 0, :].log_softmax(-1)
            heat = log_heat.clamp(min=-30).exp()  # denormal numbers would slow every product
            offsets = (heat[..., None, :] * maps[..., 1:, :]).sum(-1) / self.cells
            pixels = project(jitter, heat @ grid(self.cells, self.cells, images.device) + offsets)
            features = heat @ middle
            moved = (jitter - torch.eye(3, device=images.device))[..., :2, :]
            told = torch.cat([summary.float(), 3 * pixels.flatten(2), 5 * moved.flatten(2).clamp(-0.5, 0.5)], -1)
            return Detections(
                pixels, (features[..., None] * self.read).sum(-2), features, log_heat, told, jitter, exposure
            )

    def regress(self, seen: Detections, present: Tensor) -> Points:
        """Guess the keypoints straight from the views that are `present` (B, V)."""
        guess = self.guess(F.silu(self.gist((seen.summary * present[..., None]).flatten(1)))).unflatten(1, (-1, 4))
        return Points(guess[..., :3], bounded(guess[..., 3:] - 1))

    def heat_loss(self, log_heat: Tensor, spots: Tensor) -> Tensor:
        return blob_loss(log_heat, spots, BLOB)

    def novelty(self, seen: Detections) -> Tensor | None:
        return None if self.ood is None else self.ood(seen.features)

    def fit_limits(
        self, rig: Rig, pictures: Tensor, motion: Tensor, present: Tensor, without_background: Tensor
    ) -> None:
        """Fit the out-of-distribution limits to held-out pictures."""
        if self.ood is not None:
            batches = zip(pictures.split(8), motion.split(8), present.split(8), strict=True)
            features = torch.cat([self(rig, *some).features for some in batches])
            self.ood.fit_limits(features, present & without_background)


def back_project(cameras: Tensor, axes: Tensor, pixels: Tensor, depth: Tensor, log_sigma: Tensor) -> Observations:
    """Return three planes for each pixel (B, V, K, 2) and depth (B, V, K, 1): two for the ray, and one across it.

    `log_sigma` (B, V, K, 2) is that of the ray, then that of the depth.
    """
    across = torch.cat([axes[:, None].expand(*depth.shape[:3], 3), -depth], -1)
    planes = torch.cat([ray_planes(cameras, pixels), across[..., None, :]], 3)
    return Observations(planes, bounded(torch.cat([log_sigma[..., :1], log_sigma], -1)))


def fuse(observations: Observations, guess: Points, counted: Tensor) -> Points:
    """Combine the guess with the observations of the views that are `counted` (B, V)."""
    weights = (-2 * observations.log_sigma).exp() * counted[..., None, None]
    mean, covariance = triangulate(observations.planes, weights, guess.mean, (-2 * guess.log_sigma).exp())
    return Points.of(mean, covariance.detach())


class Fusion(nn.Module):
    """Fuses, sees how each observation sits with the result and the others, and fuses again with better weights.

    It also nudges the observations and the guess, which is where other views and keypoints help a hidden one.
    """

    def __init__(self, views: int, keypoints: int, planes: int, features: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(2 * planes + 10 + features, width)
        self.who = nn.Parameter(0.1 * torch.randn(views, keypoints, width))
        self.mix = nn.Linear(3 * width, width)
        self.think = nn.Linear(width, width)
        self.for_view = Head(width, 2 * planes)
        self.for_point = Head(width, 7)

    def forward(
        self,
        observations: Observations,
        guess: Points,
        features: Tensor,
        present: Tensor,
        counted: Tensor,
        chosen: Chosen = ALL,
    ) -> Points:
        # Each sigma has a loss of its own. The fused error trains the corrections to them, and not them.
        log_sigma, guess_log_sigma = observations.log_sigma.detach(), guess.log_sigma.detach()
        evidence = evidence_of(
            Observations(observations.planes.detach(), log_sigma), Points(guess.mean.detach(), guess_log_sigma), counted
        )
        tokens = F.silu(self.embed(torch.cat([evidence, features], -1)) + self.who[:, chosen])  # (B, V, K, width)
        shares = (present / present.sum(1, keepdim=True).clamp(min=1))[..., None, None]
        of_views, of_keypoints = (tokens * shares).sum(1, keepdim=True), tokens.mean(2, keepdim=True)
        tokens = tokens + F.silu(self.mix(torch.cat(torch.broadcast_tensors(tokens, of_views, of_keypoints), -1)))
        tokens = tokens + F.silu(self.think(tokens))
        widening, nudge = self.for_view(tokens).chunk(2, -1)
        guess_widening, guess_nudge, widen = self.for_point((tokens * shares).sum(1)).split([1, 3, 3], -1)

        planes = observations.planes + F.pad((nudge * log_sigma.exp())[..., None], (3, 0))
        corrected = Points(guess.mean + guess_nudge * guess_log_sigma.exp(), bounded(guess_log_sigma + guess_widening))
        fused = fuse(Observations(planes, bounded(log_sigma + widening)), corrected, counted)
        return Points(fused.mean, fused.log_sigma + widen, fused.correlation)


def evidence_of(observations: Observations, guess: Points, counted: Tensor) -> Tensor:
    """Return how the observations and the guess sit with their plain fusion, as numbers near 1: (B, V, K, 2 R + 10)."""
    fused = fuse(observations, guess, counted)
    off = (distances(observations.planes, fused.mean) / TYPICAL_ERROR).asinh()
    of_view = torch.cat([off, observations.log_sigma + 3], -1) * counted[..., None, None]
    guess_off = ((guess.mean - fused.mean) / TYPICAL_ERROR).asinh() / 2
    of_point = torch.cat([fused.mean, fused.log_sigma + 3, guess_off, guess.log_sigma + 2], -1)
    return torch.cat([of_view, of_point[:, None].expand(-1, off.shape[1], -1, -1)], -1)


class PatchRefiner(nn.Module):
    """One network, shared by all views and keypoints, says how far the keypoint is from the patch's centre."""

    def __init__(self, views: int, keypoints: int, widths: tuple[int, ...], context: int) -> None:
        super().__init__()
        fine, coarse = widths
        layers = (
            conv(4, fine, 4, 4),
            conv(fine, fine),
            conv(fine, coarse, 2, 2),
            conv(coarse, coarse),
            conv(coarse, 32, 1),
        )
        self.body = nn.Sequential(*layers)
        self.mix = nn.Linear(32 * (PATCH_SIDE // 8) ** 2, PATCH_FEATURES)
        self.context = nn.Linear(context, PATCH_FEATURES, bias=False)
        self.who = nn.Parameter(torch.zeros(views, keypoints, PATCH_FEATURES))
        self.read = Head(PATCH_FEATURES, 5)  # across, down, deeper, and two log sigmas

    def forward(
        self, images: Tensor, context: Tensor, to_window: Tensor, depth: Tensor, rig: Rig, chosen: Chosen
    ) -> tuple[Observations, Tensor]:
        """Return observations and features (B, V, K, C) for patches from `place_patches`, which lie at `depth`."""
        who = self.who[:, chosen]
        seen = self.mix(self.body(images).permute(0, 2, 3, 1).flatten(1)).view(-1, *who.shape)
        with full_precision(images):
            features = F.silu(seen.float() + who + self.context(context))
            read = self.read(features)
            pixels = project(to_window, PATCH_REACH * read[..., None, :2])[..., 0, :]
            deeper = PATCH_REACH * rig.radius * read[..., 2:3]
            return back_project(rig.projections, rig.axes, pixels, depth + deeper, read[..., 3:] - 2), features


def place_patches(rig: Rig, centres: Tensor) -> Tensor:
    """Return the homographies (B, V, K, 3, 3) from each patch to its view's window.

    A patch is a square in space around a centre (B, K, 3), facing the camera, so a fingertip has one size in all.
    """
    cameras = rig.projections.detach()
    right, down = ray_planes(cameras, project(cameras, centres[:, None]))[..., :3].unbind(-2)
    down = F.normalize(down - right * (right * down).sum(-1, keepdim=True), dim=-1)
    sides = F.pad(torch.stack([right, down], -1) * rig.radius, (0, 0, 0, 1))  # (B, V, K, 4, 2)
    return cameras[:, None] @ torch.cat([sides, lift(centres)[:, None, ..., None].expand_as(sides[..., :1])], -1)


def relative_depth(rig: Rig, depth: Tensor, stretch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain and bias from the root of inverse depth to how far a reading lies before `depth` (B, V, K, 1).

    A camera that has turned reads depth along its new axis, which is `stretch` times as much. Both are 0 in a view
    whose depth does not fit its camera, as when it lags the colour.
    """
    slope = rig.depth_rows[:, None, :3].square().sum(-1, keepdim=True).sqrt()
    expected = ((depth * slope + rig.depth_rows[:, None, 3:]) * stretch).clamp(min=1 / 255).rsqrt()
    gain = (slope > 0) * 3 / (expected**3 * slope.clamp(min=1e-9) * rig.radius)
    return gain, -expected * gain


class Triangulator(Network):
    def __init__(
        self, rig: Rig, transforms: Transforms, keypoints: int, architecture: Architecture, pretrained: bool
    ) -> None:
        super().__init__(rig, transforms)
        views, self.refines = len(rig.sizes), bool(architecture.refiner)
        self.heatmaps = HeatmapNetwork(views, keypoints, transforms, architecture, pretrained)
        features = self.heatmaps.channels
        self.fusion = Fusion(views, keypoints, 3, features, architecture.fusion)
        if self.refines:
            self.refiner = PatchRefiner(views, keypoints, architecture.refiner, features)
            self.second_fusion = Fusion(views, keypoints, 6, features + PATCH_FEATURES, architecture.fusion)

    def observe(self, pictures: Tensor, motion: Tensor, present: Tensor, aim: Aim | None = None) -> Evidence:
        seen = self.heatmaps(self.rig, pictures, motion, present)
        state, novelty = (pictures, motion, seen, aim), self.heatmaps.novelty(seen)
        return Evidence(state, self.observations(seen), self.rig.found, seen.features, novelty)

    def locate(self, evidence: Evidence, present: Tensor) -> Points:
        (pictures, motion, seen, aim), observations = evidence.state, evidence.observations
        assert observations is not None
        guess = self.heatmaps.regress(seen, present)
        points = self.fusion(observations, guess, seen.features, present, present & self.rig.found)
        for number in range(2 * self.refines):  # a second pass costs little, and rescues a first that was far off
            patches = self.patches(pictures, motion, seen.exposure, aimed(None if number else aim, points.mean))
            _, points = self.refine(patches, observations, guess, seen.features, present, ALL)
        return points

    def fit_limits(self, pictures: Tensor, motion: Tensor, present: Tensor, without_background: Tensor) -> None:
        self.heatmaps.fit_limits(self.rig, pictures, motion, present, without_background)

    def observations(self, seen: Detections) -> Observations:
        depth, log_sigma = seen.readings.split([1, 2], -1)
        # The cameras learn from patches alone: from this far, a shrunken projection would score better.
        return back_project(self.rig.projections.detach(), self.rig.axes, seen.pixels, depth, 2 * log_sigma - 1)

    def refine(
        self,
        patches: tuple[Tensor, ...],
        observations: Observations,
        guess: Points,
        context: Tensor,
        present: Tensor,
        chosen: Chosen,
    ) -> tuple[Observations, Points]:
        """Return what the patches show of the chosen keypoints, and its fusion with the heatmaps' observations."""
        images, to_window, depth = patches
        context, guess = context[:, :, chosen], Points(guess.mean[:, chosen], guess.log_sigma[:, chosen])
        refined, features = self.refiner(images, context, to_window, depth, self.rig, chosen)
        with full_precision(images):
            both = Observations(observations.planes[:, :, chosen], observations.log_sigma[:, :, chosen]) + refined
            features = torch.cat([context, features], -1)
            return refined, self.second_fusion(both, guess, features, present, present & self.rig.found, chosen)

    def patches(self, pictures: Tensor, motion: Tensor, exposure: Tensor, centres: Tensor) -> tuple[Tensor, ...]:
        """Return the patches' images, their homographies to the windows, and their depths (B, V, K, 1)."""
        rig = self.rig
        to_window = place_patches(rig, centres)
        depth = (centres[:, None] * rig.axes[:, None]).sum(-1, keepdim=True)
        if self.training:  # the first estimate is further off on new frames than on these
            shove = 0.08 * self.transforms.strength * noise(depth[..., 0], 3)
            to_window = to_window @ jitter(depth[..., 0], turn=0.3 * self.transforms.strength, shift=shove[..., :2])
            depth = depth + rig.radius * shove[..., 2:]
        spots = grid(PATCH_SIDE, PATCH_SIDE, pictures.device)
        warps = (unimodular(motion) @ rig.windows)[:, :, None] @ to_window
        values = sample(pictures, rig.sizes, warps, spots, blended=4)
        colour_gain, colour_bias = (
            part[:, None, :3].expand(*depth.shape[:3], 3) for part in (1 / rig.deviation, -rig.mean / rig.deviation)
        )
        depth_gain, depth_bias = relative_depth(rig, depth, warps[..., 2, 2:] / to_window[..., 2, 2:])
        gain = torch.cat([colour_gain, depth_gain], -1) * exposure[:, :, None]
        bias = torch.cat([colour_bias, depth_bias], -1)
        return as_images(recolour(values, self.transforms, self.training), gain, bias, PATCH_SIDE), to_window, depth

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Losses:
        """Every stage is trained on its own error, and through the stages that follow it."""
        pictures = with_other_scenery(pictures)
        seen = self.heatmaps(self.rig, pictures, motion, present)
        known, labels, counted = labels[..., 0].isfinite(), labels.nan_to_num(), present & self.rig.found

        def mean(of_views: Tensor, of_points: Tensor, chosen: Chosen) -> Tensor:
            return (((of_views * counted[..., None]).mean(1) + of_points) * known[:, chosen]).mean()

        with full_precision(pictures):
            kept = present & (noise(present) > 2 * DROPOUT.view - 1)
            kept |= present & ~kept.any(1, keepdim=True)
            observations, guess = self.observations(seen), self.heatmaps.regress(seen, kept)
            points = self.fusion(observations, guess, seen.features, kept, kept & counted)
            spots = undo(seen.jitter, project(self.rig.projections.detach(), labels[:, None]))
            of_views = self.heatmaps.heat_loss(seen.log_heat, spots) + observation_loss(observations, labels)
            of_points = 0.2 * laplace(guess.mean - labels, guess.log_sigma) + 2 * penalty(points.mean - labels, kind)
            if not self.refines:
                return Losses(mean(of_views, of_points + sigma_loss(points, labels), ALL), points.mean)
            chosen = whose_turn(present.shape[1], labels.shape[1], labels.device)
            patches = self.patches(pictures, motion, seen.exposure, points.mean[:, chosen].detach())
        refined, final = self.refine(patches, observations, guess, seen.features, kept, chosen)
        with full_precision(pictures):
            near = labels[:, chosen]
            of_patches = mean(
                observation_loss(refined, near), 10 * penalty(final.mean - near, kind) + sigma_loss(final, near), chosen
            )
            best = points.mean.detach().clone()
            best[:, chosen] = final.mean.detach()
            return Losses(mean(of_views, of_points, ALL) + of_patches, best, worst_miss(observations, best, counted))


def whose_turn(views: int, keypoints: int, device: torch.device) -> Chosen:
    most = max(4, DROPOUT.most_patches // views)
    return ALL if keypoints <= most else torch.randperm(keypoints, device=device)[:most]


def worst_miss(observations: Observations, points: Tensor, counted: Tensor) -> Tensor:
    """Return how far any view's ray passes from its point (B,). Unlike a loss, a wrong label cannot raise it."""
    misses = distances(observations.planes.detach()[..., :2, :], points).norm(dim=-1)
    return (misses * counted[..., None]).amax((1, 2))


def observation_loss(observations: Observations, labels: Tensor) -> Tensor:
    return 0.5 * laplace(distances(observations.planes, labels), observations.log_sigma)


def sigma_loss(points: Points, labels: Tensor) -> Tensor:
    """Train sigma alone to match the error."""
    return 0.02 * laplace(points.mean.detach() - labels, points.log_sigma)
