"""Model files: our own (safetensors; `docs/digits.md` gives the format), and the exercise's .mat weights."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save as serialise

from digitus.digits.data.arrays import load_mat
from digitus.digits.data.samples import square_side
from digitus.digits.exercise import as_thetas, network_of
from digitus.digits.model import Model, outputs
from digitus.digits.network import LOSSES, Network
from digitus.digits.packing import pack, unpack
from digitus.errors import InputError, reading
from digitus.files import atomic

SHIPPED = Path(__file__).with_name("recogniser.safetensors")
VERSION = 1
KEY = "digitus.digits"
DIGITS = list("0123456789")

ModelLike = Model | str | Path | None


def load(model: ModelLike = None) -> Model:
    """Open a model file or the exercise's .mat weights. With no argument, open the recogniser that ships."""
    if isinstance(model, Model):
        return model
    path = SHIPPED if model is None else Path(model)
    return load_thetas(path) if is_mat(path) else load_own(path)


def save(model: Model, path: str | Path) -> None:
    """Write a model atomically: as `Theta1`, `Theta2`, ... if the name ends in .mat, and otherwise in our format."""
    (save_thetas if is_mat(Path(path)) else save_own)(model, Path(path))


def is_mat(path: Path) -> bool:
    return path.suffix.lower() == ".mat"


def save_own(model: Model, path: Path) -> None:
    layers, tensors = pack(model.network)
    about = {
        "version": VERSION,
        "layers": layers,
        "output": model.network.output,
        "labels": model.labels,
        "shape": model.shape,
        "framed": model.framed,
        "notes": model.notes,
    }
    with atomic(path) as scratch:
        scratch.write_bytes(serialise(tensors, {KEY: json.dumps(about)}))


def load_own(path: Path) -> Model:
    with reading(path, "a digit model (from `digitus digits train`, or .mat weights)"):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the file that `digitus digits train` wrote.")
        with safe_open(path, "numpy") as file:
            if KEY not in (file.metadata() or {}):
                raise InputError(
                    f"{path} holds some other program's weights. Give a model from `digitus digits train`."
                )
            about = json.loads(file.metadata()[KEY])
            if about["version"] > VERSION:
                raise InputError(f"{path} is in format {about['version']}, from a later digitus. Upgrade digitus.")
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is no dict)
        network = Network(unpack(about["layers"], tensors), about["output"])
        height, width = about["shape"]
        model = Model(network, about["labels"], (height, width), about["framed"], about["notes"])
        z = outputs(network, np.zeros((1, height, width)))
        if len(z) != len(model.labels) or not np.isfinite(z).all() or network.output not in LOSSES:
            raise ValueError("its layers do not fit its labels, or hold NaN")
        return model


def save_thetas(model: Model, path: Path) -> None:
    from scipy.io import savemat

    if model.network.output != "sigmoid":
        raise not_classic(path)
    thetas = as_thetas(model.network.parameters)
    thetas[0][:, 1:] = transposed(thetas[0][:, 1:], *model.shape)
    labels = model.labels
    if labels == DIGITS:
        thetas[-1], labels = np.roll(thetas[-1], -1, axis=0), [*labels[1:], labels[0]]
    variables: dict[str, Any] = {f"Theta{number}": theta for number, theta in enumerate(thetas, 1)}
    variables["digitus"] = json.dumps({"labels": labels, "shape": model.shape, "framed": model.framed})
    with atomic(path) as scratch, scratch.open("wb") as file:
        savemat(file, variables)


def load_thetas(path: Path) -> Model:
    variables = load_mat(path)
    names = itertools.takewhile(variables.__contains__, (f"theta{number}" for number in itertools.count(1)))
    if not (thetas := [variables[name] for name in names]):
        fix = "It is data, not a model" if "x" in variables else "Save the weights as Theta1 and Theta2"
        raise InputError(f"{path} has no variable Theta1: it holds {', '.join(variables) or 'nothing'}. {fix}.")
    network = network_of(thetas, str(path))
    first, last = network.weighted[0], network.weighted[-1]
    inputs, units = first.weights.shape[1], len(last.weights)
    with reading(path, "weights"):
        own = json.loads(variables["digitus"].item()) if "digitus" in variables else {}
    height, width = own.get("shape", [square_side(inputs)] * 2)
    if height * width != inputs:
        raise InputError(
            f"{path}: Theta1 has shape {thetas[0].shape}, but needs a column for the bias and one for each pixel of "
            "a square picture: 401 for 20×20. Check that it has its bias column and is not transposed."
        )
    labels = own.get("labels") or [str(unit % 10 if units == 10 else unit) for unit in range(1, units + 1)]
    if len(thetas) == 1 and not own and units != 10:
        raise InputError(f"{path} has Theta1 of shape {thetas[0].shape} and no Theta2. Save both.")
    if len(labels) != units:
        raise InputError(f"{path}: Theta{len(thetas)} has {units} rows for {len(labels)} labels. Give one for each.")
    first.weights = transposed(first.weights, width, height)
    if labels == [*DIGITS[1:], "0"]:
        last.weights, last.biases, labels = np.roll(last.weights, 1, axis=0), np.roll(last.biases, 1), [*DIGITS]
    return Model(network, labels, (height, width), own.get("framed", True))


def transposed(rows: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return rows of flattened (height, width) pictures with each picture transposed."""
    return rows.reshape(-1, height, width).mT.reshape(len(rows), -1)


def not_classic(path: Path) -> InputError:
    """Return the error for a network that `Theta` matrices cannot hold."""
    return InputError(
        f"{path}: a .mat file holds only the exercise's sigmoid network. "
        "Add --recipe classic, or use another name, such as model.safetensors."
    )
