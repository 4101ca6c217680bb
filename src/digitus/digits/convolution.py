"""Layers that know that their input is a picture.

Arrays are (height, channels, width, m). With the samples last, every copy moves long runs of memory, and
with the height first, the patches under one row of outputs are one matrix that needs no copy at all.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array
from numpy.lib.stride_tricks import as_strided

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
class Convolution(Weighted):
    """One small dense layer, applied to each `size` × `size` patch, `stride` pixels apart.

    A row of `weights` is a filter, flattened from (size, size, input channels).
    """

    size: int
    stride: int = 1

    def forward(self, a: Array) -> tuple[Array, tuple[Array, tuple[int, ...]]]:
        height, channels, width, m = a.shape
        rows, columns = ((side - self.size) // self.stride + 1 for side in (height, width))
        strips = np.empty((height, self.size, channels, columns, m), a.dtype)
        for j in range(self.size):
            strips[:, j] = a[:, :, j : j + self.stride * columns : self.stride]
        shape = (rows, self.size * self.size * channels, columns * m)
        patches = as_strided(strips, shape, (self.stride * strips.strides[0], shape[2] * a.itemsize, a.itemsize))
        z = self.weights @ patches  # (rows, filters, columns × m)
        z += self.biases[:, None]
        return z.reshape(rows, -1, columns, m), (patches, a.shape)

    def backward(self, memo: tuple[Array, tuple[int, ...]], delta: Array) -> Array:
        height, channels, _, m = shape = memo[1]
        rows, filters, columns, _ = delta.shape
        strips = np.zeros((height, self.size, channels, columns, m), delta.dtype)
        for i in range(rows):  # a pixel lies in several patches, and collects from them all
            under = strips[i * self.stride : i * self.stride + self.size]
            under += (self.weights.T @ delta[i].reshape(filters, -1)).reshape(under.shape)
        before = np.zeros(shape, delta.dtype)
        for j in range(self.size):
            before[:, :, j : j + self.stride * columns : self.stride] += strips[:, j]
        return before

    def gradients(self, memo: tuple[Array, tuple[int, ...]], delta: Array) -> list[Array]:
        delta = delta.reshape(*delta.shape[:2], -1)
        return [(delta @ memo[0].mT).sum(axis=0), np.einsum("rfc->f", delta)]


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
        before = np.zeros(shape, delta.dtype) if shape[self.axis] % 2 else np.empty(shape, delta.dtype)
        even, odd = self.pairs(before)
        np.multiply(delta, even_won, out=even)
        np.subtract(delta, even, out=odd)
        return before
