"""The file that holds the reader's two networks."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save as serialise

from digitus.digits.network import Network
from digitus.digits.packing import pack, unpack
from digitus.files import atomic

SHIPPED = Path(__file__).with_name("reader.safetensors")
KEY = "digitus.reader"


@dataclass
class Weights:
    finder: Network  # a picture to, for each cell: a mark is here, it is a digit, its ink is light, and its box
    lines: Network  # a strip to, for each frame: the ten digits, the blank, and the nearest digit's box
    calibration: list[float] = field(default_factory=list)  # see `reader.confidence`
    notes: dict[str, Any] = field(default_factory=dict)  # how they were trained


def save_weights(weights: Weights, path: Path) -> None:
    """Write the networks in half precision."""
    about: dict[str, Any] = {"calibration": weights.calibration, "notes": weights.notes}
    tensors: dict[str, np.ndarray] = {}
    for name in ("finder", "lines"):
        about[name], arrays = pack(getattr(weights, name), f"{name}.")
        tensors |= {key: array.astype(np.float16) for key, array in arrays.items()}
    with atomic(path) as scratch:
        scratch.write_bytes(serialise(tensors, {KEY: json.dumps(about)}))


@cache
def load_weights(path: Path = SHIPPED) -> Weights:
    with safe_open(path, "numpy") as file:
        about = json.loads(file.metadata()[KEY])
        tensors = {key: file.get_tensor(key).astype(np.float32) for key in file.keys()}  # noqa: SIM118 (it is no dict)
    finder = Network(unpack(about["finder"], tensors, "finder."), "sigmoid")
    lines = Network(unpack(about["lines"], tensors, "lines."), "softmax")
    return Weights(finder, lines, about["calibration"], about["notes"])
