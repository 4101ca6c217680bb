"""Networks that go straight from stacked views to coordinates: timm's backbones, a small CNN, or a user's own."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from digitus.keypoints.models.layers import Head, conv, full_precision
from digitus.keypoints.models.network import Aim, Evidence, Losses, Network, Points, penalty
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms, cut_out, jitter
from digitus.keypoints.preprocess.view import View


class Regressor(Network):
    """Feeds a `body` (B, channels, side, side): each view's colour, then its depth. It answers (B, 3 K)."""

    allows_for_gaps = False
    channels: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, rig: Rig, transforms: Transforms, views: Sequence[View], body: nn.Module) -> None:
        super().__init__(rig, transforms)
        self.body = body
        self.register_buffer("channels", torch.tensor(channels_of(views)), persistent=False)
        self.register_buffer("gain", torch.ones(()))  # these two take the body's answer to points
        self.register_buffer("offset", torch.zeros(3))

    def answer_in(self, unit: Tensor, origin: Tensor) -> None:
        """Have the body give coordinates in this unit and from this origin, both of which are given as points are."""
        self.gain.copy_(unit)
        self.offset.copy_(origin)

    def observe(self, pictures: Tensor, motion: Tensor, present: Tensor, aim: Aim | None = None) -> Evidence:
        return Evidence((pictures, motion))

    def locate(self, evidence: Evidence, present: Tensor) -> Points:
        (pictures, motion), rig, side = evidence.state, self.rig, self.transforms.side
        with full_precision(pictures):
            to_pixels = motion @ rig.windows
            if self.training and self.transforms.flip:  # of all views at once; the labels stay, being the hand's own
                to_pixels = to_pixels @ jitter(present[:, :1], flip=True)
            values = to_distance(cut_out(pictures, rig.sizes, to_pixels, self.transforms, self.training, smooth=True))
            values = (values - rig.mean[:, None]).mul_(present[..., None, None] / rig.deviation[:, None])
            images = values.transpose(1, 2).flatten(2)
            if images.shape[-1] > len(self.channels):
                images = images.index_select(2, self.channels)
        answer = self.body(images.unflatten(1, (side, side)).permute(0, 3, 1, 2))
        points = answer.float().flatten(1).unflatten(1, (-1, 3)) * self.gain + self.offset
        return Points(points, torch.zeros_like(points))

    def loss(self, pictures: Tensor, motion: Tensor, present: Tensor, labels: Tensor, kind: str) -> Losses:
        points = self.forward(pictures, motion, present)
        error = (points.mean - labels.nan_to_num()) / self.gain
        return Losses((penalty(error, kind) * labels[..., 0].isfinite()).mean(), points.mean)


def to_distance(values: Tensor) -> Tensor:
    """Turn the inverse depth of pictures (..., 4), in place, into a multiple of depth, with 0 for no reading."""
    inverse_depth = values[..., 3]
    values[..., 3] = inverse_depth.sign() * 255 / inverse_depth.clamp(min=1)
    return values


def channels_of(views: Sequence[View]) -> list[int]:
    """Return which of the views' four channels each, laid end to end, hold something."""
    kinds = [shape for view in views for shape in (*[view.rgb_shape] * 3, view.depth_shape)]
    return [channel for channel, shape in enumerate(kinds) if shape]


def small_cnn(channels: int, side: int, outputs: int) -> nn.Module:
    """Its head reads the last map cell by cell, since pooling would throw away position, which is the signal."""
    stages = conv(channels, 48, 4, 4), conv(48, 48), conv(48, 64, 3, 2), conv(64, 64), conv(64, 96, 3, 2), conv(96, 96)
    head = nn.Flatten(), nn.Linear(32 * (side // 16) ** 2, 128), nn.SiLU(), Head(128, outputs)
    return nn.Sequential(*stages, conv(96, 32, 1), *head)
