"""Telling from a picture alone that it is not what the model was trained on."""

import torch
from torch import Tensor, nn

from digitus.keypoints.geometry.warps import grid, project, whole_picture
from digitus.keypoints.models.faults import Fault
from digitus.keypoints.preprocess.view import View

CELLS, SPOTS = 4, 8  # along a picture's side, and along a cell's
LEAST_MATCH = 0.25, 0.4  # with the background: chance reaches the first, and no view is asked for more than the second
BGR_ODDS = 5  # in logs
DEPTH_FACTOR = 1.6  # beyond the nearest and the furthest scene of training
TOO_NEAR = 8  # how much nearer than the intake can tell a reading is taken to be, when it saturates


class Usual(nn.Module):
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

    def fit(self, view: int, values: Tensor, allowance: Tensor) -> None:
        """`allowance` is the covariance of harmless changes, which training may not have shown."""
        self.fill(view, values.mean(0), values.T.cov(correction=0) + allowance)

    def fill(self, view: int, mean: Tensor, covariance: Tensor) -> None:
        self.mean[view], self.whiten[view] = mean, torch.linalg.cholesky(covariance).inverse().T


class Lookout(nn.Module):
    """Finds each picture's faults, and mends those that it can. Until it is fitted, it finds none."""

    spots: Tensor
    coloured: Tensor
    deep: Tensor
    least_match: Tensor
    most_novelty: Tensor
    least_texture: Tensor
    nearness_range: Tensor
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
        self.warmth, self.shape = Usual(count, CELLS**2), Usual(count, CELLS**2 + 2)
        self.register_buffer("least_match", torch.full((count,), -2.0))
        self.register_buffer("most_novelty", torch.full((count,), 1e9))
        self.register_buffer("least_texture", torch.full((count,), -1e9))
        self.register_buffer("nearness_range", torch.tensor([-1e9, 1e9]).repeat(count, 1))
        self.register_buffer("colour_blind", torch.zeros(count, dtype=torch.bool))  # whether BGR can go unnoticed

    def forward(self, pictures: Tensor, match: Tensor) -> tuple[Tensor, Tensor]:
        """Return pictures (B, V, H, W, 4) with BGR turned and wrong depth blanked, and their faults (B, V).

        `match` (B, V) is how well each shows its view's background.
        """
        warmth, shape, nearness = self.describe(pictures)
        as_given, turned = self.warmth(warmth), self.warmth(-warmth)
        bgr = (as_given - turned > 2 * BGR_ODDS) & (turned < as_given / 2)
        wrong_depth = (nearness < self.nearness_range[:, 0]) | (nearness > self.nearness_range[:, 1])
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
        """Return, in logs, each cell's red over blue; its brightness, and the picture's texture; and the nearness."""
        planes = pictures.permute(0, 1, 4, 2, 3).flatten(3)
        values = planes.gather(3, self.spots.expand(*planes.shape[:3], -1)).float()
        colour, near = values.unflatten(3, (2, CELLS**2, SPOTS**2)).split_with_sizes([3, 1], 2)
        (red, green, blue), near = (colour + 16).log().unbind(2), near[:, :, 0, 0].flatten(2)
        grey, beside = ((red + green + blue) / 3).unbind(2)
        cells = grey.mean(-1)
        textures = [(grey - other).abs().mean((2, 3)) for other in (beside, cells[..., None])]
        read, saturated = near.clamp(max=1), (near - 254).clamp(min=0)  # each 0 or 1
        logs = (near.clamp(min=1) + 255 * (TOO_NEAR - 1) * saturated).log()
        nearness = logs.sum(-1) / (read.sum(-1) + 1e-3)
        warmth = (red - blue)[:, :, 0].mean(-1)
        return warmth, torch.cat([cells, (torch.stack(textures, -1) + 0.003).log()], -1), nearness

    def fit(self, warmths: Tensor, shapes: Tensor, nearnesses: Tensor, match: Tensor, present: Tensor) -> None:
        """Learn what is usual from what `describe` gives for some training frames, a few of which may be faulty."""
        together, each = torch.ones(CELLS**2, CELLS**2), torch.eye(CELLS**2)
        white_balance = 0.07**2 * together + 0.03**2 * each
        exposure = torch.block_diag(0.25**2 * together + 0.1**2 * each, 0.2**2 * torch.eye(2))
        for view in present.any(0).nonzero()[:, 0].tolist():
            rows = present[:, view], view
            warmth, shape, nearness, matches = warmths[rows], shapes[rows], nearnesses[rows], match[rows]
            self.warmth.fit(view, warmth, white_balance)
            self.shape.fit(view, shape, exposure)
            as_given, turned, novelty = (
                usual(values[:, None])[:, view]
                for usual, values in ((self.warmth, warmth), (self.warmth, -warmth), (self.shape, shape))
            )
            noticed = (turned - as_given > 2 * BGR_ODDS) & (as_given < turned / 2)
            self.colour_blind[view] = self.coloured[view] & (noticed.float().mean() < 0.99)
            least = 0.6 * matches.quantile(0.02)
            if least > LEAST_MATCH[0]:  # the background tells far more than these few numbers
                self.least_match[view] = least.clamp(max=LEAST_MATCH[1])
            else:
                self.most_novelty[view] = 3 * (as_given + novelty).quantile(0.99) + 2 * CELLS**2
                self.least_texture[view] = shape[:, -1].quantile(0.01) - 1  # a covered lens shows none
            if self.deep[view] and len(read := nearness[nearness > 0]):
                slack = torch.tensor([1 / DEPTH_FACTOR, DEPTH_FACTOR]).log()
                self.nearness_range[view] = read.quantile(torch.tensor([0.005, 0.995])) + slack


def mended(pictures: Tensor, bgr: Tensor, wrong_depth: Tensor) -> Tensor:
    """Exchange red and blue in the pictures that are `bgr` (B, V), and blank the depth that is wrong."""
    planes = pictures.permute(0, 1, 4, 2, 3)  # whole planes are quick to move, and single bytes are not
    channel = torch.arange(4, device=pictures.device)
    order = torch.where(bgr[..., None] & (channel < 3), 2 - channel, channel).flatten(0, 1)
    order = order + 4 * torch.arange(len(order), device=pictures.device)[:, None]
    kept = ~(wrong_depth[..., None] & (channel == 3))
    turned = planes.flatten(0, 2).index_select(0, order.flatten()).flatten(1) * kept.reshape(-1, 1)
    return turned.view(planes.shape).permute(0, 1, 3, 4, 2)
