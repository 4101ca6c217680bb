"""A network's layers as JSON and named arrays, which is how files hold them."""

from dataclasses import fields
from typing import Any

import numpy as np

from digitus.digits.convolution import Convolution, MaxPool, Pad, Standardise
from digitus.digits.network import Dense, Layer, Network, ReLU, Sigmoid

# These names, and those of the layers' fields, are in users' files.
LAYERS: dict[str, Any] = {
    "standardise": Standardise,
    "convolution": Convolution,
    "pad": Pad,
    "max_pool": MaxPool,
    "dense": Dense,
    "relu": ReLU,
    "sigmoid": Sigmoid,
}


def pack(network: Network, prefix: str = "") -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """Return a network's layers for JSON, and their arrays by name."""
    kinds = {kind: name for name, kind in LAYERS.items()}
    tensors, layers = {}, []
    for index, layer in enumerate(network.layers):
        values = {field.name: getattr(layer, field.name) for field in fields(LAYERS[kinds[type(layer)]])}
        for name in [name for name, value in values.items() if isinstance(value, np.ndarray)]:
            tensors[f"{prefix}{index}.{name}"] = np.ascontiguousarray(values.pop(name))
        layers.append({"kind": kinds[type(layer)], **values})
    return layers, tensors


def unpack(layers: list[dict[str, Any]], tensors: dict[str, np.ndarray], prefix: str = "") -> list[Layer]:
    """Return the layers that `pack` took apart."""
    for key, tensor in tensors.items():
        if key.startswith(prefix):
            index, name = key.removeprefix(prefix).split(".")
            layers[int(index)][name] = tensor
    return [LAYERS[layer.pop("kind")](**layer) for layer in layers]
