"""Stacks of convolutions: small ones of our own, and timm's."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from digitus.errors import InputError
from digitus.keypoints.models.layers import Residual, conv

RESNET = "resnet18.a1_in1k"
STAGES = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")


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
    try:
        if pretrained and name == RESNET:
            require_hub(f"timm/{name}", "model.safetensors")
        body = timm.create_model(name, pretrained, in_chans=channels, num_classes=outputs, **extra)  # type: ignore[arg-type]
    except Exception as error:  # the hub's client raises many kinds
        fix = "Check the network, or give --no-pretrained." if pretrained else "Choose another --model."
        raise InputError(f"{name} cannot be built: {str(error).partition(chr(10))[0]}. {fix}") from error
    return body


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
