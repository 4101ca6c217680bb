"""Small parts that the networks share."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.keypoints.geometry.warps import cells


class Block(nn.Sequential):
    """A convolution, a batch norm and a ReLU. Once it is folded, predicting takes one convolution."""

    folded_weight: Tensor | None
    folded_bias: Tensor | None

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.register_buffer("folded_weight", None, persistent=False)
        self.register_buffer("folded_bias", None, persistent=False)
        self.register_load_state_dict_post_hook(Block.unfold)

    def forward(self, images: Tensor) -> Tensor:
        if self.folded_weight is None:
            return super().forward(images)
        layer: Any = self[0]
        return F.conv2d(images, self.folded_weight, self.folded_bias, layer.stride, layer.padding).relu_()

    def fold(self) -> None:
        layer, norm = list[Any](self)[:2]
        statistics = norm.running_mean, norm.running_var, norm.eps
        weight, bias = nn.utils.fuse_conv_bn_weights(layer.weight, None, *statistics, norm.weight, norm.bias)
        self.folded_bias = bias.detach()  # first, since another thread goes by the weight
        self.folded_weight = weight.detach().contiguous(memory_format=torch.channels_last)

    def unfold(self, *_: object) -> None:
        self.folded_weight = self.folded_bias = None

    def train(self, mode: bool = True) -> Self:
        if mode:
            self.unfold()
        return super().train(mode)


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Block:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=int(size == 3), bias=False)
    return Block(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        return images + super().forward(images)


def fold(module: nn.Module) -> None:
    """Make a module quicker at predicting with the weights that it has now, until it trains or loads others."""
    for block in module.eval().modules():
        if isinstance(block, Block):
            block.fold()


class Head(nn.Linear):
    """A last layer. It starts at zero, and is not among the hidden layers that Muon trains."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def blob_loss(log_heat: Tensor, spots: Tensor, sigma: float) -> Tensor:
    """Return the cross-entropy (...) of square heatmaps (..., cells²) against a blob at each spot (..., 2) in them.

    The maps span [-1, 1]², and `sigma` is in cells.
    """
    count = math.isqrt(log_heat.shape[-1])
    away = (spots[..., None] - cells(count, spots.device)) * (count / 2 / sigma)
    across, down = (-0.5 * away.square()).clamp(min=-15).softmax(-1).unbind(-2)
    blob = (down[..., :, None] * across[..., None, :]).flatten(-2)
    return -(blob * log_heat).sum(-1) * (spots.abs() < 1).all(-1)


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Suspend mixed precision, whose 8 bits would round a point to a quarter of a millimetre."""
    device = like.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()
