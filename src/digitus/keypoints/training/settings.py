"""What a user asks of a run. The same names serve as options, keyword arguments and the keys of a TOML file."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from digitus.errors import InputError, reading
from digitus.files import read_text


def listed(value: Any) -> Any:
    """Split text into a list. `+` and `:` serve where commas are taken, as in `--vary`."""
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return [item.strip() for item in re.split("[,+:]", str(value))] if value is not None else None


def boxes(value: Any) -> Any:
    """Read `top=x:y:w:h,side=x:y:w:h`."""
    if isinstance(value, str) and "=" in value:
        names_and_boxes = re.split(r"(?:^|[,+])([^,+=]+)=", value)[1:]
        return {
            name.strip(): listed(box) for name, box in zip(names_and_boxes[::2], names_and_boxes[1::2], strict=True)
        }
    return value


Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(gt=0)]
Side = Annotated[int, Field(ge=16, le=8192)]


class Settings(BaseModel):
    """None leaves a choice to the plan, or switches a transform off. The descriptions are the options' help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    recipe: Literal["default", "baseline"] = Field(
        "default", description="A set of defaults. baseline is a ResNet-50 from scratch."
    )
    minutes: Positive | None = Field(None, description="Wall time for a whole run.")
    epochs: Count | None = Field(
        None, description="Passes over the training samples. With neither, a run takes 4000 steps."
    )
    seed: Annotated[int, Field(ge=0, lt=2**32)] = Field(
        0, description="For the weights, the batches and the augmentation."
    )
    keypoints: Annotated[tuple[str, ...] | None, BeforeValidator(listed)] = Field(
        None, description="The keypoints to learn, as in index,thumb. By default, all positions."
    )
    label_unit: Literal["m", "cm", "mm"] = Field("m", description="The labels' unit, if their size should mislead.")
    split: Literal["blocks", "random"] = Field(
        "blocks", description="What is held out: blocks of time or whole groups, or random samples."
    )
    merge_validation: bool = Field(False, description="Train on the held-out samples too.")
    delay: Annotated[float, Field(ge=-1000, le=1000)] | None = Field(
        None, description="Frames by which the labels are late. By default it is measured."
    )

    model: str = Field("auto", description="auto, voter, triangulator, small, or any of timm's names.")
    pretrained: bool | None = Field(
        None, description="Start from downloaded weights. By default, only where the data calls for them."
    )
    target: Literal["scaled", "mm"] = Field("scaled", description="What a regressor outputs.")
    loss: Literal["distance", "mse", "l1", "huber"] = Field("distance", description="What an error costs.")
    optimizer: Literal["muon", "adam", "adamw", "sgd", "adagrad", "rmsprop"] | None = Field(
        None, description="By default muon for our own models, and adamw for others."
    )
    lr: Positive | None = Field(None, description="The peak learning rate.")
    momentum: Annotated[float, Field(ge=0, lt=1)] | None = Field(None, description="For all optimisers but adagrad.")
    schedule: Literal["linear", "cosine", "constant"] = Field("linear", description="Of the learning rate.")
    batch_size: Annotated[int, Field(ge=2, le=4096)] | None = Field(
        None, description="Samples in a step, over all processes."
    )
    clip: Positive | None = Field(2.0, description="The largest gradient norm, or none.")

    views: Annotated[tuple[str, ...] | None, BeforeValidator(listed)] = Field(
        None, description="The cameras to use, as in top,left."
    )
    inputs: Literal["both", "rgb", "depth"] = Field("both", description="The kinds of frame to use.")
    steady: bool = Field(True, description="Undo bumps of the cameras.")
    crop: Annotated[Literal["auto", "whole"] | dict[str, tuple[int, int, Side, Side]], BeforeValidator(boxes)] = Field(
        "auto", description="auto, whole, or camera=x:y:width:height,… in raw pixels."
    )
    center_crop: Side | None = Field(None, description="The side of a central square, in raw pixels.")
    resize: Annotated[int, Field(ge=32, le=1024)] | None = Field(
        None, description="The side of the square that the network sees."
    )
    flip: bool = Field(False, description="Mirror half of the training pictures.")
    grey: bool = Field(False, description="Turn colour to grey.")
    contrast: Annotated[tuple[Positive, Positive] | None, BeforeValidator(listed)] = Field(
        None, description="A range of factors, as in 0.7:0.8, or none."
    )

    device: str = Field("auto", description="auto, cpu, cuda or cuda:N.")
    mixed_precision: bool = Field(True, description="Use it where the hardware has it.")
    tensorboard: bool = Field(False, description="Write the history for TensorBoard too.")

    @property
    def own_crops(self) -> bool:
        """Whether the user chose what the network sees of a picture."""
        return self.crop != "auto" or bool(self.center_crop) or self.flip

    @field_validator(
        "recipe",
        "label_unit",
        "split",
        "model",
        "target",
        "loss",
        "optimizer",
        "schedule",
        "inputs",
        "device",
        mode="before",
    )
    @classmethod
    def in_any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    def as_toml(self) -> dict[str, Any]:
        """TOML has no null, and a key left out would take the recipe's value."""
        return {name: "none" if value is None else value for name, value in self.model_dump().items()}


FREE_TO_CHANGE = {"device", "tensorboard"}  # between the sittings of one run
RECIPES: dict[str, dict[str, Any]] = {
    "baseline": {  # of a student report on the course's data
        "epochs": 70,
        "model": "resnet50",
        "target": "mm",
        "loss": "mse",
        "optimizer": "adam",
        "lr": 0.01,
        "schedule": "constant",
        "batch_size": 16,
        "clip": None,
        "delay": 0,
        "steady": False,
        "crop": "whole",
        "resize": 224,
        "grey": True,
        "contrast": (0.7, 0.8),
    }
}


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lay options over one another, the last on top. A length replaces the other kind of length."""
    merged: dict[str, Any] = {}
    for layer in layers:
        layer = {
            name.replace("-", "_"): None if str(value).lower() == "none" else value for name, value in layer.items()
        }
        lengths = [name for name in ("minutes", "epochs") if layer.get(name) is not None]
        if len(lengths) == 2:
            raise InputError("--minutes and --epochs both set the length of a run. Give one of them.")
        merged |= ({"minutes": None, "epochs": None} if lengths else {}) | layer
    return merged


def resolve(options: Mapping[str, Any]) -> Settings:
    """Return the settings that these options give, over those of their recipe."""
    try:
        return Settings(**merge(RECIPES.get(str(options.get("recipe")).lower(), {}), options))
    except ValidationError as error:
        fault = error.errors()[-1]
        name = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            raise InputError(f"There is no setting {name!r}. Choose from {', '.join(Settings.model_fields)}.") from None
        hint = "give auto, whole, or camera=x:y:width:height, 16 pixels or more" if name == "crop" else fault["msg"]
        raise InputError(f"{option(name)} is {merge(options)[name]!r}: {hint[0].lower()}{hint[1:]}.") from None


def read_config(path: Path) -> dict[str, Any]:
    with reading(path, "TOML"):
        return tomllib.loads(read_text(path))


def require_same(saved: Settings, options: Mapping[str, Any], folder: Path) -> Settings:
    """Return the settings with which a run goes on. Options may be left out, but not changed."""
    settings = resolve(merge(saved.model_dump(), options))
    for name, value in settings:
        if name not in FREE_TO_CHANGE and value != getattr(saved, name):
            raise InputError(
                f"{folder} was started with {option(name)} {getattr(saved, name)}, and not {value}. "
                "Give the same settings, or another --out."
            )
    return settings


def option(name: str) -> str:
    return "--" + name.replace("_", "-")
