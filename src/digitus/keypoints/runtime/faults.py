"""What can be wrong with a camera, and how it is told."""

from collections.abc import Iterator, Sequence
from enum import IntFlag

import numpy as np


class Fault(IntFlag):
    STRANGE = 1
    OUTVOTED = 2
    DISPUTED = 4
    BGR = 8
    DEPTH = 16


class CameraWarning(UserWarning):
    """A camera's frames were not what the model was trained on."""


EXPLANATIONS = {
    Fault.STRANGE: "does not look as it did in training, so it is left out. Is it covered, swapped or moved?",
    Fault.OUTVOTED: "disagrees with the other cameras, so it is left out. Is it frozen, late or moved?",
    Fault.DISPUTED: "disagrees with another camera, and nothing tells which is right, so sigma is widened.",
    Fault.BGR: "gives BGR, so its red and blue are exchanged. Give RGB.",
    Fault.DEPTH: "gives no depth like that of training, so its depth is left out. Is it in another unit, or dropped?",
}
BLIND = "No camera can be believed, so the points are the training mean, and sigma is the labels' spread."


def explain(faults: np.ndarray, used: np.ndarray, cameras: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield a message for each thing that is wrong in samples' `faults` and `used` (N, V), and in how many samples."""
    if not faults.any():
        return
    for place, camera in enumerate(cameras):
        for fault, explanation in EXPLANATIONS.items():
            if count := np.count_nonzero(faults[:, place] & fault):
                yield f"Camera {camera!r} {explanation}", int(count)
    if count := np.count_nonzero(faults.any(1) & ~used.any(1)):
        yield BLIND, int(count)
