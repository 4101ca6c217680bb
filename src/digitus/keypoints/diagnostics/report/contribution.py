"""What each camera contributes, measured for any model by predicting without it."""

import itertools
import time
from collections.abc import Sequence

import numpy as np
import torch

from digitus.keypoints.diagnostics.report.checked import Checked
from digitus.keypoints.geometry.metrics import distances_mm

SECONDS = 0.6
FEWEST = 4  # samples, however slow the model
MOST = 64
PICTURES = 64  # in one batch


def fair_draw(checked: Checked) -> list[int]:
    """Return samples that are chosen without regard to their error, so that any leading part is fair too."""
    return [int(number) for number in np.random.default_rng(0).permutation(np.sort(checked.ranked))[:MOST]]


def in_turn(*lists: Sequence[int]) -> list[int]:
    """Merge lists of samples, taking from each in turn, and each sample once."""
    turns = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return [number for number in dict.fromkeys(turns) if number is not None]


@torch.inference_mode()
def leave_out(checked: Checked, numbers: Sequence[int]) -> dict[int, np.ma.MaskedArray]:
    """Return samples' mean distances (V,) in mm without each view, for as many as there is time for.

    A distance is masked where the view was dropped anyway, or was the only one.
    """
    views, deadline = checked.used.shape[1], time.monotonic() + SECONDS
    waiting = list(numbers) if views > 1 else []
    without: dict[int, np.ma.MaskedArray] = {}
    size, others, took = min(max(1, PICTURES // views**2), FEWEST), ~torch.eye(views, dtype=torch.bool), 0.0
    for start in range(0, len(waiting), size):
        began, some = time.monotonic(), waiting[start : start + size]
        if start >= FEWEST and began + took > deadline:
            break
        pictures, _, present = checked.take(some)
        answer = checked.run.pipeline.predict(
            pictures.repeat_interleave(views, 0), (present[:, None] & others).flatten(0, 1)
        )
        points = answer.points.unflatten(0, (-1, views)).numpy()
        means = distances_mm(points, checked.labels[some, None], checked.run.label_unit).mean(-1)
        without.update(zip(some, np.ma.masked_where(~present.numpy(), means), strict=True))
        took = time.monotonic() - began
    return without
