"""The triangulator's second look: a small patch at full resolution, around each keypoint in each view."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import lift, project, ray_planes
from digitus.keypoints.models.fusion import Chosen, Sightings, sight
from digitus.keypoints.models.layers import Head, conv, full_precision
from digitus.keypoints.models.rig import Rig

SIDE = 32
FEATURES = 96
REACH = 0.25  # of the radius, for an output of 1


class CloseUp(nn.Module):
    """One network, shared by all views and keypoints, says how far the keypoint is from the patch's centre."""

    def __init__(self, views: int, keypoints: int, widths: tuple[int, ...], context: int) -> None:
        super().__init__()
        fine, coarse = widths
        layers = (
            conv(4, fine, 4, 4),
            conv(fine, fine),
            conv(fine, coarse, 2, 2),
            conv(coarse, coarse),
            conv(coarse, 32, 1),
        )
        self.body = nn.Sequential(*layers)
        self.mix = nn.Linear(32 * (SIDE // 8) ** 2, FEATURES)
        self.context = nn.Linear(context, FEATURES, bias=False)
        self.who = nn.Parameter(torch.zeros(views, keypoints, FEATURES))
        self.read = Head(FEATURES, 5)  # across, down, deeper, and two log sigmas

    def forward(
        self, images: Tensor, context: Tensor, to_window: Tensor, depth: Tensor, rig: Rig, chosen: Chosen
    ) -> tuple[Sightings, Tensor]:
        """Return sightings and features (B, V, K, FEATURES) for patches that `aim` placed, and that lie at `depth`."""
        who = self.who[:, chosen]
        seen = self.mix(self.body(images).permute(0, 2, 3, 1).flatten(1)).view(-1, *who.shape)
        with full_precision(images):
            features = F.silu(seen.float() + who + self.context(context))
            read = self.read(features)
            pixels = project(to_window, REACH * read[..., None, :2])[..., 0, :]
            deeper = REACH * rig.radius * read[..., 2:3]
            return sight(rig.cameras, rig.axes, pixels, depth + deeper, read[..., 3:] - 2), features


def aim(rig: Rig, centres: Tensor) -> Tensor:
    """Return the homographies (B, V, K, 3, 3) from each patch to its view's window.

    A patch is a square in space around a centre (B, K, 3), facing the camera, so a fingertip has one size in all.
    """
    cameras = rig.cameras.detach()
    right, down = ray_planes(cameras, project(cameras, centres[:, None]))[..., :3].unbind(-2)
    down = F.normalize(down - right * (right * down).sum(-1, keepdim=True), dim=-1)
    sides = F.pad(torch.stack([right, down], -1) * rig.radius, (0, 0, 0, 1))  # (B, V, K, 4, 2)
    return cameras[:, None] @ torch.cat([sides, lift(centres)[:, None, ..., None].expand_as(sides[..., :1])], -1)


def relative_depth(rig: Rig, depth: Tensor, stretch: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain and bias that turn the root of nearness into how far a reading lies before `depth` (B, V, K, 1).

    A camera that has turned reads depth along its new axis, which is `stretch` times as much. Both are 0 in a view
    whose depth does not fit its camera, as when it lags the colour.
    """
    slope = rig.depth_rows[:, None, :3].square().sum(-1, keepdim=True).sqrt()
    expected = ((depth * slope + rig.depth_rows[:, None, 3:]) * stretch).clamp(min=1 / 255).rsqrt()
    gain = (slope > 0) * 3 / (expected**3 * slope.clamp(min=1e-9) * rig.radius)
    return gain, -expected * gain
