"""Which samples a step learns from."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

RESTING = 0.3  # the weight of a sample at rest, against the mean motion
RIVALS = 5  # random samples, of which the most difficult is mined


def batch_order(count: int, size: int, seed: int, step: int) -> Tensor:
    """Return a step's share of an endless run of shuffles of `range(count)`."""
    first, start = divmod(step * size, count)
    epochs = range(first, first + math.ceil((start + size) / count))
    return torch.cat([shuffle(count, seed, epoch) for epoch in epochs])[start : start + size]


@functools.lru_cache(maxsize=2)
def shuffle(count: int, seed: int, epoch: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(count))


def by_motion(labels: Tensor) -> Tensor:
    """Return places in labels (N, K, 3), in which each is as frequent as the robot has moved since the one before.

    A robot rests for much of a recording, and a frame at rest teaches little that its neighbours do not.
    """
    moves = labels.diff(dim=0, prepend=labels[:1]).norm(dim=-1).nanmean(1).nan_to_num()
    moves = moves.clamp(max=moves.quantile(0.9))  # the jumps between recordings
    total = (moves + RESTING * moves.mean() + 1e-9).cumsum(0)
    count = math.ceil(len(labels) * (1 + 1 / RESTING))  # enough for each to come up
    return torch.searchsorted(total, (torch.arange(count, device=total.device) + 0.5) / count * total[-1])


def with_hard_examples(batch: Tensor, difficulty: Tensor, seed: int, step: int) -> Tensor:
    """Give half of a batch to samples of high `difficulty` (count,), once all have been seen.

    Most samples are easy by then, and a few hard ones make most of the squared error.
    """
    batch, mined = batch.to(difficulty.device), len(batch) // 2
    if step * len(batch) < len(difficulty):
        return batch
    drawn = np.random.default_rng([seed, step, RIVALS]).integers(len(difficulty), size=(mined, RIVALS))
    rivals = torch.from_numpy(drawn).to(difficulty.device)
    return torch.cat([batch[mined:], rivals.gather(1, difficulty[rivals].argmax(1, keepdim=True))[:, 0]])
