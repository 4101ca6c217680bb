"""What every reader gives, checked once."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy import ndarray as Array

from digitus.digits.pictures.framing import to_unit
from digitus.errors import InputError

Part = Literal["train", "test"]

MOST_PIXELS = 1 << 30  # in a whole set; EMNIST, the largest of its kind, has half as many
MOST_LABELS = 10_000


@dataclass(frozen=True)
class Samples:
    """Upright pictures, bright on dark, from about 0 to about 1."""

    pictures: Array  # (n, height, width)
    labels: Array | None  # (n,) text
    source: str  # for messages
    files: list[Path] = field(default_factory=list)  # all that were read

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, chosen: Array | slice) -> Samples:
        return replace(
            self, pictures=self.pictures[chosen], labels=None if self.labels is None else self.labels[chosen]
        )

    @property
    def known_labels(self) -> Array:
        """The labels, for a job that cannot do without."""
        if self.labels is None:
            raise InputError(f"{self.source} has no labels. Give labelled data, or use `digitus digits predict`.")
        return self.labels


def checked(pictures: Array, labels: Array | None, *files: Path) -> Samples:
    """Return samples from arrays as a file held them."""
    source = str(files[0])
    pictures = as_pictures(pictures, source)
    if labels is not None:
        labels = as_labels(labels, source)
        if len(labels) != len(pictures):
            raise InputError(
                f"{' and '.join(map(str, files))}: {len(pictures):,} pictures but {len(labels):,} labels. "
                "Give one label for each picture."
            )
    return Samples(to_unit(pictures), labels, source, list(files))


def as_pictures(values: Array, source: str) -> Array:
    """Return (n, height, width) from that, from rows of square pictures, or from pictures with colour channels."""
    if values.dtype.kind not in "biuf" or not values.size:
        raise InputError(f"{source} holds no pixels, or pixels that are not numbers. Export the pictures again.")
    refuse_huge(values.size, source)
    if values.ndim == 4 and values.shape[3] in (1, 3, 4):
        values = values[..., :3].mean(axis=3, dtype=np.float32)
    elif values.ndim == 4 and values.shape[1] in (1, 3):
        values = values.mean(axis=1, dtype=np.float32)
    elif values.ndim == 2 and (side := square_side(values.shape[1])):
        values = values.reshape(-1, side, side)
    if values.ndim != 3:
        raise InputError(
            f"{source} holds an array of shape {values.shape}, which is neither (samples, height, width) nor one "
            "square picture a row. Check that no column is missing or extra, and that samples are rows."
        )
    if values.dtype.kind == "f" and not (finite := np.isfinite(values).all(axis=(1, 2))).all():
        raise InputError(f"{source}, sample {finite.argmin() + 1}: a pixel is NaN or infinite. Correct or remove it.")
    return values


def as_labels(values: Array, source: str) -> Array:
    """Return labels as text, from numbers, text or one-hot rows."""
    if values.ndim == 2 and min(values.shape) > 1 and values.dtype.kind in "biuf" and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    values = values.ravel()
    if values.dtype.kind == "f":
        if not (whole := np.isfinite(values) & (values == np.round(values))).all():
            raise InputError(f"{source}, sample {whole.argmin() + 1}: the label is not a whole number. Correct it.")
        values = values.astype(np.int64)
    if values.dtype.kind not in "biuSU":
        raise InputError(f"{source} has labels that are neither numbers nor text. Save them as numbers.")
    names, which = np.unique(values, return_inverse=True)
    if len(names) > MOST_LABELS:
        raise InputError(
            f"{source} has {len(names):,} different labels, over the limit of {MOST_LABELS:,}. Are they ids?"
        )
    return np.array(names.astype(str).tolist())[which]


def square_side(pixels: int) -> int:
    """Return the side of a square of this many pixels, or 0 if there is none."""
    return side if (side := math.isqrt(pixels)) ** 2 == pixels else 0


def refuse_huge(pixels: int, source: object) -> None:
    if pixels > MOST_PIXELS:
        raise InputError(f"{source} has {pixels:,} pixels, over the limit of {MOST_PIXELS:,}. Use a part of it.")
