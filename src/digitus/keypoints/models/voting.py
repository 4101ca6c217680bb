"""The voter's network, in which every cell of a crop votes for each keypoint. Shapes: N crops, K keypoints, C cells."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import grid
from digitus.keypoints.models.layers import Head, blob_loss, conv, full_precision
from digitus.keypoints.models.trunks import TrunkConfig, build_trunk, frozen_resnet

FEATURES = 128
DISSENT = 0.15  # the share of the variance between a crop's cells that is added to that of their mean
BLOB = 0.8  # in cells, the sigma of the shares that are taught about a keypoint


@dataclass(frozen=True)
class VoterArchitecture:
    trunk: TrunkConfig | None  # None for a pretrained ResNet-18 whose first stage is frozen
    hands: tuple[tuple[int, ...], ...]  # keypoints that stay together, and get a close crop; none if it is no closer
    placements: int  # the most that any view's camera has
    depth: bool  # whether any view's depth fits its camera
    links: tuple[str, ...] = ()  # whose origins follow the keypoints in training's labels
    widths: tuple[float, float, float] = 1, 1, 1  # the share of each of the ResNet's stages that pruning left
    looks: int = 1  # at a hand, each aimed by the one before


@dataclass(frozen=True)
class Votes:
    """What each of a crop's C cells says of each keypoint."""

    log_shares: Tensor  # (N, K, C), which sum to 1 over the cells
    coordinates: Tensor  # (N, 3, K, C)
    log_sigmas: Tensor  # (N, 2, K, C): sideways, and in depth
    features: Tensor  # (N, channels, C)

    def count(self) -> tuple[Tensor, Tensor]:
        """Return the mean coordinates (N, K, 3), and the logs of their sigmas (N, K, 3)."""
        shares = self.shares[:, None]
        log_sigma = (self.log_sigmas * shares.detach()).sum(-1).mT - 3
        return (self.coordinates * shares).sum(-1).mT, torch.cat([log_sigma[..., :1], log_sigma], -1)

    def widened(self) -> tuple[Tensor, Tensor]:
        """Return `count`, with sigmas that allow for cells which disagree, as they do on what training never showed."""
        mean, log_sigma = self.count()
        between = ((self.coordinates - mean.mT[..., None]).square() * self.shares[:, None]).sum(-1).mT
        return mean, 0.5 * ((2 * log_sigma).exp() + DISSENT * between).log()

    def heat_loss(self, spots: Tensor) -> Tensor:
        """Return a loss (N, K) that draws the shares to where the keypoints are (N, K, 2), long before errors would."""
        return blob_loss(self.log_shares, spots, BLOB)

    @property
    def shares(self) -> Tensor:
        return self.log_shares.clamp(min=-30).exp()  # denormal numbers would slow every product


class VotingNetwork(nn.Module):
    """One network for all views and both kinds of crop."""

    def __init__(self, kinds: int, keypoints: int, architecture: VoterArchitecture, pretrained: bool) -> None:
        super().__init__()
        own, self.keypoints = architecture.trunk, keypoints
        trunk = build_trunk(own, False) if own else frozen_resnet(architecture.depth, architecture.widths, pretrained)
        self.stem, self.deep = trunk.stem, trunk.deep
        self.kind = nn.Parameter(torch.zeros(kinds, trunk.middle))  # tells which view, and which of its crops
        self.back, self.context = conv(trunk.coarse, trunk.middle, 1), Head(trunk.coarse, trunk.middle)
        self.merge = conv(trunk.middle, FEATURES, 3 if own else 1)
        self.head = Head(FEATURES, 6 * (keypoints + len(architecture.links)))
        nn.init.normal_(self.head.weight, std=0.05 / FEATURES**0.5)

    def forward(self, images: Tensor, kinds: Tensor) -> Votes:
        middle = self.stem(images)
        coarse = self.deep(middle + self.kind[kinds][..., None, None].to(middle.dtype))
        back = F.interpolate(self.back(coarse), scale_factor=2.0, mode="bilinear")
        features = self.merge(middle + back + self.context(coarse.mean((2, 3)))[..., None, None])
        with full_precision(images):
            places, features = grid(*features.shape[2:], images.device), features.flatten(2).float()
            said = (self.head.weight @ features + self.head.bias[:, None]).unflatten(1, (6, -1))
            said = said if self.training else said[:, :, : self.keypoints]
            logits, offsets, log_sigmas = said.split_with_sizes([1, 3, 2], 1)
            coordinates = 0.5 * offsets + F.pad(places.T, (0, 0, 0, 1))[:, None]
            return Votes((3 * logits[:, 0]).log_softmax(-1), coordinates, log_sigmas, features)
