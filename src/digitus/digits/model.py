"""A trained network, with what is needed to use it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy import ndarray as Array
from numpy.typing import ArrayLike

from digitus.digits.convolution import as_columns
from digitus.digits.data.samples import as_pictures
from digitus.digits.network import LOSSES, Network
from digitus.digits.pictures.framing import Shape, conform, to_unit
from digitus.digits.threads import each

PIXELS_AT_ONCE = 100_000  # bounds the memory that the layers take, and keeps their work in the cache


@dataclass
class Model:
    """Reads pictures of any size and scale. `digitus.digits.load` and `train` give one."""

    network: Network
    labels: list[str]  # one for each output unit, sorted
    shape: Shape  # of the pictures that the network takes
    framed: bool  # whether those were marks framed as MNIST's are, so that handwriting can be found and cut to match
    notes: dict[str, Any] = field(default_factory=dict)  # how it was trained

    def outputs(self, pictures: Array) -> Array:
        """Return the last layer's z, (labels, n), for pictures that are bright on dark, from 0 to 1."""
        return outputs(self.network, conform(pictures, self.shape, self.framed))

    def predict_proba(self, pictures: ArrayLike) -> Array:
        """Return (n, labels) for upright pictures (n, height, width), or rows of square ones. Each row sums to 1."""
        x = np.asarray(pictures)
        if x.ndim == 1 or (x.ndim == 2 and len(x) == x.shape[1] != self.shape[0] * self.shape[1]):  # just one
            x = x[None]
        return probabilities(self.network, self.outputs(to_unit(as_pictures(x, "The input"))))

    def predict(self, pictures: ArrayLike) -> Array:
        """Return each picture's label: an integer if all the model's labels are, and otherwise text."""
        numeric = all(label.isdecimal() and str(int(label)) == label for label in self.labels)
        return np.array(self.labels).astype(int if numeric else str)[self.predict_proba(pictures).argmax(axis=1)]


def outputs(network: Network, pictures: Array) -> Array:
    """Return the last layer's z in float64, (labels, n), for any number of pictures of the network's own size."""
    dtype, size = network.weighted[0].weights.dtype, PIXELS_AT_ONCE // pictures[0].size + 1
    careful = np.geterr()  # which a new thread does not inherit

    def forward(start: int) -> Array:
        with np.errstate(**careful):
            return network.forward(as_columns(pictures[start : start + size].astype(dtype, copy=False)))[0]

    return np.hstack(list(each(forward, range(0, len(pictures), size))), dtype=np.float64)


def probabilities(network: Network, z: Array) -> Array:
    """Return (n, labels). Sigmoid outputs are independent, so they are scaled to sum to 1."""
    scores = -np.logaddexp(0, -z) if network.output == "sigmoid" else z  # log(sigmoid(z))
    return LOSSES["softmax"](scores, np.zeros(1))[1].T


def in_order(labels: Array) -> list[str]:
    """Return the different labels: numbers by value, then words."""
    return sorted(np.unique(labels).tolist(), key=lambda name: (int(name) if name.isdecimal() else np.inf, name))


def units_of(labels: Array, names: list[str]) -> Array:
    """Return each label's place in `names`, or -1."""
    places = {name: place for place, name in enumerate(names)}
    different, which = np.unique(labels, return_inverse=True)
    return np.array([places.get(name, -1) for name in different.tolist()])[which]
