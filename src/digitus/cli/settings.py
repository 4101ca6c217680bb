"""The options that the keypoint `train` and `compare` share, made from `Settings`, which validates them."""

from collections.abc import Iterator
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from digitus.keypoints.training.settings import Settings


def alternatives(annotation: Any) -> Iterator[Any]:
    """Yield each type that an annotation allows, and each value of a `Literal`."""
    if (origin := get_origin(annotation)) is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif origin in (Union, Literal):
        for part in get_args(annotation):
            yield from alternatives(part)
    elif annotation is not NoneType:
        yield annotation


def option_of(setting: FieldInfo) -> tuple[type, str]:
    """Return the type that a setting is parsed as, and its help. Text is left for `Settings` to read."""
    kinds, text = list(alternatives(setting.annotation)), setting.description
    if all(isinstance(kind, str) for kind in kinds):
        text = f"{text} One of {', '.join(kinds)}."
    if setting.default not in (None, False):
        text = f"{text} [default: {'on' if setting.default is True else setting.default}]"
    takes_none = setting.default is not None and NoneType in get_args(setting.annotation)  # as in --clip none
    return kinds[0] if kinds[0] in (int, float, bool) and not takes_none else str, str(text)


OPTIONS = {"config": (Path, "A TOML file of these settings, such as a run's settings.toml. Options go over it.")} | {
    name: option_of(setting) for name, setting in Settings.model_fields.items()
}
