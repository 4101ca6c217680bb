"""The 2D-to-3D lifter: the default model where pictures are cropped to their subject."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.calibration.framing import Framing, framed
from digitus.keypoints.models.layers import Head, full_precision
from digitus.keypoints.models.network import Aim, Evidence, Losses, Network, Points, bounded, laplace, penalty
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms, undo
from digitus.keypoints.models.triangulator import Architecture, Detections, HeatmapNetwork

SHAKE, DROP = 0.1, 0.3  # of the pixels, and of the features, in training
TOLD = 8  # of each keypoint's features, to the lift


class Lifter(Network):
    """The crop hides the subject's size and place, so a small network reads them off its shape."""

    chosen: Tensor
    axes: Tensor
    zoom: Tensor
    size: Tensor

    def __init__(
        self, rig: Rig, transforms: Transforms, keypoints: int, architecture: Architecture, pretrained: bool
    ) -> None:
        super().__init__(rig, transforms)
        self.heatmaps = HeatmapNetwork(len(rig.sizes), keypoints, transforms, architecture, pretrained)
        self.register_buffer("chosen", torch.zeros(len(rig.sizes)))  # 1 for the view that follows
        self.register_buffer("axes", torch.eye(3))  # these two are those of `framed`
        self.register_buffer("zoom", torch.ones(3))
        self.register_buffer("size", torch.ones(()))  # the subject's usual one
        self.anchor = nn.Parameter(torch.zeros(keypoints + 1, 3))  # the mix of keypoints that stays put, and where
        self.tell = nn.Linear(self.heatmaps.channels, TOLD)
        self.lift = nn.Sequential(nn.Linear(keypoints * (3 + TOLD), 256), nn.SiLU(), nn.Linear(256, 256), nn.SiLU())
        self.last = Head(256, 6 * keypoints + 1)

    def fit(self, framing: Framing, labels: Tensor) -> None:
        """Take the view that follows, and find which point of the subject stays put in labels (N, K, 3)."""
        self.chosen[framing.view], self.axes, self.zoom = 1, framing.axes, framing.zoom
        self.size = framed(labels, self.axes)[1].median()
        moves = (labels - labels.mean(0)).transpose(1, 2).flatten(0, 1)
        scatter = moves.T @ moves
        mix = torch.linalg.solve(scatter + 1e-3 * scatter.diag().mean() * torch.eye(len(scatter)), 1 + 0 * scatter[0])
        mix = mix / mix.sum()
        self.anchor.data = torch.cat([mix[:, None].expand(-1, 3), (mix @ labels.mean(0))[None]])

    def observe(self, pictures: Tensor, motion: Tensor, present: Tensor, aim: Aim | None = None) -> Evidence:
        detections = self.heatmaps(self.rig, pictures, motion, present)
        return Evidence(detections, features=detections.features, novelty=self.heatmaps.novelty(detections))

    def locate(self, evidence: Evidence, present: Tensor) -> Points:
        return self.lifted(evidence.state, present)[0]

    def fit_limits(self, pictures: Tensor, motion: Tensor, present: Tensor, without_background: Tensor) -> None:
        self.heatmaps.fit_limits(self.rig, pictures, motion, present, without_background)

    def lifted(self, detections: Detections, present: Tensor) -> tuple[Points, Points, Tensor]:
        """Return the points, the direct guess, and the subject as the view that follows has it framed (B, K, 3)."""
        with full_precision(present):
            guess = self.heatmaps.regress(detections, present)
            seen = torch.cat([detections.pixels, detections.readings[..., :1], self.tell(detections.features)], -1)
            seen = (seen * self.chosen[:, None, None]).sum(1)
            shape = seen[..., :3] / self.zoom
            if self.training:  # what is seen in new frames is further off than in these
                seen = seen + SHAKE * torch.randn_like(seen) * torch.rand_like(seen[..., :1]).square()
                seen = torch.cat([seen[..., :3], F.dropout(seen[..., 3:], DROP)], -1)
            size, rest = self.last(self.lift(seen.flatten(1))).tensor_split([1], -1)
            nudge, log_sigma = rest.unflatten(1, (-1, 6)).chunk(2, -1)
            points = shape @ self.axes * (self.size * (0.3 * size[..., None]).exp())
            points = points - (points * self.anchor[:-1]).sum(1, keepdim=True) + self.anchor[-1] + 0.3 * nudge
            there = (present * self.chosen).sum(1)[:, None, None] > 0
            log_sigma = torch.where(there, bounded(log_sigma - 1), guess.log_sigma)
            return Points(torch.where(there, points, guess.mean), log_sigma), guess, shape

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Losses:
        detections = self.heatmaps(self.rig, pictures, motion, present)
        points, guess, shape = self.lifted(detections, present)
        known, labels = labels[..., 0].isfinite(), labels.nan_to_num()
        with full_precision(pictures):
            wanted, follows = framed(labels, self.axes)[0], present * self.chosen * known.all(1, keepdim=True)
            heat = self.heatmaps.heat_loss(
                detections.log_heat, undo(detections.jitter, (wanted * self.zoom)[:, None, :, :2])
            )
            of_view = (heat + 10 * penalty(shape - wanted, kind)[:, None]) * follows[..., None]
            of_points = (
                0.2 * laplace(guess.mean - labels, guess.log_sigma)
                + 10 * penalty(points.mean - labels, kind)
                + 0.2 * laplace(points.mean.detach() - labels, points.log_sigma)
            )
            return Losses((of_view.sum(1) + of_points * known).mean(), points.mean)
