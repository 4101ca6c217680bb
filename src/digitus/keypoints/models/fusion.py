"""From what each view reports to one point: least squares, and a judge of whom to believe."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import ray_planes
from digitus.keypoints.models.layers import Head
from digitus.keypoints.models.network import Points

SMALL = 0.02  # a typical error, in units of the labels' spread

Chosen = Tensor | slice  # some of the keypoints
ALL = slice(None)


@dataclass(frozen=True)
class Sightings:
    """R planes in which each view places each keypoint, and how far it expects to be off."""

    planes: Tensor  # (B, V, K, R, 4)
    log_sigma: Tensor  # (B, V, K, R)

    def __add__(self, other: Sightings) -> Sightings:
        return Sightings(torch.cat([self.planes, other.planes], 3), torch.cat([self.log_sigma, other.log_sigma], 3))


def sight(cameras: Tensor, axes: Tensor, pixels: Tensor, depth: Tensor, log_sigma: Tensor) -> Sightings:
    """Return three planes for each pixel (B, V, K, 2) and depth (B, V, K, 1): two for the ray, and one across it.

    `log_sigma` (B, V, K, 2) is that of the ray, then that of the depth.
    """
    across = torch.cat([axes[:, None].expand(*depth.shape[:3], 3), -depth], -1)
    planes = torch.cat([ray_planes(cameras, pixels), across[..., None, :]], 3)
    return Sightings(planes, bounded(torch.cat([log_sigma[..., :1], log_sigma], -1)))


def bounded(log_sigma: Tensor) -> Tensor:
    """Keep a sigma between e⁻⁷ and e³, smoothly."""
    return 5 * torch.tanh((log_sigma + 2) / 5) - 2


def fuse(sightings: Sightings, guess: Points, counted: Tensor) -> Points:
    """Combine the guess with the sightings of the views that are `counted` (B, V)."""
    weights = (-2 * sightings.log_sigma).exp() * counted[..., None, None]
    mean, variance = triangulate(sightings.planes, weights, guess.mean, (-2 * guess.log_sigma).exp())
    return Points(mean, 0.5 * variance.detach().log())


class Judge(nn.Module):
    """Fuses, sees how each sighting sits with the result and with the others, and fuses again with better weights.

    It also nudges the sightings and the guess, which is where other views and keypoints help a hidden one.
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
        sightings: Sightings,
        guess: Points,
        features: Tensor,
        present: Tensor,
        counted: Tensor,
        chosen: Chosen = ALL,
    ) -> Points:
        # Each sigma has a loss of its own. The fused error trains the judge's corrections to them, and not them.
        log_sigma, guess_log_sigma = sightings.log_sigma.detach(), guess.log_sigma.detach()
        evidence = describe(
            Sightings(sightings.planes.detach(), log_sigma), Points(guess.mean.detach(), guess_log_sigma), counted
        )
        tokens = F.silu(self.embed(torch.cat([evidence, features], -1)) + self.who[:, chosen])  # (B, V, K, width)
        shares = (present / present.sum(1, keepdim=True).clamp(min=1))[..., None, None]
        of_views, of_keypoints = (tokens * shares).sum(1, keepdim=True), tokens.mean(2, keepdim=True)
        tokens = tokens + F.silu(self.mix(torch.cat(torch.broadcast_tensors(tokens, of_views, of_keypoints), -1)))
        tokens = tokens + F.silu(self.think(tokens))
        doubt, nudge = self.for_view(tokens).chunk(2, -1)
        guess_doubt, guess_nudge, widen = self.for_point((tokens * shares).sum(1)).split([1, 3, 3], -1)

        planes = sightings.planes + F.pad((nudge * log_sigma.exp())[..., None], (3, 0))
        judged = Points(guess.mean + guess_nudge * guess_log_sigma.exp(), bounded(guess_log_sigma + guess_doubt))
        fused = fuse(Sightings(planes, bounded(log_sigma + doubt)), judged, counted)
        return Points(fused.mean, fused.log_sigma + widen)


def describe(sightings: Sightings, guess: Points, counted: Tensor) -> Tensor:
    """Return how the sightings and the guess sit with their plain fusion, as numbers near 1: (B, V, K, 2 R + 10)."""
    fused = fuse(sightings, guess, counted)
    off = (distances(sightings.planes, fused.mean) / SMALL).asinh()
    of_view = torch.cat([off, sightings.log_sigma + 3], -1) * counted[..., None, None]
    guess_off = ((guess.mean - fused.mean) / SMALL).asinh() / 2
    of_point = torch.cat([fused.mean, fused.log_sigma + 3, guess_off, guess.log_sigma + 2], -1)
    return torch.cat([of_view, of_point[:, None].expand(-1, off.shape[1], -1, -1)], -1)
