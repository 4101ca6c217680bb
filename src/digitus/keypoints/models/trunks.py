"""Stacks of convolutions: small ones of our own, and timm's."""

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


def residual_trunk(fine: int, middle: int, coarse: int) -> Trunk:
    """Most of its work is at the coarsest scale, which is where one finger is told from another."""
    stem = nn.Sequential(conv(4, fine, 4, 4), conv(fine, middle, 2, 2), conv(middle, middle))
    deep = nn.Sequential(conv(middle, coarse, 3, 2), *(Residual(conv(coarse, coarse)) for _ in range(3)))
    return Trunk(stem, deep, middle, coarse)


def plain_trunk(fine: int, middle: int, coarse: int) -> Trunk:
    """The trunk of runs of format 1."""
    stem = nn.Sequential(conv(4, fine, 4, 4), conv(fine, fine), conv(fine, middle, 3, 2), conv(middle, middle))
    deep = nn.Sequential(conv(middle, coarse, 3, 2), conv(coarse, coarse), conv(coarse, coarse))
    return Trunk(stem, deep, middle, coarse)


def resnet_trunk(pretrained: bool) -> Trunk:
    *stem, deep = map(backbone(RESNET, 4, 0, pretrained).get_submodule, STAGES)
    return Trunk(nn.Sequential(*stem), deep, 128, 256)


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
