"""The one training loop, for every recipe."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray as Array

from digitus import progress
from digitus.digits.architecture import build
from digitus.digits.augmentation import distort
from digitus.digits.convolution import as_columns
from digitus.digits.network import LOSSES, Network, one_hot
from digitus.digits.optimizers import OPTIMIZERS, warm_then_cool
from digitus.digits.settings import Settings
from digitus.digits.threads import sharing
from digitus.errors import DivergedError

# Without --epochs: this many passes over a large set, and more over a small one, until it has had this many steps.
PASSES_AND_STEPS = {"default": (8, 2000), "quick": (1, 250)}
MOST_PASSES = 200

Listener = Callable[[int, int, float], None]  # the epoch from 1, how many there will be, and its cost


def fit(
    pictures: Array, units: Array, outputs: int, settings: Settings, listener: Listener | None = None
) -> tuple[Network, list[float]]:
    """Train a network to light output `units[i]` for `pictures[i]`. Return it, and the cost during each epoch."""
    random = np.random.default_rng(settings.seed)
    pictures = np.ascontiguousarray(pictures, np.float32)
    network = build(pictures, outputs, settings, random)
    batches, epochs = plan(len(pictures), settings)
    optimizer = OPTIMIZERS[settings.optimizer](network.parameters, batches * epochs)
    costs: list[float] = []
    keep_freed_memory()
    with sharing(network) as backpropagate, np.errstate(all="ignore"):  # the cost is watched instead
        for epoch in range(epochs):
            for chosen in shuffled(len(pictures), batches, random):
                x, y = pictures[chosen], one_hot(units[chosen], outputs, pictures.dtype)
                done = (len(costs) + 0.5) / (epochs * batches)
                if settings.augment and min(x.shape[1:]) > 1:  # fading out, to end on the pictures as they are
                    x = distort(x, settings.augment * min(1, 2.5 * (1 - done)), random)
                cost, gradients = backpropagate(x, y, settings.l2 / len(pictures))
                if not math.isfinite(cost):
                    raise diverged(settings, f"the cost overflowed in epoch {epoch + 1}")
                optimizer.step(gradients, settings.lr * (1 if settings.classic else warm_then_cool(done)))
                costs.append(cost)
                if len(costs) % 20 == 0:
                    progress.report("Training", done, f"cost {np.mean(costs[-20:]):.4f}")
            if listener:
                listener(epoch + 1, epochs, float(np.mean(costs[-batches:])))
        progress.report("Training", 1)
        refuse_if_diverged(network, pictures, units, costs, settings)
    return network, np.reshape(costs, (epochs, batches)).mean(axis=1).tolist()


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's arrays to the system, which can take a third of the time.

    It keeps twice the largest block (under 32 MB) that was ever freed. Elsewhere this does nothing.
    """
    np.empty(31 << 20, np.uint8)


def plan(samples: int, settings: Settings) -> tuple[int, int]:
    """Return the number of batches in an epoch, and of epochs."""
    batches = math.ceil(samples / settings.batch_size) if settings.batch_size else 1
    if settings.epochs:
        return batches, settings.epochs
    passes, steps = PASSES_AND_STEPS[settings.recipe]
    return batches, max(passes, min(math.ceil(steps / batches), MOST_PASSES))


def shuffled(samples: int, batches: int, random: np.random.Generator) -> Sequence[Array | slice]:
    """Return which samples make each batch of an epoch."""
    if batches == 1:  # order is nothing to a sum, and the copy would take longer than the step
        return [slice(None)]
    return np.array_split(random.permutation(samples), batches)


def refuse_if_diverged(network: Network, pictures: Array, units: Array, costs: list[float], settings: Settings) -> None:
    """Raise if the cost ends far above its start, or shot up and came back only to that of a blind guess."""
    some = slice(None, None, len(pictures) // 256 + 1)
    loss, z = LOSSES[network.output], network.forward(as_columns(pictures[some]))[0]
    y = one_hot(units[some], len(z), z.dtype)
    last = loss(z, y)[0] / y.shape[1] + network.penalty(settings.l2 / len(pictures))
    blind = loss(np.broadcast_to(z.mean(axis=1, keepdims=True), z.shape), y)[0] / y.shape[1]
    if not last <= 2 * costs[0]:
        raise diverged(settings, f"the cost rose from {costs[0]:.3g} to {last:.3g}")
    if max(costs) > 5 * costs[0] and last > 0.95 * blind:
        raise diverged(settings, f"the cost shot up to {max(costs):.3g}, and the network ended no better than a guess")


def diverged(settings: Settings, how: str) -> DivergedError:
    """Return the error for a run that diverged."""
    return DivergedError(
        f"Training diverged: {how}. Nothing was saved. "
        f"Use a lower --lr than {settings.lr:g}{', or a lower --l2' if settings.l2 else ''}."
    )
