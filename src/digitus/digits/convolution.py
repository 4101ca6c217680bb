"""Layers that know that their input is a picture.

Arrays are (height, channels, width, m). With the samples last, every copy moves long runs of memory, and
with the height first, the patches under one row of outputs are one matrix that needs no copy at all.
New arrays are made with `empty_like` and `zeros_like`, so that the layers also run on CuPy's arrays.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from digitus.digits.network import Layer, Weighted


def as_columns(pictures: Array) -> Array:
    """Return a view of (m, height, width) pictures as a network takes them."""
    return pictures.transpose(1, 2, 0)[:, None]


@dataclass
class Standardise(Layer):
    """Gives the training pixels mean 0 and variance 1, so that one learning rate suits any data."""

    mean: float
    spread: float

    def forward(self, a: Array) -> tuple[Array, None]:
        z = np.subtract(a, self.mean, order="C")
        z /= self.spread
        return z, None

    def backward(self, memo: None, delta: Array) -> Array:
        return delta / self.spread


@dataclass
class Pad(Layer):
    """Adds a margin of zeros, so that the next convolution also has outputs at the edges."""

    rows: int  # above, and again below
    columns: int

    def inner(self, padded: Array) -> Array:
        return padded[self.rows : len(padded) - self.rows, :, self.columns : padded.shape[2] - self.columns]

    def forward(self, a: Array) -> tuple[Array, None]:
        height, channels, width, m = a.shape
        padded = np.zeros_like(a, order="C", shape=(height + 2 * self.rows, channels, width + 2 * self.columns, m))
        self.inner(padded)[...] = a
        return padded, None

    def backward(self, memo: None, delta: Array) -> Array:
        return self.inner(delta)


@dataclass
class Convolution(Weighted):
    """One small dense layer, applied to each patch that is `size` pixels wide, `stride` pixels apart.

    A row of `weights` is a filter, flattened from (patch height, size, input channels).
    """

    size: int
    stride: int = 1

    def patches(self, strips: Array) -> list[Array]:
        """Return, for each row of outputs, a view of the patches under it: (inputs, columns × m)."""
        height, size, channels, _, _ = strips.shape
        inputs = self.weights.shape[1]
        tall, matrix = inputs // (size * channels), strips.reshape(height * size * channels, -1)
        return [matrix[top * size * channels :][:inputs] for top in range(0, height - tall + 1, self.stride)]

    def forward(self, a: Array) -> tuple[Array, tuple[Array, tuple[int, ...]]]:
        height, channels, width, m = a.shape
        columns, dtype = (width - self.size) // self.stride + 1, np.result_type(a.dtype, self.weights.dtype)
        strips = np.empty_like(a, dtype, "C", shape=(height, self.size, channels, columns, m))
        for j in range(self.size):
            strips[:, j] = a[:, :, j : j + self.stride * columns : self.stride]
        patches = self.patches(strips)
        z = np.empty_like(strips, shape=(len(patches), len(self.weights), columns * m))
        for i, under in enumerate(patches):
            np.dot(self.weights, under, out=z[i])
        z += self.biases[:, None]
        return z.reshape(len(z), -1, columns, m), (strips, a.shape)

    def backward(self, memo: tuple[Array, tuple[int, ...]], delta: Array) -> Array:
        rows, filters, columns, _ = delta.shape
        strips, delta = np.zeros_like(memo[0]), delta.reshape(rows, filters, -1)
        for i, under in enumerate(self.patches(strips)):  # a pixel lies in several patches, and collects from them all
            under += self.weights.T.dot(delta[i])
        before = np.zeros_like(strips, shape=memo[1])
        for j in range(self.size):
            before[:, :, j : j + self.stride * columns : self.stride] += strips[:, j]
        return before

    def gradients(self, memo: tuple[Array, tuple[int, ...]], delta: Array) -> list[Array]:
        delta = delta.reshape(*delta.shape[:2], -1)
        by_row = np.stack([delta[i].dot(under.T) for i, under in enumerate(self.patches(memo[0]))])
        return [by_row.sum(axis=0), delta.sum(axis=2).sum(axis=0)]


@dataclass
class MaxPool(Layer):
    """Keeps the larger of each two neighbours along `axis`. An odd one out is dropped."""

    axis: int  # 0 for the height, 2 for the width

    def pairs(self, a: Array) -> tuple[Array, Array]:
        before, end = (slice(None),) * self.axis, a.shape[self.axis] // 2 * 2
        return a[*before, 0:end:2], a[*before, 1:end:2]

    def forward(self, a: Array) -> tuple[Array, tuple[Array, tuple[int, ...]]]:
        even, odd = self.pairs(a)
        return np.maximum(even, odd), (even >= odd, a.shape)

    def backward(self, memo: tuple[Array, tuple[int, ...]], delta: Array) -> Array:
        even_won, shape = memo
        before = (np.zeros_like if shape[self.axis] % 2 else np.empty_like)(delta, order="C", shape=shape)
        even, odd = self.pairs(before)
        np.multiply(delta, even_won, out=even)
        np.subtract(delta, even, out=odd)
        return before
