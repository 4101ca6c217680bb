"""Health checks: telling that a camera is not to be believed, and what is wrong with it.

`PictureChecks` needs the picture alone, `OutOfDistribution` a network's features, and `compare` the other views'
observations.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import constant, exporting, grid, project, whole_picture
from digitus.keypoints.models.reference import Reference
from digitus.keypoints.preprocess.stabilisation import Stabiliser, camera_motion
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.runtime.faults import Fault

CELLS, SPOTS = 4, 8  # along a picture's side, and along a cell's
FLAT = 0.003  # which is added to a texture before its log is taken
BLANK = math.log(FLAT) + 0.01  # just above the texture of one colour


@dataclass(frozen=True)
class HealthConfig:
    """How odd a view must be before it is not believed."""

    chance_match: float = 0.25  # an unrelated picture can correlate this well with a background
    strictest_match: float = 0.4  # no view is asked for more, since the subject may cover much of its background
    least_anchors: float = 0.1  # of their usual number, that show a camera to be in place though its scene has changed
    parallax: float = 0.1  # the fall of the match, below any of training, from which a motion is no mere turn
    least_slide: float = 0.05  # of the labels' spread, for a camera to be called moved
    slide_sigma: float = 0.3  # of a slide, of which the stabiliser undoes an unknown part
    bgr_log_odds: float = 5  # for exchanging red and blue, which must not happen to a picture that was right
    depth_factor: float = 1.6  # beyond the nearest and furthest scene of training; another unit is 4 or more
    saturated_factor: float = 8  # how much nearer than the least depth a saturated reading is taken to be
    feature_momentum: float = 0.02  # of the features' running moments, which then span about 50 steps
    novelty_margin: float = 3  # times the score of nearly the most novel held-out picture
    least_disagreement: float = math.log(4**2)  # views within four sigmas of each other always agree
    disagreement_margin: float = math.log(1.6**2)  # above the disagreement of 95% of held-out samples
    confirming_margin: float = math.log(1.6**2)  # under that limit, for others to vouch for a view that looks wrong
    vagueness_margin: float = 0.6  # above the mean log sigma of nearly the vaguest held-out picture
    gap_widening: float = 1.5  # of sigma without a view or its depth, which training drops only now and then
    dissent_sigmas: float = 3  # within which sigma keeps a view that was outvoted
    keypoint_lead: float = 1.0  # the most that one keypoint counts above the median, so one miss outvotes no view


HEALTH = HealthConfig()


class Gaussian(nn.Module):
    """A Gaussian for each view, over a few numbers that describe its pictures."""

    mean: Tensor
    whiten: Tensor

    def __init__(self, views: int, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(views, size))
        self.register_buffer("whiten", torch.zeros(views, size, size))

    def forward(self, values: Tensor) -> Tensor:
        """Return the squared Mahalanobis distances (B, V) of values (B, V, size)."""
        return ((values - self.mean).transpose(0, 1) @ self.whiten).square().sum(-1).T

    def fit(self, view: int, values: Tensor, harmless: Tensor) -> None:
        """`harmless` is the covariance of harmless changes, which training may not have shown."""
        self.fill(view, values.mean(0), values.T.cov(correction=0) + harmless)

    def fill(self, view: int, mean: Tensor, covariance: Tensor) -> None:
        self.mean[view], self.whiten[view] = mean, torch.linalg.cholesky(covariance).inverse().T


def has(faults: Tensor, fault: Fault) -> Tensor:
    return faults % (2 * int(fault)) >= int(fault)  # ONNX's runtimes differ in their bitwise operators


@dataclass(frozen=True)
class Inspection:
    pictures: Tensor  # (B, V, H, W, 4), mended
    motion: Tensor  # (B, V, 3, 3)
    faults: Tensor  # (B, V)
    unfamiliar: Tensor  # (B, V): its colour shows nothing of the background of training
    unplaced: Tensor  # (B, V): nor does its depth
    parallax: Tensor  # (B, V), from 0 to 1: how surely the motion leaves the background out of register


class PictureChecks(nn.Module):
    """Finds each picture's faults, and mends those that it can. Until it is fitted, it finds none."""

    spots: Tensor
    coloured: Tensor
    deep: Tensor
    least_match: Tensor
    usual_match: Tensor
    least_brightness: Tensor
    most_novelty: Tensor
    least_texture: Tensor
    inverse_depth_range: Tensor
    colour_blind: Tensor

    def __init__(self, views: tuple[View, ...], sizes: Tensor) -> None:
        super().__init__()
        count, width = len(views), sizes[:, 0].amax().long()
        within_cells = (grid(CELLS, CELLS)[:, None] + grid(SPOTS, SPOTS) / CELLS).flatten(0, 1)
        x, y = project(whole_picture(sizes - 1), within_cells).round().long().unbind(-1)
        spots = y * width + x
        self.register_buffer("spots", torch.cat([spots, spots + 1], 1)[:, None], persistent=False)
        self.register_buffer("coloured", torch.tensor([bool(view.rgb_shape) for view in views]), persistent=False)
        self.register_buffer("deep", torch.tensor([bool(view.depth_shape) for view in views]), persistent=False)
        self.warmth, self.shape = Gaussian(count, CELLS**2), Gaussian(count, CELLS**2 + 2)
        self.register_buffer("least_match", torch.full((count,), -2.0))
        self.register_buffer("usual_match", torch.full((count,), -2.0))  # nearly the least of training
        self.register_buffer("least_brightness", torch.zeros(count))
        self.reference = Reference(sizes)
        self.register_buffer("most_novelty", torch.full((count,), 1e9))
        self.register_buffer("least_texture", torch.full((count,), -1e9))
        self.register_buffer("inverse_depth_range", torch.tensor([-1e9, 1e9]).repeat(count, 1))
        self.register_buffer("colour_blind", torch.zeros(count, dtype=torch.bool))  # whether BGR can go unnoticed

    def forward(self, pictures: Tensor, stabiliser: Stabiliser | None) -> Inspection:
        """Turn BGR round, blank wrong depth, restore the gains of training, and measure each camera's motion."""
        values = self.read(pictures)
        rough_gain = (self.least_brightness / (values[:, :, :3].mean((2, 3)) + 1e-3)).clamp(1, 16)
        motion, match = camera_motion(stabiliser, pictures, rough_gain)
        compared = self.reference(pictures, motion, match < self.usual_match)
        warmth, _, inverse_depth = self.describe(values)
        as_given, turned = self.warmth(warmth), self.warmth(-warmth)
        bgr = (as_given - turned > 2 * HEALTH.bgr_log_odds) & (turned < as_given / 2) & compared.may_be_bgr
        low, high = self.inverse_depth_range.T
        wrong_depth = (inverse_depth < low) | (inverse_depth > high)
        gain = self.reference.correction(torch.where(bgr[..., None], compared.turned_log_gain, compared.log_gain))
        gain = gain * ~(wrong_depth[..., None] & (torch.arange(4, device=gain.device) == 3))
        warmth, shape, _ = self.describe(mended(values, bgr, gain))
        novel = torch.minimum(self.warmth(warmth), self.warmth(-warmth)) + self.shape(shape) > self.most_novelty
        strange = novel | (shape[..., -1] < self.least_texture)
        faults = wrong_depth * int(Fault.DEPTH) + torch.where(strange, int(Fault.STRANGE), bgr * int(Fault.BGR))
        planes, spoilt = pictures.permute(0, 1, 4, 2, 3), bgr.any() | (gain != 1).any()
        if exporting():  # a graph then mends only the samples that need it
            planes = torch.where(spoilt, mended(planes, bgr, gain), planes)
        elif spoilt:
            planes = mended(planes, bgr, gain)
        pictures = planes.permute(0, 1, 3, 4, 2)
        unfamiliar = (match < self.least_match) & (compared.colour_anchors < HEALTH.least_anchors)
        unplaced = unfamiliar & (compared.anchors < HEALTH.least_anchors)
        parallax = ((self.usual_match - match) / HEALTH.parallax).clamp(0, 1)
        return Inspection(pictures, compared.motion, faults, unfamiliar, unplaced, parallax)

    @property
    def without_background(self) -> Tensor:
        """Which views (V,) have none that tells whether a picture is theirs."""
        return self.least_match < 0

    def fatal(self, faults: Tensor) -> Tensor:
        """Tell which faults (B, V) leave nothing of a picture to believe."""
        return has(faults, Fault.STRANGE) | (has(faults, Fault.DEPTH) & ~self.coloured)

    def read(self, pictures: Tensor) -> Tensor:
        """Return the values (B, V, 4, P) at a grid of spots, and then at those beside them."""
        planes = pictures.permute(0, 1, 4, 2, 3).flatten(3)
        return planes.gather(3, self.spots.expand(*planes.shape[:3], -1)).float()

    def describe(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return, in logs: each cell's red over blue; its brightness, and the picture's texture; inverse depth."""
        colour, near = values.unflatten(3, (2, CELLS**2, SPOTS**2)).split_with_sizes([3, 1], 2)
        (red, green, blue), near = (colour + 16).log().unbind(2), near[:, :, 0, 0].flatten(2)
        grey, beside = ((red + green + blue) / 3).unbind(2)
        cells = grey.mean(-1)
        textures = [(grey - other).abs().mean((2, 3)) for other in (beside, cells[..., None])]
        read, saturated = near.clamp(max=1), (near - 254).clamp(min=0)  # each 0 or 1
        logs = (near.clamp(min=1) + 255 * (HEALTH.saturated_factor - 1) * saturated).log()
        inverse_depth = logs.sum(-1) / (read.sum(-1) + 1e-3)
        warmth = (red - blue)[:, :, 0].mean(-1)
        return warmth, torch.cat([cells, (torch.stack(textures, -1) + FLAT).log()], -1), inverse_depth

    def fit(self, batches: Iterable[tuple[Tensor, Tensor, Tensor, Tensor]]) -> None:
        """Learn what is usual from some training pictures, their motion, their match and who is present.

        A few of them may be faulty.
        """
        parts = []
        for pictures, motion, match, present in batches:
            values, compared = self.read(pictures), self.reference.read(pictures, motion[:, :, None])
            parts.append((*self.describe(values), values[:, :, :3].mean((2, 3)), compared, match, present))
        warmths, shapes, inverse_depths, brightness, values, match, present = map(torch.cat, zip(*parts, strict=True))
        self.reference.fit(values, present)
        together, each = torch.ones(CELLS**2, CELLS**2), torch.eye(CELLS**2)
        white_balance = 0.07**2 * together + 0.03**2 * each
        exposure = torch.block_diag(0.25**2 * together + 0.1**2 * each, 0.2**2 * torch.eye(2))
        for view in present.any(0).nonzero()[:, 0].tolist():
            rows = present[:, view], view
            warmth, shape, inverse_depth, matches = warmths[rows], shapes[rows], inverse_depths[rows], match[rows]
            self.least_brightness[view] = brightness[rows].quantile(0.02)
            self.warmth.fit(view, warmth, white_balance)
            self.shape.fit(view, shape, exposure)
            as_given, turned, novelty = (
                usual(values[:, None])[:, view]
                for usual, values in ((self.warmth, warmth), (self.warmth, -warmth), (self.shape, shape))
            )
            noticed = (turned - as_given > 2 * HEALTH.bgr_log_odds) & (as_given < turned / 2)
            self.colour_blind[view] = self.coloured[view] & (noticed.float().mean() < 0.99)
            least = 0.6 * matches.quantile(0.02)
            if least > HEALTH.chance_match:  # the background tells far more than these few numbers
                self.least_match[view] = least.clamp(max=HEALTH.strictest_match)
                self.usual_match[view] = matches.quantile(0.02) - HEALTH.parallax / 2
                self.least_texture[view] = BLANK
            else:
                self.most_novelty[view] = 3 * (as_given + novelty).quantile(0.99) + 2 * CELLS**2
                self.least_texture[view] = shape[:, -1].quantile(0.01) - 1  # a covered lens shows none
            if self.deep[view] and len(read := inverse_depth[inverse_depth > 0]):
                slack = torch.tensor([1 / HEALTH.depth_factor, HEALTH.depth_factor]).log()
                self.inverse_depth_range[view] = read.quantile(torch.tensor([0.005, 0.995])) + slack


def mended(planes: Tensor, bgr: Tensor, gain: Tensor) -> Tensor:
    """Exchange red and blue in the pictures (B, V, 4, ...) that are `bgr` (B, V), and apply gains (B, V, 4)."""
    channel = torch.arange(4, device=planes.device)
    order = torch.where(bgr[..., None] & (channel < 3), 2 - channel, channel).flatten(0, 1)
    order = order + 4 * torch.arange(len(order), device=planes.device)[:, None]
    turned = planes.flatten(0, 2).index_select(0, order.flatten()).flatten(1)  # whole planes are quick to move
    return (turned * gain.reshape(-1, 1)).clamp(max=255).view(planes.shape)


class OutOfDistribution(nn.Module):
    """Scores a network's features, for a view that has no background to go by.

    It follows their mean and covariance through training, as batch normalisation does.
    """

    moments: Tensor
    limit: Tensor

    def __init__(self, views: int, channels: int) -> None:
        super().__init__()
        self.gaussian = Gaussian(views, channels)
        self.register_buffer("moments", torch.zeros(views, channels + 1, channels + 1))  # of the features and a 1
        self.register_buffer("limit", torch.full((views,), torch.inf))

    def forward(self, features: Tensor) -> Tensor:
        """Return the novelty (B, V) of features (B, V, K, C), of which 1 is the most that is believed."""
        return self.gaussian(features.mean(2)) / self.limit

    @torch.no_grad()
    def track(self, features: Tensor, present: Tensor) -> None:
        rows = (nn.functional.pad(features.mean(2), (0, 1), value=1) * present[..., None]).transpose(0, 1)
        self.moments.lerp_(rows.mT @ rows, HEALTH.feature_momentum)

    def fit_limits(self, features: Tensor, judged: Tensor) -> None:
        """Set the limits from the features of those held-out pictures that are to be `judged` (B, V)."""
        for view in (judged.any(0) & (self.moments[:, -1, -1] > 0)).nonzero()[:, 0].tolist():
            moments = self.moments[view].double() / self.moments[view, -1, -1]
            mean = moments[-1, :-1]
            covariance = moments[:-1, :-1] - mean[:, None] * mean
            harmless = (0.05 * covariance.diag().mean() + 1e-6) * torch.eye(len(mean), device=mean.device)
            self.gaussian.fill(view, mean, covariance + harmless)
            novelty = self.gaussian(features.mean(2))[judged[:, view], view]
            self.limit[view] = HEALTH.novelty_margin * novelty.quantile(0.98).clamp(min=len(mean) / 2)


@dataclass(frozen=True)
class Pairs:
    points: Tensor  # (B, V, K, 3), where each view alone puts the keypoints
    disagreement: Tensor  # (B, V, V), the log of a mean squared miss, in sigmas


@dataclass(frozen=True)
class Consistency(Pairs):
    outvoted: Tensor  # (B, V)
    disputed: Tensor  # (B, V): it disagrees with a view that is no less believable


def disagreement_limit(planes: Tensor, log_sigma: Tensor, counted: Tensor) -> float:
    """Return the disagreement that views which agree, as these nearly all do, stay under."""
    disagreement = compare(planes, log_sigma).disagreement.where(counted[:, None] & counted[..., None], 0)
    return max(HEALTH.least_disagreement, float(disagreement.amax((1, 2)).quantile(0.95)) + HEALTH.disagreement_margin)


def compare(planes: Tensor, log_sigma: Tensor) -> Pairs:
    """Compare each two views, which put each keypoint in `planes` (B, V, K, R, 4), with `log_sigma` (B, V, K, R).

    Half of the keypoints must be off, since the fusion deals with one that a view has missed.
    """
    _, views, keypoints, count = log_sigma.shape
    pairs = every_pair(views, planes.device)
    both = planes.index_select(1, pairs).view(-1, 2, keypoints, count, 4)  # B × V² pairs
    weights = (-2 * log_sigma).exp().index_select(1, pairs).view(-1, 2, keypoints, count)
    nowhere = both.new_zeros(len(both), keypoints, 3)
    points, _ = triangulate(both, weights, nowhere, nowhere[..., :1] + 1e-3)
    misfit = (distances(both, points).square() * weights).sum((1, 3)) / count
    worst = (misfit + 1).log().topk((keypoints + 1) // 2).values
    disagreement = worst.minimum(worst[:, -1:] + HEALTH.keypoint_lead).mean(-1).view(-1, views, views)
    return Pairs(points.view(-1, views**2, keypoints, 3)[:, :: views + 1], disagreement)


def vote(pairs: Pairs, counted: Tensor, limit: Tensor | float = HEALTH.least_disagreement) -> Consistency:
    """Of the views that are `counted` (B, V), one that has most against it is outvoted."""
    compared = counted[:, None] & counted[..., None]
    against = compared & (pairs.disagreement > limit)
    friends = (compared & ~against).sum(-1)  # itself among them
    outvoted = counted & (2 * friends <= counted.sum(1, keepdim=True)) & (friends < friends.amax(1, keepdim=True))
    disputed = (against & ~outvoted[:, None]).any(-1) & ~outvoted
    return Consistency(pairs.points, pairs.disagreement, outvoted, disputed)


@constant
def every_pair(views: int, device: torch.device) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(views, device=device)] * 2).flatten()
