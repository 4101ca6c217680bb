"""Points along the robot's links, which its joints label for free.

A network that must also find the knuckles and the forearm learns the robot's shape, and from that the tips that are
hidden and how far away they are. They are used in training only.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.geometry.kinematics import path_between
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out

MOST = 16
LEAST_APART = (
    0.1  # of the labels' spread: an origin that stays this near to another point, or to its place, adds nothing
)


def choose_links(samples: Samples) -> tuple[str, ...]:
    """Return the links between the base and the keypoints whose origins are worth learning, the nearest first."""
    if (robot := samples.dataset.robot) is None:
        return ()
    paths = (path_between(robot.tree, robot.base, point.link) for point in robot.keypoints)
    links = list(dict.fromkeys(joint.child for path in paths for joint in path))
    some = spread_out(torch.arange(samples.training), 256)
    origins, taken = landmarks(samples, links)[some], samples.labels[some]

    def apart(points: Tensor, others: Tensor) -> Tensor:
        return (points[:, :, None] - others[:, None]).norm(dim=-1).nanmean(0).amin(1)

    chosen: list[str] = []
    for place in apart(origins, taken).argsort().tolist():
        own = origins[:, place, None]
        if len(chosen) < MOST and apart(own, torch.cat([taken, own.nanmean(0).expand_as(own)], 1)) > LEAST_APART:
            chosen, taken = [*chosen, links[place]], torch.cat([taken, own], 1)
    return tuple(chosen)


def landmarks(samples: Samples, links: Sequence[str]) -> Tensor:
    """Return the links' origins (M, L, 3), scaled as the labels are. They are NaN where that cannot be done."""
    robot, angles = samples.dataset.robot, samples.dataset.angles
    if not links or robot is None or angles is None or samples.delay or not set(links) <= set(robot.links):
        return torch.full((len(samples.rows), len(links), 3), torch.nan)
    origins = torch.from_numpy(np.float32(robot.poses(angles[samples.rows], links)[..., :3, 3]))
    return ((origins - samples.centre) / samples.scale).where(samples.labels.isfinite().any(1, True), torch.nan)
