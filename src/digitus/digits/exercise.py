"""The exercise's layout, and a check of a student's own backpropagation.

There, `Theta` has a row for each unit and the bias in column 0; `X` has a row for each sample; and `y`
counts the output units from 1, so that the digit 0 is 10.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from digitus.digits.network import Dense, Layer, Network, Sigmoid, one_hot
from digitus.errors import InputError

TOLERANCE = 1e-5  # relative; float32 passes


def network_of(thetas: Sequence[ArrayLike], source: str = "thetas") -> Network:
    """Return the float64 sigmoid network with these weights."""
    layers: list[Layer] = []
    units = 0
    for number, given in enumerate(thetas, 1):
        theta = np.asarray(given)
        if theta.ndim != 2 or theta.dtype.kind not in "iuf" or theta.shape[1] < 2 or not theta.size:
            raise InputError(
                f"{source}: Theta{number} has shape {theta.shape}. It must be numbers, (units, 1 + inputs)."
            )
        if not np.isfinite(theta).all():
            raise InputError(f"{source}: Theta{number} holds NaN or infinity. Train it again at a lower rate.")
        if units and theta.shape[1] != 1 + units:
            raise InputError(
                f"{source}: Theta{number} has shape {theta.shape}, but Theta{number - 1} has {units} rows, so it needs "
                f"{1 + units} columns. Give each a row for each unit, with the bias in the first column."
            )
        layers += [Dense(theta[:, 1:].astype(np.float64), theta[:, 0].astype(np.float64)), Sigmoid()]
        units = len(theta)
    if not layers:
        raise InputError(f"{source} holds no weights. Give Theta1, Theta2 and so on.")
    return Network(layers[:-1], "sigmoid")  # the loss applies the last sigmoid


def as_thetas(parameters: list[Array]) -> list[Array]:
    """Return a dense network's parameters, or their gradients, as float64 matrices with the bias first."""
    pairs = zip(parameters[::2], parameters[1::2], strict=True)
    return [np.column_stack([biases, weights]).astype(np.float64) for weights, biases in pairs]


def cost_and_gradients(
    thetas: Sequence[ArrayLike], X: ArrayLike, y: ArrayLike, l2: float = 0
) -> tuple[float, list[Array]]:
    """Return the exercise's cost J, and its gradient for each of `thetas`, in float64, for any layer sizes.

    `X` is (m, inputs), without a column of ones. `y` is (m,) or (m, 1), from 1 to the number of outputs;
    with ten outputs, 0 is taken for 10. `l2` is λ.
    """
    network = network_of(thetas)
    x, labels = np.asarray(X, np.float64), np.ravel(y)
    inputs, outputs = network.weighted[0].weights.shape[1], len(network.weighted[-1].weights)
    if x.shape != (len(labels), inputs) or not len(x):
        raise InputError(
            f"X has shape {x.shape}, but y and Theta1 call for {(len(labels), inputs)}. "
            "Give a row for each sample, without a column of ones."
        )
    if outputs == 10:
        labels = np.where(labels == 0, 10, labels)
    if not np.isin(labels, np.arange(1, outputs + 1)).all():
        raise InputError(f"y must count the output units from 1 to {outputs}. If yours counts from 0, add 1.")
    cost, gradients = network.backpropagate(x.T, one_hot(labels - 1, outputs, x.dtype), l2 / len(x))
    return cost, as_thetas(gradients)


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """True if all is right. Print it to see what is not."""

    faults: dict[str, str]  # 'cost', 'Theta1', ...: what is wrong with it

    @property
    def ok(self) -> bool:
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{name} is wrong: {fault}." for name, fault in self.faults.items()]
        return "\n".join(lines) or "The cost and every gradient are right, with and without regularisation."


def check_gradients(function: Callable[..., Any], sizes: Sequence[int] = (4, 5, 10), l2: float = 3) -> GradientCheck:
    """Compare `function(thetas, X, y, l2) -> (cost, gradients)` with ours, on a small network with these layers.

    The gradients may also be unrolled into one vector, in either order. With `l2=0`, regularisation is not tried.
    """
    random = np.random.default_rng(0)
    thetas = [random.normal(0, 0.7, (units, 1 + inputs)) for inputs, units in pairwise(sizes)]
    m = 2 * sizes[-1] + 3
    X, y = random.random((m, sizes[0])), 1 + np.arange(m) % sizes[-1]
    faults: dict[str, str] = {}
    for strength in dict.fromkeys([0, l2]):
        cost, gradients = cost_and_gradients(thetas, X, y, strength)
        answer = function([theta.copy() for theta in thetas], X.copy(), y.copy(), strength)
        their_cost, theirs = unpack(answer, gradients)
        when = "only with regularisation: " if strength else ""
        if not agree(their_cost, np.array(cost)):
            faults.setdefault("cost", f"{when}it is {their_cost:.8g}, and should be {cost:.8g}")
        for number, (their, our) in enumerate(zip(theirs, gradients, strict=True), 1):
            if fault := diagnose(their, our, m):
                faults.setdefault(f"Theta{number}", when + fault)
    return GradientCheck(faults)


def unpack(answer: Any, ours: list[Array]) -> tuple[Array, list[Array]]:
    """Return a student's cost, and a gradient for each layer."""
    try:
        cost, *rest = answer
        theirs = rest[0] if len(rest) == 1 else rest
        if isinstance(theirs, np.ndarray) and theirs.size == sum(our.size for our in ours):
            parts = np.split(theirs.ravel(), np.cumsum([our.size for our in ours])[:-1])
            theirs = [
                min(part.reshape(our.shape), part.reshape(our.shape, order="F"), key=lambda x: np.abs(x - our).sum())
                for part, our in zip(parts, ours, strict=True)
            ]
        if len(theirs) == len(ours):
            return np.asarray(cost, np.float64).reshape(()), [np.asarray(their, np.float64) for their in theirs]
    except TypeError, ValueError:
        pass
    raise InputError(f"The function must return (cost, gradients): a number, and a list of {len(ours)} matrices.")


def agree(theirs: Array, ours: Array) -> bool:
    return bool(np.linalg.norm(theirs - ours) <= TOLERANCE * np.linalg.norm(ours))


def diagnose(theirs: Array, ours: Array, m: int) -> str:
    """Return what is wrong with one layer's gradient, or nothing."""
    if theirs.shape != ours.shape:
        return f"its gradient has shape {theirs.shape}, and should have {ours.shape}"
    if agree(theirs, ours):
        return ""
    if agree(theirs[:, 1:], ours[:, 1:]):
        return "its gradient is off in the bias column alone, which is never regularised and whose input is 1"
    if agree(theirs / m, ours):
        return "its gradient is a sum over the samples, and should be divided by m"
    if agree(-theirs, ours):
        return "its gradient has the wrong sign; the output's error is h - y"
    return f"its gradient is off by {np.linalg.norm(theirs - ours) / np.linalg.norm(ours):.2g} of its size"
