"""The reader's two networks, their losses and their optimiser. Arrays may be NumPy's or CuPy's."""

import numpy as np
from numpy import ndarray as Array

from digitus.digits.convolution import Convolution, MaxPool, Pad, as_columns
from digitus.digits.ctc import BLANK, align
from digitus.digits.network import Layer, Network, ReLU, log_softmax, sigmoid
from digitus.digits.optimizers import Adam
from examples import ROW_SCALE, TILE_SCALE

# A convolution is (filters, height, width, stride), padded to keep its size. A height of 0 spans the last four rows.
FINDER = [(16, 4, 4, 2), (24, 3, 3, 2), (32, 3, 3, 1), (64, 3, 3, 2), *[(64, 3, 3, 1)] * 3, (96, 1, 1, 1)]
LINES = [
    *[(32, 4, 4, 2), (40, 3, 3, 1), (80, 3, 3, 2), (80, 3, 3, 1), (96, 3, 3, 1), MaxPool(0)],
    *[(128, 3, 3, 1), (128, 3, 3, 1), (192, 0, 3, 1), (192, 1, 5, 1), (192, 1, 3, 1)],
]
STRAY = 20  # nats that it costs to emit a digit away from where it is


def build(plan: list, outputs: int, output: str, random: np.random.Generator, share: float = 1) -> Network:
    """Return an untrained network with a share of the planned filters."""
    layers: list[Layer] = []
    channels = 1
    for step in plan:
        if isinstance(step, Layer):
            layers.append(step)
            continue
        filters, height, width, stride = step
        filters, inputs = 8 * round(share * filters / 8), (height or 4) * width * channels
        weights = random.standard_normal((filters, inputs), np.float32) * (2 / inputs) ** 0.5
        layers += [Pad(max(height - 1, 0) // 2, (width - 1) // 2)] * (width > 1)
        layers += [Convolution(weights, np.zeros(filters, np.float32), width, stride), ReLU()]
        channels = filters
    last = Convolution(np.zeros((outputs, channels), np.float32), np.zeros(outputs, np.float32), 1)
    return Network([*layers, last], output)


def box_slope(outputs: Array, targets: Array) -> Array:
    """Return the derivative of the Huber loss."""
    return (4 * (outputs - targets)).clip(-1, 1)


def finder_step(network: Network, pixels: Array, targets: Array, counted: Array) -> tuple[Array, list[Array]]:
    """Return the mean error of the scores on some `examples.TILES`, and the gradients."""
    z, memos = network.forward(as_columns(pixels.astype(np.float32) / TILE_SCALE))  # (rows, 7, columns, m)
    y = targets.astype(np.float32).transpose(2, 1, 3, 0)
    on, delta = y[:, :1], np.empty_like(z)
    delta[:, :2] = (sigmoid(z[:, :2]) - y[:, :2]) * as_columns(counted)
    near = on + 0.4 * (as_columns(counted) == 0).astype(np.float32)
    delta[:, 2:3] = (sigmoid(z[:, 2:3]) - y[:, 2:3]) * near
    delta[:, 3:] = box_slope(z[:, 3:], y[:, 3:]) * near * 0.7
    return np.abs(delta[:, 1]).sum() / (on.sum() + 1), network.backward(memos, delta / len(pixels))


def lines_step(network: Network, pixels: Array, digits: Array, near: Array, boxes: Array) -> tuple[Array, list[Array]]:
    """Return the CTC loss per digit of some `examples.ROWS`, and the gradients."""
    outputs, memos = network.forward(as_columns(pixels.astype(np.float32) / ROW_SCALE))
    z, delta = outputs[0], np.empty_like(outputs)  # (11 + 4, frames, m)
    log_h, strings = log_softmax(z[: BLANK + 1]), digits.T.astype(np.int64)
    # Plain CTC lets a digit be emitted anywhere. Keeping it near the digit's centre gives its box a place to be read.
    allowed = np.stack([(near.T & (1 << digit)) > 0 for digit in range(BLANK)])
    guided = log_h.copy()
    guided[:BLANK] -= STRAY * (~allowed).astype(np.float32)
    log_chance, y = align(guided, strings)
    delta[0, : BLANK + 1] = np.exp(log_h) - y
    delta[0, BLANK + 1 :] = box_slope(z[BLANK + 1 :], boxes.astype(np.float32).transpose(1, 2, 0)) * (near.T > 0) * 0.12
    return -log_chance.sum() / ((strings != BLANK).sum() + 1), network.backward(memos, delta / len(pixels))


class Muon:
    """Momentum whose step for each hidden layer is made orthogonal (Jordan and others, 2024), and Adam for the rest."""

    RATE, ADAM_RATE, DECAY = 0.012, 0.0012, 0.03

    def __init__(self, parameters: list[Array]) -> None:
        self.parameters = parameters
        self.velocities = {place: np.zeros_like(parameters[place]) for place in range(2, len(parameters) - 2, 2)}
        self.others = [place for place in range(len(parameters)) if place not in self.velocities]
        self.adam = Adam([parameters[place] for place in self.others], 10_000)

    def step(self, gradients: list[Array], share: float) -> None:
        """Step at a share of the full rates."""
        self.adam.step([gradients[place] for place in self.others], share * self.ADAM_RATE)
        for place, velocity in self.velocities.items():
            velocity *= 0.93
            velocity += gradients[place]
            x = gradients[place] + 0.93 * velocity
            x /= np.sqrt((x * x).sum()) + 1e-12
            for _ in range(5):  # each round moves the singular values towards 1
                gram = x.dot(x.T)
                x = 3.4445 * x + (2.0315 * gram.dot(gram) - 4.775 * gram).dot(x)
            self.parameters[place] *= 1 - share * self.RATE * self.DECAY
            self.parameters[place] -= share * self.RATE * x
