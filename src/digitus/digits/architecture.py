"""Which layers a recipe uses for pictures of a given size, and their first weights."""

import numpy as np
from numpy import ndarray as Array

from digitus.digits.convolution import Convolution, MaxPool, Standardise, as_columns
from digitus.digits.network import Dense, Layer, Network, ReLU, Sigmoid
from digitus.digits.settings import Settings

CLASSIC_RANGE = 0.12


def build(pictures: Array, outputs: int, settings: Settings, random: np.random.Generator) -> Network:
    """Return an untrained float32 network for pictures like these, (n, height, width)."""

    def draw(units: int, inputs: int) -> tuple[Array, Array]:
        if settings.classic:
            theta = random.uniform(-CLASSIC_RANGE, CLASSIC_RANGE, (units, 1 + inputs))
            return theta[:, 1:].astype(np.float32), theta[:, 0].astype(np.float32)
        return random.standard_normal((units, inputs), np.float32) / inputs**0.5, np.zeros(units, np.float32)

    def shape() -> tuple[int, ...]:
        """What the layers so far give for one picture."""
        return Network(layers, "").forward(as_columns(pictures[:1]))[0].shape[:-1]

    layers: list[Layer] = []
    if not settings.classic:
        some = pictures[:: len(pictures) // 1000 + 1]
        layers.append(Standardise(float(some.mean()), float(some.std()) or 1.0))
    for filters in settings.channels:
        height, channels, width = shape()
        if (side := min(height, width)) < 4:
            break
        size = 5 if side >= 12 else 3
        halve = side - size + 1 >= 8
        if settings.recipe == "quick" and halve:  # a stride does a quarter of pooling's work
            layers += [Convolution(*draw(filters, size * size * channels), size, stride=2), ReLU()]
        else:
            layers.append(Convolution(*draw(filters, size * size * channels), size))
            layers += [MaxPool(0), MaxPool(2), ReLU()] if halve else [ReLU()]
    for units in settings.hidden:
        layers += [Dense(*draw(units, int(np.prod(shape())))), Sigmoid() if settings.classic else ReLU()]
    layers.append(Dense(*draw(outputs, int(np.prod(shape())))))
    return Network(layers, "sigmoid" if settings.classic else "softmax")
