"""What the loop trains on: decoded pictures, their motion, and labels that are centred and scaled."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.cache import Entry, Note
from digitus.keypoints.preprocess.delay import Delay
from digitus.keypoints.preprocess.labels import mended_labels
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.stabilisation import Stabiliser


@dataclass(frozen=True)
class Samples:
    """The rows of a run: first those to train on, then those held out, each in time order."""

    dataset: Dataset
    preprocessor: Preprocessor  # that made the pictures
    decoded: Entry
    rows: np.ndarray  # (M,) in the dataset
    training: int  # how many come first
    digests: np.ndarray  # (M,)
    store: Tensor  # pictures, mapped from the cache
    slots: Tensor  # (M,) in the store
    present: Tensor  # (M, V)
    motion: Tensor  # (M, V, 3, 3)
    labels: Tensor  # (M, K, 3), less `centre` and over `scale`
    centre: Tensor
    scale: Tensor
    delay: Delay | None  # for which the labels are corrected
    stabiliser: Stabiliser | None = None  # that measured the motion

    def note(self, *about: object) -> Note:
        """Return the cache's note for a measurement on just these samples."""
        frame = self.centre.tolist(), float(self.scale)
        return self.decoded.note(self.dataset.digest(), self.rows.tolist(), self.training, self.delay, frame, *about)

    def take(self, places: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return a batch: pictures, motion, who is present, and labels."""
        return (
            self.store.index_select(0, self.slots[places]),
            self.motion[places],
            self.present[places],
            self.labels[places],
        )

    def trained_on(self, merge_validation: bool) -> int:
        """Return how many rows, from the first, a run learns from."""
        return len(self.rows) if merge_validation else self.training

    def scaled_by(self, centre: Tensor, scale: Tensor) -> Samples:
        """Return the samples with their labels centred and scaled as some model's are."""
        labels = self.labels * (self.scale / scale) + (self.centre - centre) / scale
        return replace(self, labels=labels, centre=centre.clone(), scale=scale.clone())

    def to(self, device: torch.device) -> Samples:
        names = ("store", "slots", "present", "motion", "labels")
        return replace(self, **{name: getattr(self, name).to(device) for name in names})


def select(
    dataset: Dataset,
    preprocessor: Preprocessor,
    decoded: Entry,
    rows: np.ndarray,
    training: int,
    motion: Tensor | None = None,
    delay: Delay | None = None,
) -> Samples:
    """Return these rows as samples, which are still unless their motion is given."""
    slots = np.full(len(dataset), len(decoded.rows))
    slots[decoded.rows] = np.arange(len(decoded.rows))
    slots, labels = slots[rows], torch.from_numpy(mended_labels(dataset, delay)[rows])
    centre, scale = spread_of(labels[:training], dataset)
    present = decoded.present[slots]
    return Samples(
        dataset,
        preprocessor,
        decoded,
        rows,
        training,
        decoded.digests[slots],
        decoded.pictures,
        torch.from_numpy(slots),
        present,
        torch.eye(3).repeat(*present.shape, 1, 1) if motion is None else motion,
        ((labels - centre) / scale).float(),
        centre,
        scale,
        delay,
    )


def spread_of(labels: Tensor, dataset: Dataset) -> tuple[Tensor, Tensor]:
    """Return the labels' centre, and their typical distance from it along an axis."""
    for name, known in zip(dataset.keypoints, labels.isfinite().any(0), strict=True):
        if not known.all():
            raise InputError(f"{dataset.source}: {name!r} has no label among the training samples. Remove its columns.")
    centre = labels.nanmean((0, 1)).float()
    scale = (labels - centre).square().nanmean().sqrt().float()
    if not scale > 1e-6 * centre.abs().max():
        raise InputError(f"{dataset.source}: every label is the same point, so there is nothing to learn.")
    return centre, scale
