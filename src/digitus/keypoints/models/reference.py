"""Comparing a picture with its view's usual one, to tell a change of light from a change of scene.

A picture is cut into cells. A cell that shows the reference's pattern, however bright, is an *anchor*. The anchors
give the gain of each channel, so a new tablecloth is not taken for new light, and they show that the camera is where
it was. Shapes: B samples, V views, C cells, S spots in a cell.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from digitus.keypoints.geometry.sampling import nearest
from digitus.keypoints.geometry.warps import dehomogenised, grid, lift, project, whole_picture

CELLS, SPOTS = 8, 5  # along a picture's side, and along a cell's


@dataclass(frozen=True)
class ReferenceConfig:
    saturated: float = 250  # from here on, a value may have been clipped
    least_noise: float = 0.03  # of the log of a value, which a cell's pattern must exceed
    sharpness: int = 6  # the power of the share of a cell's variance that the reference explains
    static_anchors: float = 2.0  # a view that usually has fewer has no static background
    few_spots: float = 8
    margins: tuple[float, ...] = (0.03, 0.03, 0.03, 0.005)  # beyond the log gains of training, for each channel
    strongest: float = 2.8  # the log of the largest gain that is undone
    least_share: float = 0.85  # of the measured motion's anchors, that an unmoved camera must have


REFERENCE = ReferenceConfig()


@dataclass(frozen=True)
class Comparison:
    motion: Tensor  # (B, V, 3, 3): the stabiliser's, or none where a changed scene has misled it
    anchors: Tensor  # (B, V), as a share of the usual number
    colour_anchors: Tensor  # (B, V), the same of those that do not rest on depth
    log_gain: Tensor  # (B, V, 4)
    turned_log_gain: Tensor  # (B, V, 4), once red and blue are exchanged
    may_be_bgr: Tensor  # (B, V): nothing speaks against that


class Reference(nn.Module):
    """Until it is fitted, it finds no anchor and no gain."""

    spots: Tensor
    sizes: Tensor
    slopes: Tensor
    logs: Tensor
    weights: Tensor
    usual_anchors: Tensor
    gain_range: Tensor

    def __init__(self, sizes: Tensor) -> None:
        super().__init__()
        within_cells = (grid(CELLS, CELLS)[:, None] + grid(SPOTS, SPOTS) / CELLS).flatten(0, 1)
        pixels = project(whole_picture(sizes), within_cells).round()
        self.register_buffer("spots", lift(pixels.mT, -2), persistent=False)  # (V, 3, C × S)
        ramps = nn.functional.normalize(grid(SPOTS, SPOTS), dim=0)
        self.register_buffer("slopes", ramps @ ramps.T, persistent=False)
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("logs", torch.zeros(len(sizes), 4, CELLS**2, SPOTS**2))
        self.register_buffer("weights", torch.zeros(len(sizes), 4, CELLS**2, SPOTS**2))  # how steady each is, 0 to 1
        self.register_buffer("usual_anchors", torch.zeros(len(sizes)))  # 0 without a static background
        self.register_buffer("gain_range", torch.tensor([-1e9, 1e9]).view(2, 1, 1).repeat(1, len(sizes), 4))

    def read(self, pictures: Tensor, motions: Tensor) -> Tensor:
        """Return pictures (B, V, H, W, 4) at the spots, under each of M motions (B, V, M, 3, 3): (B, V, M, 4, C, S)."""
        pixels = dehomogenised(motions @ self.spots[:, None], -2).clamp(min=0).minimum(self.sizes[:, None, :, None] - 1)
        places = nearest(pixels.flatten(0, 1), *pictures.shape[2:4]).long().view(*pictures.shape[:2], 1, -1)
        values = pictures.permute(0, 1, 4, 2, 3).flatten(3).gather(3, places.expand(-1, -1, 4, -1)).float()
        return values.unflatten(3, (-1, CELLS**2, SPOTS**2)).transpose(2, 3)

    def forward(self, pictures: Tensor, motion: Tensor, doubtful: Tensor) -> Comparison:
        """A motion that is `doubtful` (B, V) is dropped if the background fits about as well without it."""
        still = torch.eye(3, device=motion.device).expand_as(motion)
        values = self.read(pictures, torch.stack([motion, still], 2))
        trust = self.trust(values)
        counts = trust.amax(3).sum(-1)
        unmoved = doubtful & (counts[..., 1] > REFERENCE.least_share * counts[..., 0] + 0.5)
        trust, values = (
            torch.where(unmoved.view(*unmoved.shape, *[1] * (x.ndim - 3)), x[:, :, 1], x[:, :, 0])
            for x in (trust, values)
        )
        per_anchor = (self.usual_anchors > 0) / self.usual_anchors.clamp(min=1e-6)
        anchors, colour_anchors = trust.amax(2).sum(-1) * per_anchor, trust[:, :, 0].sum(-1) * per_anchor
        log_gain, turned_log_gain, may_be_bgr = self.gains(values, trust)
        motion = torch.where(unmoved[..., None, None], still, motion)
        may_be_bgr = (self.usual_anchors == 0) | (may_be_bgr & (colour_anchors > 0.3))
        return Comparison(motion, anchors, colour_anchors, log_gain, turned_log_gain, may_be_bgr)

    def trust(self, values: Tensor) -> Tensor:
        """Return how surely each cell is an anchor, from 0 to 1, by its green and by its depth: (B, V, M, 2, C).

        Green is the same in BGR. A value that is clipped fits if the cell's gain would have clipped it.
        """
        values, usual = values[:, :, :, 1::2], self.logs[:, None, 1::2]
        weights = self.weights[:, None, 1::2] * (values > 0)
        change, clipped = values.clamp(min=1).log() - usual, (values >= REFERENCE.saturated).float()

        def mean(logs: Tensor, weights: Tensor) -> Tensor:
            return (weights * logs).sum(-1, keepdim=True) / (weights.sum(-1, keepdim=True) + 1e-6)

        detail = usual - usual @ self.slopes  # any tilted floor has a slope, which is no pattern
        unclipped = weights * (1 - clipped)
        miss = change - mean(change, unclipped)
        pattern = mean((detail - mean(detail, weights)).square(), weights)
        rest = mean((miss - clipped * miss.clamp(max=0)).square(), weights)
        explained = (pattern / (pattern + 2 * rest + REFERENCE.least_noise**2 / 4))[..., 0]
        enough = torch.minimum(2 * weights.sum(-1) / SPOTS**2, unclipped.sum(-1) / 2).clamp(max=1)
        return explained**REFERENCE.sharpness * enough.square()

    def gains(self, values: Tensor, trust: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log gains of values (B, V, 4, C, S) as they are and as BGR, and whether BGR fits as well.

        Without a static background, every cell counts for colour, and none for depth.
        """
        is_colour = (torch.arange(4, device=values.device) < 3)[:, None]
        anchored = torch.where(is_colour, trust[:, :, :1], trust.amax(2, keepdim=True))
        cells = torch.where((self.usual_anchors > 0)[:, None, None], anchored, 1.0 * is_colour)
        valid, logs = (values < REFERENCE.saturated) & (values > 0), values.clamp(min=1).log()
        weights = self.weights * valid * cells[..., None]
        weights, logs, usual = weights.flatten(3), logs.flatten(3), self.logs.flatten(2)
        totals = weights.sum(-1) + 1e-3
        totals = totals + REFERENCE.few_spots**2 / totals  # so that a few spots give no gain at all
        log_gain = (weights * (logs - usual)).sum(-1) / totals
        shift = (weights[:, :, 0:3:2] * (usual[:, 0:3:2] - usual[:, 0:3:2].flip(1))).sum(-1) / totals[..., 0:3:2]
        blue, red = (log_gain[..., 0:3:2] + shift).split(1, -1)
        turned = torch.cat([red, log_gain[..., 1:2], blue, log_gain[..., 3:]], -1)
        both, usual_warmth = weights[:, :, 0].minimum(weights[:, :, 2]), usual[:, 0] - usual[:, 2]
        shares, warmth = both / (both.sum(-1, keepdim=True) + 1e-6), logs[:, :, 0] - logs[:, :, 2]
        together = (shares * (warmth - (shares * warmth).sum(-1, keepdim=True)) * usual_warmth).sum(-1)
        return log_gain, turned, together < REFERENCE.least_noise**2 / 4

    def correction(self, log_gain: Tensor) -> Tensor:
        """Return the factors (B, V, 4) that undo a gain. One that training has seen is left, and there is no step."""
        low, high = self.gain_range
        excess, whole = 4 * (log_gain - log_gain.clamp(low, high)), log_gain - (low + high) / 2
        undone = excess.clamp(-whole.abs(), whole.abs())
        return (-undone.clamp(-REFERENCE.strongest, REFERENCE.strongest)).exp()

    def fit(self, values: Tensor, present: Tensor) -> None:
        """Learn from what `read` gives (N, V, 1, 4, C, S) for some training pictures."""
        logs = values[:, :, 0].log()
        logs = logs.where(logs.isfinite() & present[..., None, None, None], torch.nan)
        usual = logs.nanmedian(0).values
        exposure = (logs - usual).flatten(3).nanmedian(3).values[..., None, None]
        noise = (logs - usual - exposure).abs().nan_to_num(1).quantile(0.7, dim=0)
        self.logs = (logs - exposure).nanmedian(0).values.nan_to_num()
        unclipped = self.logs.exp() < REFERENCE.saturated - 5
        self.weights = unclipped / (1 + (noise / (2 * REFERENCE.least_noise)) ** 4)
        trust = self.trust(values)[:, :, 0]
        counts = trust.amax(2).sum(-1).where(present, torch.nan).nanquantile(0.25, dim=0).nan_to_num()
        self.usual_anchors = counts * (counts > REFERENCE.static_anchors)
        self.weights[self.usual_anchors == 0] = usual[self.usual_anchors == 0].isfinite().float()
        log_gain = self.gains(values[:, :, 0], trust)[0].where(present[..., None], torch.nan)
        ends = log_gain.nanquantile(torch.tensor([0.02, 0.98]), dim=0).nan_to_num()
        self.gain_range = ends + torch.tensor([-1, 1]).view(2, 1, 1) * torch.tensor(REFERENCE.margins)
