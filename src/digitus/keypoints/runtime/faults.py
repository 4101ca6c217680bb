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
    MOVED = 32
    FROZEN = 64
    LATE = 128


class CameraWarning(UserWarning):
    """A camera's frames were not what the model was trained on."""


CARRY_OVER = "record for a while and run: digitus train NEW --init RUN"
EXPLANATIONS = {
    Fault.STRANGE: (
        f"does not look as it did in training, so it is left out. Is it covered or swapped? If moved, {CARRY_OVER}"
    ),
    Fault.OUTVOTED: "disagrees with the other cameras, so it is left out. Is it frozen, late or moved?",
    Fault.DISPUTED: "disagrees with another camera, and nothing tells which is right, so sigma is widened.",
    Fault.BGR: "gives BGR, so its red and blue are exchanged. Give RGB.",
    Fault.DEPTH: "gives no depth like that of training, so its depth is left out. Is it in another unit, or dropped?",
    Fault.MOVED: f"has moved since training. Put it back, or {CARRY_OVER}",
    Fault.FROZEN: "gives the same frame again and again, so it is left out. Restart it.",
    Fault.LATE: "shows what the other cameras showed some frames before, so it is left out. Shorten its queue.",
}
BLIND = "No camera can be believed, so nothing is measured: without earlier frames, the points are the training mean."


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
