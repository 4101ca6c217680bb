"""`digitus digits train`: from a data set to a saved model."""

import logging
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from digitus.digits.data import Data, Samples, read
from digitus.digits.evaluation import Score, read_labelled, score
from digitus.digits.loop import Listener, fit
from digitus.digits.model import Model, in_order, units_of
from digitus.digits.pictures.framing import at_most, looks_framed, resize
from digitus.digits.settings import Settings, choose
from digitus.digits.storage import is_mat, not_classic, save
from digitus.errors import InputError
from digitus.outputs import check_output, note_written

log = logging.getLogger(__name__)

LONGEST_SIDE = 40  # of the pictures that convolutions see: their work grows with the area
USUAL_HOLDOUT, MOST_HELD_OUT = 0.1, 3000
LINES_OF_COST = 20


@dataclass(frozen=True)
class Training:
    """A finished run."""

    model: Model = field(repr=False)
    score: Score
    held_out: bool  # whether `score` is on samples kept from training, or on the training set
    costs: list[float] = field(repr=False)  # during each epoch
    seconds: float


def train(
    data: Data, out: str | Path | None = None, recipe: str = "default", *, overwrite: bool = False, **options: Any
) -> Training:
    """Train a model on a data set, or on its training part if it has two, and save it as `out`.

    `options` are the fields of `Settings`: hidden, channels, optimizer, lr, epochs, batch_size, l2, augment,
    holdout and seed. One that is absent or None takes the recipe's value.
    """
    settings = choose(recipe, **options)
    if out is not None and is_mat(Path(out)) and not settings.classic:
        raise not_classic(Path(out))
    samples = read(data, "train")
    if out is not None:
        check_output(Path(out), samples.files, overwrite)
    training = run(samples, settings, log_cost)
    if out is not None:
        save(training.model, out)
        note_written(Path(out))
    return training


def run(samples: Samples, settings: Settings, listener: Listener | None = None) -> Training:
    """Train and score one model."""
    began = time.perf_counter()
    labels = in_order(samples.known_labels)
    if len(labels) < 2:
        raise InputError(f"{samples.source} has only the label {labels[0]!r}. Training needs two or more.")
    units = units_of(samples.known_labels, labels)
    held = hold_out(units, settings.holdout)
    pictures = samples.pictures[~held] if held.any() else samples.pictures
    shape = at_most(pictures.shape[1:], LONGEST_SIDE if settings.channels else max(pictures.shape[1:]))
    network, costs = fit(resize(pictures, shape), units[~held], len(labels), settings, listener)
    model = Model(network, labels, shape, looks_framed(pictures))
    readings = read_labelled(model, samples[held] if held.any() else samples)
    result = score(model, readings, 0 if held.any() else settings.l2)
    model.notes = {**asdict(settings), "epochs": len(costs), "samples": len(pictures)}
    model.notes["held_out_accuracy" if held.any() else "training_accuracy"] = result.accuracy
    return Training(model, result, bool(held.any()), costs, time.perf_counter() - began)


def hold_out(units: Array, share: float | None) -> Array:
    """Return which samples to keep from training: the same share of each label, rounded down.

    The choice does not depend on the seed, so that all runs on a set are scored on the same samples.
    """
    if share is None:
        share = min(USUAL_HOLDOUT, MOST_HELD_OUT / len(units))
    order = np.lexsort([np.random.default_rng(0).random(len(units)), units])
    held = np.zeros(len(units), bool)
    for same in np.split(order, np.cumsum(np.bincount(units))[:-1]):
        held[same[: int(share * len(same))]] = True
    return held


def log_cost(epoch: int, epochs: int, cost: float) -> None:
    if epoch in (1, epochs) or epoch % -(-epochs // LINES_OF_COST) == 0:
        log.info("Epoch %*d of %d: cost %.4f", len(str(epochs)), epoch, epochs, cost)
