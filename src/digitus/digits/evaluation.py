"""`digitus digits evaluate`: how well a model reads labelled pictures."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray as Array

from digitus.digits.data import Data, Samples, read
from digitus.digits.model import Model, in_order, probabilities, units_of
from digitus.digits.network import LOSSES, one_hot
from digitus.digits.settings import parse
from digitus.digits.storage import ModelLike, load
from digitus.errors import InputError


@dataclass(frozen=True)
class Score:
    """A model's result on a set."""

    accuracy: float  # 0 to 1
    cost: float  # the one that the model was trained on, averaged over samples
    samples: int
    labels: list[str]
    confusion: list[list[int]] = field(repr=False)  # [true][read], in the order of `labels`
    hint: str | None = None  # why the accuracy may be lower than the weights deserve


@dataclass(frozen=True)
class Readings:
    """What a model made of each labelled picture."""

    samples: Samples
    truth: Array  # (n,) the right output unit
    z: Array  # (labels, n)
    chances: Array  # (n, labels)


def evaluate(data: Data, model: ModelLike = None, l2: float = 0) -> Score:
    """Score a model on a data set, or on its test part if it has two. `l2` adds λ/2m times the squared weights."""
    l2, model = parse("l2", l2), load(model)
    readings = read_labelled(model, read(data, "test", model.framed))
    result = score(model, readings, l2)
    return replace(result, hint=explain(model, readings, result))


def read_labelled(model: Model, samples: Samples) -> Readings:
    """Run a model on samples whose labels it knows."""
    truth = units_of(samples.known_labels, model.labels)
    if (truth < 0).any():
        raise InputError(
            f"{samples.source} has labels that the model does not know ({listed(samples.known_labels[truth < 0])}); "
            f"it knows {listed(np.array(model.labels))}. Rename them, or use a model that was trained on them."
        )
    z = model.outputs(samples.pictures)
    return Readings(samples, truth, z, probabilities(model.network, z))


def listed(labels: Array) -> str:
    names = in_order(labels)
    return ", ".join(names[:12]) + (", …" if len(names) > 12 else "")


def score(model: Model, readings: Readings, l2: float = 0) -> Score:
    """Sum readings up."""
    count, m = readings.z.shape
    confusion = np.bincount(readings.truth * count + readings.z.argmax(axis=0), minlength=count**2).reshape(
        count, count
    )
    loss, _ = LOSSES[model.network.output](readings.z, one_hot(readings.truth, count, readings.z.dtype))
    cost = loss / m + model.network.penalty(l2 / m)
    return Score(float(confusion.trace() / m), cost, m, model.labels, confusion.tolist())


def explain(model: Model, readings: Readings, result: Score) -> str | None:
    """Say so if the weights are good, but for outputs in another order or for transposed pictures."""
    if result.accuracy > 0.85 or result.samples < 3 * len(model.labels):  # one swap of ten outputs costs a fifth
        return None
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    turned = Samples(readings.samples.pictures.mT, readings.samples.labels, "")
    for transposed in (False, True):
        confusion = np.array((score(model, read_labelled(model, turned)) if transposed else result).confusion)
        _, units = linear_sum_assignment(confusion + 0.01 * np.eye(len(confusion)), maximize=True)
        best = confusion[np.arange(len(units)), units].sum() / result.samples
        if best < max(0.7, result.accuracy + 0.1):
            continue
        causes = ["transposed pictures (the exercise's are in column-major order)"] if transposed else []
        if moved := [f"{model.labels[u]} means {model.labels[true]}" for true, u in enumerate(units) if true != u]:
            causes.append(f"output units in another order (the unit for {', '.join(moved)})")
        return f"These weights would score {best:.2%}, but were made for {' and '.join(causes)}."
    return None
