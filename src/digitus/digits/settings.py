"""What can be chosen about training, and the recipes that choose it all."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from digitus.digits.optimizers import OPTIMIZERS
from digitus.errors import InputError

MOST_UNITS = 16_384
MOST_CHANNELS = 512


@dataclass(frozen=True)
class Settings:
    """A recipe, with the user's changes."""

    recipe: str = "default"
    hidden: tuple[int, ...] = (128,)  # units in each dense hidden layer
    channels: tuple[int, ...] = (24, 48)  # filters in each convolution, which come before those
    optimizer: str = "adam"
    lr: float = 0.003
    epochs: int = 0  # 0: by the size of the set, see `loop.plan`
    batch_size: int = 64  # 0: all the samples
    l2: float = 0.0
    augment: float = 1.0  # strength of the distortions
    holdout: float | None = None  # share of the samples kept for measuring accuracy; None: see `training.hold_out`
    seed: int = 0

    @property
    def classic(self) -> bool:
        """Whether the parts are the exercise's: sigmoid units, uniform weights and a constant rate."""
        return self.recipe == "classic"


RECIPES = {
    "default": Settings(),
    "quick": Settings("quick", hidden=(), channels=(8, 32), lr=0.02, batch_size=192, augment=0),
    "classic": Settings(
        "classic", hidden=(25,), channels=(), optimizer="descent", lr=0.8, epochs=50, batch_size=0, augment=0, holdout=0
    ),
}
USUAL_RATES = {"adam": 0.003, "sgd": 0.05, "descent": 0.3}  # for an optimizer that is not the recipe's own
OPTIONS = [field.name for field in fields(Settings)]


def choose(recipe: str = "default", **options: Any) -> Settings:
    """Return a recipe's settings with every option that is not None. Values may be text, as typed."""
    if recipe not in RECIPES:
        raise InputError(f"There is no recipe {recipe!r}. Choose from {', '.join(RECIPES)}.")
    given = {name: parse(name, value) for name, value in options.items() if value is not None}
    if given.get("optimizer", RECIPES[recipe].optimizer) != RECIPES[recipe].optimizer:
        given.setdefault("lr", USUAL_RATES[given["optimizer"]])
    settings = replace(RECIPES[recipe], **given)
    if settings.classic and settings.channels:
        raise InputError("The classic recipe has no convolutions. Leave out --channels, or use the default recipe.")
    return settings


def parse(name: str, value: Any) -> Any:
    """Return one option's value in its own type, or say what it must be."""
    wanted, convert, valid = {
        "hidden": (f"sizes up to {MOST_UNITS:,} such as 100,50, or 0 for none", sizes, within(MOST_UNITS)),
        "channels": (f"sizes up to {MOST_CHANNELS} such as 16,32, or 0 for none", sizes, within(MOST_CHANNELS)),
        "optimizer": (f"one of {', '.join(OPTIMIZERS)}", lambda text: str(text).lower(), OPTIMIZERS.__contains__),
        "lr": ("a number above 0", float, lambda x: 0 < x < math.inf),
        "epochs": ("a whole number, 1 or more", whole, lambda x: x >= 1),
        "batch_size": ("a whole number, or 0 for all the samples", whole, lambda x: x >= 0),
        "l2": ("a number, 0 or more", float, lambda x: 0 <= x < math.inf),
        "augment": ("a number from 0 to 3", float, lambda x: 0 <= x <= 3),
        "holdout": ("a share from 0 to 0.5", float, lambda x: 0 <= x <= 0.5),
        "seed": ("a whole number, 0 or more", whole, lambda x: x >= 0),
    }.get(name, (None, None, None))
    if convert is None or valid is None:
        raise InputError(f"There is no option {name!r}. Choose from {', '.join(OPTIONS)}.")
    try:
        if valid(parsed := convert(value)):
            return parsed
    except TypeError, ValueError:
        pass
    raise InputError(f"--{name.replace('_', '-')} is {value!r}. It must be {wanted}.")


def whole(value: Any) -> int:
    """Return an integer, refusing to round."""
    return int(str(value))


def sizes(value: Any) -> tuple[int, ...]:
    """Return layer sizes from 25, (100, 50), '100,50' or '100x50'. A lone 0 means no layers."""
    parts = str(value).replace("x", ",").split(",") if isinstance(value, str | Integral) else value
    numbers = tuple(whole(part) for part in parts)
    return () if numbers == (0,) else numbers


def within(most: int) -> Any:
    """Return a test that every size is from 1 to `most`."""
    return lambda numbers: all(1 <= number <= most for number in numbers)
