"""Where a voter's crops go: one about the workspace in each view, and one about each hand if that is closer."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from digitus.keypoints.geometry.warps import lift
from digitus.keypoints.models.virtual_cameras import RealCameras, unit


@dataclass(frozen=True)
class LayoutConfig:
    workspace_margin: float = 1.15  # on the radius that holds the keypoints
    hand_margin: float = 1.3
    least_pixels: float = 0.75  # of the picture, to one of a close crop: closer still would show nothing new
    worth_a_crop: float = 0.7  # the largest radius of a hand, against the workspace's
    worth_it_alone: float = 0.35  # for a lone camera without depth, to which the surroundings tell the distance
    least_context: float = 0.2  # the smallest radius of a close crop, against the workspace's
    apart: float = 0.8  # keypoints that get further than this many workspace radii from all of a hand are another


LAYOUT = LayoutConfig()


@dataclass(frozen=True)
class Layout:
    """Where a voter's crops go."""

    targets: Tensor  # (V, 3)
    radii: Tensor  # (V, 1 + hands)
    hands: tuple[tuple[int, ...], ...]


def lay_out(cameras: RealCameras, found: Tensor, labels: Tensor, motion: Tensor, side: int, depth: bool) -> Layout:
    """Fit the crops to some samples' labels (M, K, 3) and motion (M, V, 3, 3), for the views that are `found` (V,)."""
    views = len(found)
    targets, wide, least = torch.zeros(views, 3), torch.ones(views), torch.ones(views)
    for view in found.nonzero()[:, 0].tolist():
        frames = cameras.frames(labels, motion[:, view], torch.full((len(labels),), view))
        seen = ((labels - frames.position[:, None]) @ frames.rotation.mT)[labels[..., 0].isfinite()].detach()
        lens, distance = cameras.lenses[view], seen.norm(dim=-1).median()
        edges = (torch.tensor([[0.0], [1.0]]) * cameras.sizes[view] - lens[:2, 2]) / lens.diagonal()[:2]
        edges = (edges / (1 + cameras.distortions[view, 0] * edges.square()).clamp(0.7, 1)).sort(0).values
        flat = (seen[:, :2] / seen[:, 2:].clamp(min=1e-3)).clamp(*edges)
        low, high = flat.quantile(torch.tensor([0.005, 0.995]), 0)
        least[view] = LAYOUT.least_pixels * side / 2 * distance / lens.diagonal()[:2].abs().mean()
        margin = (LAYOUT.workspace_margin - 1) * (high - low).max() / 2 + 0.4 * least[view] / distance
        low, high = (low - margin).clamp(*edges), (high + margin).clamp(*edges)  # past them there is nothing to see
        ahead = unit(lift((low + high) / 2))
        targets[view] = cameras.positions[view, 0] + distance * ahead @ cameras.rotations[view, 0]
        wide[view] = (high - low).max() / 2 * ahead[2] * distance
    hands = find_hands(labels, LAYOUT.apart * float(wide[found].median()))
    reaches = [(labels[:, hand] - labels[:, hand].nanmean(1, True)).norm(dim=-1).nan_to_num().amax(1) for hand in hands]
    close = torch.stack([LAYOUT.hand_margin * reach.quantile(0.9) for reach in reaches]).maximum(least[found].mean())
    close = close.maximum(LAYOUT.least_context * wide[found].mean())
    if close.max() > (LAYOUT.worth_a_crop if depth or found.sum() > 1 else LAYOUT.worth_it_alone) * wide[found].mean():
        return Layout(targets, wide[:, None], ())
    return Layout(targets, torch.cat([wide[:, None], close.expand(views, -1)], 1), hands)


def mingling_fingers(labels: Tensor) -> bool:
    """Tell whether more than two groups of keypoints each roam the workspace, and at times come near to another.

    The fingers of a hand that stays in place do. A close crop of one would show too little to tell which it is.
    """
    low, high = labels.flatten(0, 1).nanquantile(torch.tensor([0.005, 0.995]), 0)
    apart = LAYOUT.apart * LAYOUT.workspace_margin * float((high - low).max()) / 2
    middles = torch.stack([labels[:, hand].nanmean(1) for hand in find_hands(labels, apart)], 1)
    nearest = (middles[:, None] - middles[:, :, None]).norm(dim=-1).nanquantile(0.02, 0).fill_diagonal_(torch.inf)
    return bool((nearest < apart / 2).any(1).sum() > 2)


def find_hands(labels: Tensor, apart: float) -> tuple[tuple[int, ...], ...]:
    """Group the keypoints, so that each nearly always is within this distance of another in its group."""
    first, second = torch.triu_indices(labels.shape[1], labels.shape[1], 1)
    if not len(first):
        return ((0,),)
    distances = (labels[:, first] - labels[:, second]).norm(dim=-1).nanquantile(0.9, 0).nan_to_num(2 * apart)
    groups = fcluster(linkage(distances.numpy(), "single"), apart, "distance")
    return tuple(tuple(np.flatnonzero(groups == group).tolist()) for group in np.unique(groups))
