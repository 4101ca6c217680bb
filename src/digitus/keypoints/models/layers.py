"""Small parts that the networks share."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=int(size == 3), bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Head(nn.Linear):
    """A last layer. It starts at zero, and is not among the hidden layers that Muon trains."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Suspend mixed precision, whose 8 bits would round a point to a quarter of a millimetre."""
    device = like.device.type
    return torch.autocast(device, enabled=False) if torch.is_autocast_enabled(device) else nullcontext()
