"""Telling from the other views that one is wrong, as when it is frozen."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from digitus.keypoints.geometry.triangulation import distances, triangulate
from digitus.keypoints.geometry.warps import constant
from digitus.keypoints.models.fusion import Sightings

LEAST_LIMIT = math.log(4**2)  # discord is the log of a mean square, in sigmas
LEAD = 1.0  # the most that one keypoint counts for above the median one
MARGIN = math.log(1.6**2)


@dataclass(frozen=True)
class Vote:
    outvoted: Tensor  # (B, V)
    disputed: Tensor  # (B, V): it disagrees with a view that is no less believable
    points: Tensor  # (B, V, K, 3), where each view alone puts the keypoints
    discord: Tensor  # (B, V, V)


def usual_limit(sightings: Sightings, counted: Tensor) -> float:
    """Return the discord that views which agree, as these nearly all do, stay under."""
    discord = vote(sightings, counted).discord * (counted[:, None] & counted[..., None])
    return max(LEAST_LIMIT, float(discord.amax((1, 2)).quantile(0.95)) + MARGIN)


def vote(sightings: Sightings, counted: Tensor, limit: Tensor | float = LEAST_LIMIT) -> Vote:
    """Compare each two of the views that are `counted` (B, V). One that has most against it is outvoted.

    Half of the keypoints must be off, since one that a view has missed is the judge's business.
    """
    _, views, keypoints, planes = sightings.log_sigma.shape
    pairs = every_pair(views, counted.device)
    both = sightings.planes.index_select(1, pairs).view(-1, 2, keypoints, planes, 4)  # B × V² pairs
    weights = (-2 * sightings.log_sigma).exp().index_select(1, pairs).view(-1, 2, keypoints, planes)
    nowhere = both.new_zeros(len(both), keypoints, 3)
    points, _ = triangulate(both, weights, nowhere, nowhere[..., :1] + 1e-3)
    misfit = (distances(both, points).square() * weights).sum((1, 3)) / planes
    worst = (misfit + 1).log().topk((keypoints + 1) // 2).values
    discord = worst.minimum(worst[:, -1:] + LEAD).mean(-1).view(-1, views, views)
    compared = counted[:, None] & counted[..., None]
    against = compared & (discord > limit)
    friends = (compared & ~against).sum(-1)  # itself among them
    outvoted = counted & (2 * friends <= counted.sum(1, keepdim=True)) & (friends < friends.amax(1, keepdim=True))
    disputed = (against & ~outvoted[:, None]).any(-1) & ~outvoted
    return Vote(outvoted, disputed, points.view(-1, views**2, keypoints, 3)[:, :: views + 1], discord)


@constant
def every_pair(views: int, device: torch.device) -> Tensor:
    return torch.cartesian_prod(*[torch.arange(views, device=device)] * 2).flatten()
