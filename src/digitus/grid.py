"""The settings that `compare` tries: `--vary name=a,b`, parsed and multiplied out."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from digitus.errors import InputError

MOST_COMBINATIONS = 1000

Vary = Iterable[str] | Mapping[str, Iterable[Any]]


def expand(vary: Vary, names: Collection[str]) -> list[dict[str, Any]]:
    """Return every combination, the last name changing fastest.

    `vary` is `["lr=0.1,2", "epochs=50"]`, whose values stay text, or `{"lr": [0.1, 2], "epochs": [50]}`.
    `names` are the options that may be varied, spelt with underscores.
    """
    texts = [vary] if isinstance(vary, str) else vary
    pairs = texts.items() if isinstance(texts, Mapping) else map(parse, texts)
    axes: dict[str, list[Any]] = {}
    for spelt, values in pairs:
        name = spelt.strip().lstrip("-").replace("-", "_").lower()
        if name not in names:
            raise InputError(f"--vary {spelt}: there is no such option. Choose from {', '.join(names)}.")
        axis = axes.setdefault(name, [])
        for value in values:
            if value not in axis:
                axis.append(value)
        if not axis:
            raise InputError(f"--vary {spelt} has no values. Write it as {name}=a,b.")
    if not axes:
        raise InputError("There is nothing to compare. Add --vary NAME=a,b.")
    if (count := math.prod(map(len, axes.values()))) > MOST_COMBINATIONS:
        raise InputError(f"--vary makes {count:,} combinations, and the limit is {MOST_COMBINATIONS:,}. Try fewer.")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def parse(text: str) -> tuple[str, list[str]]:
    """Split `name=a,b` into the name and its values."""
    name, _, values = text.partition("=")
    return name, [value.strip() for value in values.split(",") if value.strip()]


def describe(combination: Mapping[str, Any]) -> str:
    """Name a combination for a legend or a message: `lr=0.1 epochs=50`."""
    return " ".join(f"{name}={value}" for name, value in combination.items())
