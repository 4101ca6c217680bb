"""Stacks of convolutions: small ones of our own, and timm's."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from digitus.errors import InputError
from digitus.keypoints.models.layers import Residual, conv

RESNET = "resnet18.a1_in1k"
STAGES = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")
NORM_PARTS = "running_mean", "running_var", "weight", "bias"
FOLDED_SIZE = 0.02  # the root mean square of pretrained weights, of which a step of Muon changes 3%


class Trunk(NamedTuple):
    stem: nn.Module  # to an eighth of the picture's side, with `middle` channels
    deep: nn.Module  # from there to a sixteenth, with `coarse` channels
    middle: int
    coarse: int


@dataclass(frozen=True)
class Layer:
    """A convolution, with its batch norm and ReLU."""

    channels: int
    size: int = 3
    stride: int = 1
    skip: bool = False  # whether its input is added to its output


@dataclass(frozen=True)
class TrunkConfig:
    stem: tuple[Layer, ...]
    deep: tuple[Layer, ...]


def small_trunk(fine: int, middle: int, coarse: int) -> TrunkConfig:
    """Most of its work is at the coarsest scale, which is where one finger is told from another."""
    stem = Layer(fine, 4, 4), Layer(middle, 2, 2), Layer(middle)
    return TrunkConfig(stem, (Layer(coarse, 3, 2), *3 * [Layer(coarse, skip=True)]))


def build_trunk(config: TrunkConfig | None, pretrained: bool) -> Trunk:
    """Build these layers, or else the first three stages of a ResNet-18."""
    if config is None:
        *stem, deep = map(backbone(RESNET, 4, 0, pretrained).get_submodule, STAGES)
        return Trunk(nn.Sequential(*stem), deep, 128, 256)
    blocks: list[nn.Module] = []
    channels, cut = 4, len(config.stem)
    for layer in (*config.stem, *config.deep):
        block, channels = conv(channels, layer.channels, layer.size, layer.stride), layer.channels
        blocks.append(Residual(block) if layer.skip else block)
    return Trunk(nn.Sequential(*blocks[:cut]), nn.Sequential(*blocks[cut:]), config.stem[-1].channels, channels)


def backbone(name: str, channels: int, outputs: int, pretrained: bool) -> nn.Module:
    import timm  # slow to import

    require_backbone(name)
    # timm starts each residual branch at zero, and torchvision, which published recipes use, does not.
    extra = {"zero_init_last": False} if timm.models.is_model_in_modules(name, ["resnet"]) else {}
    with built(name, pretrained):
        if pretrained and name == RESNET:
            require_hub(f"timm/{name}", "model.safetensors")
        return timm.create_model(name, pretrained, in_chans=channels, num_classes=outputs, **extra)


@contextmanager
def built(name: str, pretrained: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises many kinds
        fix = "Check the network, or give --no-pretrained." if pretrained else "Choose another --model."
        raise InputError(f"{name} cannot be built: {str(error).partition(chr(10))[0]}. {fix}") from error


def require_hub(repository: str, file: str) -> None:
    """Fail at once where a file cannot be had. The hub's client would retry for most of a minute of a timed run."""
    import huggingface_hub as hub

    if not hub.try_to_load_from_cache(repository, file):
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, file), timeout=5)


def require_backbone(name: str) -> None:
    """Refuse all but timm's own names. It would take others for paths or for repositories to fetch."""
    import timm

    if ":" in name or not timm.is_model(name):
        raise InputError(f"--model is {name!r}. Give triangulator, small, or one of timm's names, such as resnet18.")


class Folded(nn.Conv2d):
    """A pretrained convolution with its batch norm folded in, whose statistics a small batch could only spoil.

    The weights are kept at one size, with the rest in `gain`, so that one learning rate changes all layers alike.
    """

    gain: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2)
        self.register_buffer("gain", torch.ones(()))

    def forward(self, images: Tensor) -> Tensor:
        return F.conv2d(images, self.weight * self.gain, self.bias, self.stride, self.padding)

    @torch.no_grad()
    def take(self, weight: Tensor, bias: Tensor) -> None:
        self.gain.copy_(weight.square().mean((1, 2, 3)).sqrt().mean() / FOLDED_SIZE)
        self.weight.copy_(weight / self.gain)
        self.bias = nn.Parameter(bias)


