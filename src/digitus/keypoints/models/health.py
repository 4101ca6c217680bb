"""Health checks: telling that a camera is not to be believed, and what is wrong with it.

Three checks run in turn. `PictureChecks` needs the picture alone, `OutOfDistribution` a network's features, and
`cross_check` the other views' observations.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import constant, grid, project, whole_picture
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.runtime.faults import Fault

CELLS, SPOTS = 4, 8  # along a picture's side, and along a cell's


@dataclass(frozen=True)
class HealthConfig:
    """How odd a view must be before it is not believed."""

    chance_match: float = 0.25  # an unrelated picture can correlate this well with a background
    strictest_match: float = 0.4  # no view is asked for more, since the subject may cover much of its background
    bgr_log_odds: float = 5  # for exchanging red and blue, which must not happen to a picture that was right
    depth_factor: float = 1.6  # beyond the nearest and furthest scene of training; another unit is 4 or more
    saturated_factor: float = 8  # how much nearer than the least depth a saturated reading is taken to be
    feature_momentum: float = 0.02  # of the features' running moments, which then span about 50 steps
    novelty_margin: float = 3  # times the score of nearly the most novel held-out picture
    least_disagreement: float = math.log(4**2)  # views within four sigmas of each other always agree
    disagreement_margin: float = math.log(1.6**2)  # above the disagreement of 95% of held-out samples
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


class PictureChecks(nn.Module):
    """Finds each picture's faults, and mends those that it can. Until it is fitted, it finds none."""

    spots: Tensor
    coloured: Tensor
    deep: Tensor
    least_match: Tensor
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
        self.register_buffer("most_novelty", torch.full((count,), 1e9))
        self.register_buffer("least_texture", torch.full((count,), -1e9))
        self.register_buffer("inverse_depth_range", torch.tensor([-1e9, 1e9]).repeat(count, 1))
        self.register_buffer("colour_blind", torch.zeros(count, dtype=torch.bool))  # whether BGR can go unnoticed

    def forward(self, pictures: Tensor, match: Tensor) -> tuple[Tensor, Tensor]:
        """Return pictures (B, V, H, W, 4) with BGR turned and wrong depth blanked, and their faults (B, V).

        `match` (B, V) is how well each shows its view's background.
        """
        warmth, shape, inverse_depth = self.describe(pictures)
        as_given, turned = self.warmth(warmth), self.warmth(-warmth)
        bgr = (as_given - turned > 2 * HEALTH.bgr_log_odds) & (turned < as_given / 2)
        wrong_depth = (inverse_depth < self.inverse_depth_range[:, 0]) | (
            inverse_depth > self.inverse_depth_range[:, 1]
        )
        novel = torch.minimum(as_given, turned) + self.shape(shape) > self.most_novelty
        strange = novel | (shape[..., -1] < self.least_texture) | (match < self.least_match)
        faults = torch.where(wrong_depth, int(Fault.DEPTH), 0)
        faults = faults + torch.where(strange, int(Fault.STRANGE), bgr * int(Fault.BGR))
        if not (torch.compiler.is_exporting() or (bgr | wrong_depth).any()):
            return pictures, faults
        return mended(pictures, bgr, wrong_depth), faults

    @property
    def without_background(self) -> Tensor:
        """Which views (V,) have none that tells whether a picture is theirs."""
        return self.least_match < 0

    def fatal(self, faults: Tensor) -> Tensor:
        """Tell which faults (B, V) leave nothing of a picture to believe."""
        return (faults % 2 == Fault.STRANGE) | ((faults >= Fault.DEPTH) & ~self.coloured)

    def describe(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return, in logs: each cell's red over blue; its brightness, and the picture's texture; inverse depth."""
        planes = pictures.permute(0, 1, 4, 2, 3).flatten(3)
        values = planes.gather(3, self.spots.expand(*planes.shape[:3], -1)).float()
        colour, near = values.unflatten(3, (2, CELLS**2, SPOTS**2)).split_with_sizes([3, 1], 2)
        (red, green, blue), near = (colour + 16).log().unbind(2), near[:, :, 0, 0].flatten(2)
        grey, beside = ((red + green + blue) / 3).unbind(2)
        cells = grey.mean(-1)
        textures = [(grey - other).abs().mean((2, 3)) for other in (beside, cells[..., None])]
        read, saturated = near.clamp(max=1), (near - 254).clamp(min=0)  # each 0 or 1
        logs = (near.clamp(min=1) + 255 * (HEALTH.saturated_factor - 1) * saturated).log()
        inverse_depth = logs.sum(-1) / (read.sum(-1) + 1e-3)
        warmth = (red - blue)[:, :, 0].mean(-1)
        return warmth, torch.cat([cells, (torch.stack(textures, -1) + 0.003).log()], -1), inverse_depth

    def fit(self, warmths: Tensor, shapes: Tensor, inverse_depths: Tensor, match: Tensor, present: Tensor) -> None:
        """Learn what is usual from what `describe` gives for some training frames, a few of which may be faulty."""
        together, each = torch.ones(CELLS**2, CELLS**2), torch.eye(CELLS**2)
        white_balance = 0.07**2 * together + 0.03**2 * each
        exposure = torch.block_diag(0.25**2 * together + 0.1**2 * each, 0.2**2 * torch.eye(2))
        for view in present.any(0).nonzero()[:, 0].tolist():
            rows = present[:, view], view
            warmth, shape, inverse_depth, matches = warmths[rows], shapes[rows], inverse_depths[rows], match[rows]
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
            else:
                self.most_novelty[view] = 3 * (as_given + novelty).quantile(0.99) + 2 * CELLS**2
                self.least_texture[view] = shape[:, -1].quantile(0.01) - 1  # a covered lens shows none
            if self.deep[view] and len(read := inverse_depth[inverse_depth > 0]):
                slack = torch.tensor([1 / HEALTH.depth_factor, HEALTH.depth_factor]).log()
                self.inverse_depth_range[view] = read.quantile(torch.tensor([0.005, 0.995])) + slack


def mended(pictures: Tensor, bgr: Tensor, wrong_depth: Tensor) -> Tensor:
    """Exchange red and blue in the pictures that are `bgr` (B, V), and blank the depth that is wrong."""
    planes = pictures.permute(0, 1, 4, 2, 3)  # whole planes are quick to move, and single bytes are not
    channel = torch.arange(4, device=pictures.device)
    order = torch.where(bgr[..., None] & (channel < 3), 2 - channel, channel).flatten(0, 1)
    order = order + 4 * torch.arange(len(order), device=pictures.device)[:, None]
    kept = ~(wrong_depth[..., None] & (channel == 3))
    turned = planes.flatten(0, 2).index_select(0, order.flatten()).flatten(1) * kept.reshape(-1, 1)
    return turned.view(planes.shape).permute(0, 1, 3, 4, 2)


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
class Consistency:
    outvoted: Tensor  # (B, V)
    disputed: Tensor  # (B, V): it disagrees with a view that is no less believable
    points: Tensor  # (B, V, K, 3), where each view alone puts the keypoints
    disagreement: Tensor  # (B, V, V), the log of a mean squared miss, in sigmas


def disagreement_limit(planes: Tensor, log_sigma: Tensor, counted: Tensor) -> float:
    """Return the disagreement that views which agree, as these nearly all do, stay under."""
    disagreement = cross_check(planes, log_sigma, counted).disagreement.where(counted[:, None] & counted[..., None], 0)
    return max(HEALTH.least_disagreement, float(disagreement.amax((1, 2)).quantile(0.95)) + HEALTH.disagreement_margin)


def cross_check(
    planes: Tensor, log_sigma: Tensor, counted: Tensor, limit: Tensor | float = HEALTH.least_disagreement
) -> Consistency:
    """Compare each two of the views that are `counted` (B, V). One that has most against it is outvoted.

    Each view puts each keypoint in `planes` (B, V, K, R, 4), with `log_sigma` (B, V, K, R). Half of the keypoints must
    be off, since the fusion deals with one that a view has missed.
    """
    _, views, keypoints, count = log_sigma.shape
    pairs = every_pair(views, counted.device)
    both = planes.index_select(1, pairs).view(-1, 2, keypoints, count, 4)  # B × V² pairs
    weights = (-2 * log_sigma).exp().index_select(1, pairs).view(-1, 2, keypoints, count)
    nowhere = both.new_zeros(len(both), keypoints, 3)
    points, _ = triangulate(both, weights, nowhere, nowhere[..., :1] + 1e-3)
    misfit = (distances(both, points).square() * weights).sum((1, 3)) / count
    worst = (misfit + 1).log().topk((keypoints + 1) // 2).values
    disagreement = worst.minimum(worst[:, -1:] + HEALTH.keypoint_lead).mean(-1).view(-1, views, views)
    compared = counted[:, None] & counted[..., None]
    against = compared & (disagreement > limit)
    friends = (compared & ~against).sum(-1)  # itself among them
    outvoted = counted & (2 * friends <= counted.sum(1, keepdim=True)) & (friends < friends.amax(1, keepdim=True))
    disputed = (against & ~outvoted[:, None]).any(-1) & ~outvoted
    return Consistency(outvoted, disputed, points.view(-1, views**2, keypoints, 3)[:, :: views + 1], disagreement)


@constant
def every_pair(views: int, device: torch.device) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(views, device=device)] * 2).flatten()
