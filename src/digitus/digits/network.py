"""A neural network, and backpropagation through it. `docs/backpropagation.md` derives every line.

Samples are columns: an array's last axis runs over the m samples of a batch. A layer's `forward` returns
its output and a memo of what its `backward` will need. `backward` takes the derivative of the cost with
respect to that output, and returns those with respect to the layer's input and its parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray as Array


class Layer:
    """One step from input to output."""

    @property
    def parameters(self) -> list[Array]:
        """The arrays that training changes."""
        return []

    def forward(self, a: Array) -> tuple[Array, Any]:
        """Return the output, and a memo for the way back."""
        raise NotImplementedError

    def backward(self, memo: Any, delta: Array) -> Array:
        """Turn dJ/d(output) into dJ/d(input)."""
        raise NotImplementedError

    def gradients(self, memo: Any, delta: Array) -> list[Array]:
        """Turn dJ/d(output) into dJ/d(parameter), for each parameter."""
        return []


@dataclass
class Weighted(Layer):
    """A layer that learns."""

    weights: Array  # (outputs, inputs)
    biases: Array  # (outputs,)

    @property
    def parameters(self) -> list[Array]:
        return [self.weights, self.biases]


class Dense(Weighted):
    """z = W a + b: every output is a weighted sum of all the inputs."""

    def forward(self, a: Array) -> tuple[Array, Array]:
        z = self.weights @ a.reshape(-1, a.shape[-1])  # (outputs, m)
        z += self.biases[:, None]
        return z, a

    def backward(self, a: Array, delta: Array) -> Array:
        return (self.weights.T @ delta).reshape(a.shape)

    def gradients(self, a: Array, delta: Array) -> list[Array]:
        return [delta @ a.reshape(-1, a.shape[-1]).T, delta.sum(axis=1)]


def sigmoid(z: Array) -> Array:
    """Return 1 / (1 + exp(-z)), in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * z)


@dataclass
class Sigmoid(Layer):
    """Squashes each number to between 0 and 1."""

    def forward(self, z: Array) -> tuple[Array, Array]:
        a = sigmoid(z)
        return a, a

    def backward(self, a: Array, delta: Array) -> Array:
        return delta * a * (1 - a)


@dataclass
class ReLU(Layer):
    """Keeps what is positive."""

    def forward(self, z: Array) -> tuple[Array, Array]:
        positive = z > 0
        return z * positive, positive

    def backward(self, positive: Array, delta: Array) -> Array:
        return delta * positive


def sigmoid_loss(z: Array, y: Array) -> tuple[float, Array]:
    """Return the binary cross-entropy of h = sigmoid(z), summed over outputs and samples, and h."""
    # -y log(h) - (1 - y) log(1 - h), rearranged so that no logarithm sees 0
    losses = np.maximum(z, 0) - y * z + np.log1p(np.exp(-np.abs(z)))
    return float(losses.sum()), sigmoid(z)


def log_softmax(z: Array) -> Array:
    """Return log(softmax(z)), over the first axis."""
    z = z - z.max(axis=0)  # changes nothing but keeps exp() at or below 1
    return z - np.log(np.exp(z).sum(axis=0))


def softmax_loss(z: Array, y: Array) -> tuple[float, Array]:
    """Return the cross-entropy of h = softmax(z), summed over samples, and h."""
    log_h = log_softmax(z)
    return float(-(y * log_h).sum()), np.exp(log_h)


LOSSES: dict[str, Callable[[Array, Array], tuple[float, Array]]] = {"sigmoid": sigmoid_loss, "softmax": softmax_loss}


@dataclass
class Network:
    """Layers, and the function that turns the last one's output z into the hypothesis h."""

    layers: list[Layer]
    output: str  # a key of LOSSES

    @property
    def weighted(self) -> list[Weighted]:
        return [layer for layer in self.layers if isinstance(layer, Weighted)]

    @property
    def parameters(self) -> list[Array]:
        return [parameter for layer in self.layers for parameter in layer.parameters]

    def forward(self, a: Array) -> tuple[Array, list[Any]]:
        """Return the last layer's output z, (labels, m), and every layer's memo."""
        memos = []
        for layer in self.layers:
            a, memo = layer.forward(a)
            memos.append(memo)
        return a, memos

    def apply(self, a: Array) -> Array:
        """Return the last layer's output alone, which takes less memory."""
        for layer in self.layers:
            a = layer.forward(a)[0]
        return a

    def penalty(self, decay: float) -> float:
        """Return decay/2 times the squared weights, biases excepted. The exercise's decay is λ/m."""
        return decay / 2 * sum(float(np.vdot(layer.weights, layer.weights)) for layer in self.weighted) if decay else 0

    def backpropagate(self, x: Array, y: Array, decay: float = 0) -> tuple[float, list[Array]]:
        """Return the cost J of inputs x and one-hot labels y, and its gradient for each of `parameters`."""
        m = x.shape[-1]
        z, memos = self.forward(x)
        loss, h = LOSSES[self.output](z, y)
        delta = (h - y) / m  # dJ/dz, for either loss
        return loss / m + self.penalty(decay), self.backward(memos, delta, decay)

    def backward(self, memos: list[Any], delta: Array, decay: float = 0) -> list[Array]:
        """Turn dJ/dz of the last layer into the gradient for each of `parameters`."""
        first = self.weighted[0]
        gradients: list[Array] = []
        for layer, memo in zip(reversed(self.layers), reversed(memos), strict=True):
            gradients = layer.gradients(memo, delta) + gradients
            if decay and isinstance(layer, Weighted):
                gradients[0] += decay * layer.weights
            if layer is first:  # nothing before it learns
                break
            delta = layer.backward(memo, delta)
        return gradients


def one_hot(units: Array, outputs: int, dtype: np.dtype) -> Array:
    """Return (outputs, m): in each column, 1 at the sample's unit and 0 elsewhere."""
    return (np.arange(outputs)[:, None] == units).astype(dtype)
