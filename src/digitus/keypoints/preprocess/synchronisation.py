"""Measuring how late the labels are, from when the pictures change."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.delay import FEWEST_PAIRS, Delay, find_delay
from digitus.keypoints.preprocess.footage import standardise
from digitus.keypoints.preprocess.labels import frame_times, mended_labels
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out

PAIRS = 768  # of successive frames
CELLS = 24  # along a picture's side


def choose_delay(dataset: Dataset, samples: Samples, sizes: Tensor, asked: float | None) -> Delay | None:
    """Return the delay that was asked for, or else the one that the training samples show."""
    moments, period = frame_times(dataset)
    frames = asked
    if frames is None:
        starts, changes = picture_changes(samples, sizes, moments)
        frames = find_delay(changes.flatten(1).numpy(), starts, moments, mended_labels(dataset, None))
    return Delay(frames, period and frames * period) if frames else None


def picture_changes(samples: Samples, sizes: Tensor, moments: np.ndarray) -> tuple[np.ndarray, Tensor]:
    """Return the moments (P,) of some frames, and how far the next frames differ: (P, V, 2, cells), colour first."""
    moments = moments[samples.rows[: samples.training]]
    places = np.flatnonzero(np.abs(np.diff(moments) - 1) < 0.5)
    if len(places) < FEWEST_PAIRS:
        return moments[:0], torch.zeros(0, len(sizes), 2, CELLS**2)
    places = spread_out(places, PAIRS)
    both, changes = torch.from_numpy(np.concatenate([places, places + 1])), []
    for view, (width, height) in enumerate(sizes.long().tolist()):
        rows, columns = (slice(0, side, max(1, side // (2 * CELLS))) for side in (height, width))
        pictures = samples.store[:, view, rows, columns].view(torch.int32)[samples.slots[both]].view(torch.uint8)
        before, after = standardise(pictures.permute(0, 3, 1, 2).float()).chunk(2)
        change = F.adaptive_avg_pool2d((after - before).abs_(), CELLS).flatten(2)
        change *= samples.present[both, view].view(2, -1, 1, 1).all(0)
        changes.append(torch.stack([change[:, :3].mean(1), change[:, 3]], 1))
    return moments[places], torch.stack(changes, 1)