def folded(weights: dict[str, Tensor], convolution: str, norm: str) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that do the work of a convolution and its batch norm."""
    mean, variance, scale, shift = (weights[f"{norm}.{part}"] for part in NORM_PARTS)
    weight, bias = nn.utils.fuse_conv_bn_weights(
        weights[f"{convolution}.weight"], None, mean, variance, 1e-5, scale, shift
    )
    return weight.detach(), bias.detach()


class BasicBlock(nn.Module):
    """A ResNet's block, pruned to a share of the channels between its two convolutions."""

    def __init__(self, inputs: int, outputs: int, share: float) -> None:
        super().__init__()
        stride, inner = outputs // inputs, round(share * outputs)
        self.conv1, self.conv2 = Folded(inputs, inner, 3, stride), Folded(inner, outputs, 3)
        self.downsample = Folded(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return (self.conv2(self.conv1(images).relu_()) + self.downsample(images)).relu_()

    def take(self, weights: dict[str, Tensor], name: str) -> None:
        """Keep the channels that move the block's output most. The mean of each other one joins the bias."""
        (first, bias), (second, shift) = (folded(weights, f"{name}.conv{n}", f"{name}.bn{n}") for n in (1, 2))
        normal = torch.special.ndtri((torch.arange(64) + 0.5) / 64)[:, None]  # what a batch norm scales and shifts
        deviation, mean = torch.std_mean(
            (weights[f"{name}.bn1.weight"] * normal + weights[f"{name}.bn1.bias"]).relu(), 0
        )
        order = (deviation * second.square().sum((0, 2, 3)).sqrt()).argsort(descending=True, stable=True)
        kept, dropped = order.tensor_split([self.conv1.out_channels])
        self.conv1.take(first[kept], bias[kept])
        self.conv2.take(second[:, kept], shift + second[:, dropped].sum((2, 3)) @ mean[dropped])
        if isinstance(self.downsample, Folded):
            self.downsample.take(*folded(weights, f"{name}.downsample.0", f"{name}.downsample.1"))


class FrozenStem(nn.Module):
    """A ResNet-18's first two stages. Only the second learns, and depth joins the colour's features before it."""

    def __init__(self, depth: bool, first: float, second: float) -> None:
        super().__init__()
        self.conv1 = Folded(3, 64, 7, 2)
        self.layer1 = nn.Sequential(BasicBlock(64, 64, first), BasicBlock(64, 64, first))
        self.layer2 = nn.Sequential(BasicBlock(64, 128, second), BasicBlock(128, 128, second))
        self.depth = nn.Conv2d(1, 64, 4, 4, bias=False) if depth else None

    def forward(self, images: Tensor) -> Tensor:
        features = self.layer1(F.max_pool2d(self.conv1(images[:, :3]), 3, 2, 1).relu_())
        return self.layer2(features if self.depth is None else features + self.depth(images[:, 3:]))


def frozen_resnet(depth: bool, shares: tuple[float, float, float], pretrained: bool) -> Trunk:
    """Build a ResNet-18 up to the first block of its third stage. Importing timm would cost a short run seconds.

    `shares` are those of each stage's inner channels that are kept.
    """
    stem, deep = FrozenStem(depth, *shares[:2]), BasicBlock(128, 256, shares[2])
    if pretrained:
        stem.conv1.take(*folded(weights := resnet_weights(), "conv1", "bn1"))
        for name, block in (*stem.named_modules(), ("layer3.0", deep)):
            if isinstance(block, BasicBlock):
                block.take(weights, name)
    nn.ModuleList([stem.conv1, stem.layer1]).requires_grad_(False)
    return Trunk(stem, deep, 128, 256)


def resnet_weights() -> dict[str, Tensor]:
    import huggingface_hub as hub

    repository, file = f"timm/{RESNET}", "model.safetensors"
    with built(RESNET, pretrained=True):
        require_hub(repository, file)
        cached = hub.try_to_load_from_cache(repository, file)
        return safetensors.torch.load_file(cached if isinstance(cached, str) else hub.hf_hub_download(repository, file))
