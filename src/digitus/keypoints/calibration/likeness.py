"""Finding a fixed camera from its frames and 3D labels alone: no board, and no 2D labels.

Pictures here span [-1, 1]², and labels are centred and scaled.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import grid, lift, project

SPOTS = 256  # places in space at which evidence is gathered
TRIALS = 2000
RIVALS = 12  # cameras that are improved side by side
LOOKUPS = 12_000  # of pixels, in one step of that
CAMERA_FRAMES = (  # rows: the picture's right, its down, and ahead
    ((1, 0, 0), (0, 1, 0), (0, 0, 1)),  # OpenCV, and ROS's optical frames
    ((1, 0, 0), (0, -1, 0), (0, 0, -1)),  # OpenGL
    ((0, -1, 0), (0, 0, -1), (1, 0, 0)),  # ROS's links
)

type Measure = Callable[[Tensor, Tensor, Tensor], Tensor]  # of cameras (C, 3, 4), on images with their labels


def moving(labels: Tensor) -> Tensor:
    """Tell which keypoints (K,) move enough to show a camera. One that stays put looks the same wherever it is put."""
    travel = (labels - labels.nanmean(0)).abs().nanmean((0, 2)).nan_to_num()
    return travel >= 0.15 * travel.max()


def known_points(labels: Tensor) -> Tensor:
    return labels[labels[..., 0].isfinite()]


def look(images: Tensor, where: Tensor) -> Tensor:
    """Return images (N, C, h, w) at their own spots (N, P, 2), as (N, P, C). Outside is 0."""
    return F.grid_sample(images, where[:, None], align_corners=False)[:, :, 0].mT


def evidence(images: Tensor, labels: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return spots in space (S, 3), and for each three maps (S, 3, h, w) that may peak where it is seen.

    Frames that have a keypoint at the same spot look alike just where that spot projects. Neighbours in time look
    alike everywhere, so each stretch of the recording, whose frames must be in order, offers only its nearest.
    The maps are of what is unusual, what is light and what is dark, since a finger may stand out more than its tip.
    """
    known = labels[..., 0].isfinite().nonzero()
    frame, keypoint = known[torch.randperm(len(known), generator=generator)[:SPOTS]].T
    distance = (labels[:, keypoint] - labels[frame, keypoint]).norm(dim=-1).nan_to_num(torch.inf).T  # (S, N)
    closeness, offered = F.adaptive_max_pool1d(-distance, min(96, len(labels)), return_indices=True)
    nearest = offered.gather(1, closeness.topk(min(len(labels), max(6, min(16, len(labels) // 80)))).indices)
    shares = torch.zeros_like(distance).scatter_(1, nearest, 1) * distance.isfinite()
    shares /= shares.sum(1, keepdim=True)
    shared = (shares @ images.flatten(1)).view(-1, *images.shape[1:])
    brightness = shared[:, :3].mean(1)
    maps = F.avg_pool2d(torch.stack([shared.norm(dim=1), brightness.relu(), (-brightness).relu()], 1).square(), 3, 1, 1)
    spots = torch.einsum("sn,nsi->si", shares, labels[:, keypoint].nan_to_num())
    return spots, maps / maps.amax((2, 3), keepdim=True).clamp(min=1e-6)


def consensus(spots: Tensor, maps: Tensor, generator: torch.Generator) -> Tensor:
    """Return the few affine cameras, among many fitted to five peaks each, that collect the most of one map."""
    peaks = grid(*maps.shape[2:])[maps.flatten(1).argmax(1)]
    picks = torch.randint(len(spots), (TRIALS, 5), generator=generator)
    fits = torch.linalg.pinv(lift(spots)[picks], rtol=1e-3) @ peaks[picks]  # (TRIALS, 4, 2)
    scores = look(maps, (lift(spots) @ fits).transpose(0, 1)).mean((0, 2))
    return torch.cat([fits[scores.topk(RIVALS // 3).indices].mT, torch.eye(4)[3:].expand(RIVALS // 3, 1, 4)], 1)


def own_frame_cameras(to_labels: Tensor, aspect: float) -> Tensor:
    """Return cameras (C, 3, 4) at the labels' origin that face them along an axis: labels often are a camera's own.

    `to_labels` (3, 4) undoes the centring and scaling, and `aspect` is the picture's width over its height.
    """
    focal = torch.logspace(-0.5, 2.5, 40, base=2)[:, None] * torch.tensor([1, aspect])
    cameras = (lift(focal)[:, None, :, None] * (torch.tensor(CAMERA_FRAMES).float() @ to_labels)).flatten(0, 1)
    ahead = cameras[cameras[:, 2, 3] > 0.5 * cameras[:, 2, :3].norm(dim=1)]
    return ahead / ahead[:, 2:, 3:]


def likeness(cameras: Tensor, images: Tensor, labels: Tensor) -> Tensor:
    """Return the share of a keypoint's look, where each camera (C, 3, 4) puts it, that is the same in every frame."""
    where = project(cameras, labels.nan_to_num().flatten(0, 1)).unflatten(1, labels.shape[:2]).transpose(0, 1)
    inside = ((1 - where.detach().abs().amax(-1, True)) * 20).clamp(0, 1) * labels[:, None, :, :1].isfinite()
    seen = look(images, where.flatten(1, 2)).unflatten(1, where.shape[1:3]) * inside  # (N, C, K, channels)
    count = inside.sum(0) + 20  # a few frames would agree by chance
    return ((seen.sum(0) / count).square().mean(-1) / (seen.square().sum(0) / count + 0.1).mean(-1)).mean(-1)


def climb(
    measure: Measure, cameras: Tensor, images: Tensor, labels: Tensor, steps: int, rate: float
) -> tuple[Tensor, float]:
    """Raise every camera's measure by Adam, and return the best camera with its measure."""
    stride = max(1, len(cameras) * labels.shape[0] * labels.shape[1] // LOOKUPS)
    images, labels = images[::stride], labels[::stride]
    free = cameras.flatten(1)[:, :-1].clone().requires_grad_()  # the last entry stays 1, which fixes the scale
    optimizer = torch.optim.Adam([free], rate, betas=(0.8, 0.95), maximize=True)
    with torch.enable_grad():
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
            optimizer.zero_grad()
            scores = measure(lift(free).view(-1, 3, 4), images, labels)
            scores.sum().backward()
            optimizer.step()
    return lift(free.detach()).view(-1, 3, 4)[scores.argmax()], float(scores.detach().max())


def find_camera(images: Tensor, labels: Tensor, hunches: Tensor) -> tuple[Tensor, float]:
    """Return the camera that best explains standardised images (N, C, h, w) of labels (N, K, 3), and its likeness."""
    generator = torch.Generator().manual_seed(0)
    spots, maps = evidence(images, labels, generator)
    starts = torch.cat([consensus(spots, one, generator) for one in maps.split(1, dim=1)])
    if len(hunches):
        starts[-1] = hunches[likeness(hunches, images, labels).argmax()]
    return climb(likeness, starts, images, labels, 40, 0.02)


def search_around(measure: Measure, camera: Tensor, images: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """Search around a camera, which may have settled on the finger beside the tip."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(2):
        nudges = 0.06 * torch.randn(RIVALS, 3, 4, generator=generator)
        nudges[0] = nudges[:, 2] = 0
        camera, _ = climb(measure, camera + nudges, images, labels, 25, 0.02)
    return climb(measure, camera[None], images, labels, 40, 0.006)


def fit_depth(points: Tensor, readings: Tensor) -> Tensor | None:
    """Return the row (4,) for which `row · lift(point)` is the depth read at a point in plain view, if one fits.

    `readings` (M,) are taken where `points` (M, 3) project. Many show something else, in front or behind.
    """
    if len(points) < 40:
        return None
    lifted = lift(points)
    spread = (readings - readings.median()).abs().median()
    residual = readings - readings.median()
    for _ in range(30):
        weights = 1 / (1 + (residual / (residual.abs().median() + 1e-3 * spread + 1e-12)).square())
        row = torch.linalg.pinv(lifted * weights[:, None], rtol=1e-3) @ (readings * weights)
        residual = readings - lifted @ row
    return row if residual.abs().median() < 0.4 * spread else None
