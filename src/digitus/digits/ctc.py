"""Connectionist temporal classification (CTC): the chance of a string, wherever along the line its digits lie.

`docs/ctc.md` derives every line. Arrays are (classes, frames, m): for each of m lines, a softmax at each frame
from left to right, over the ten digits and `BLANK`.
"""

import numpy as np
from numpy import ndarray as Array

BLANK = 10
NEVER = -1e30  # stands for log(0), and unlike -inf can be subtracted from itself


def sweep(emitted: Array, states: Array, first: Array) -> Array:
    """Return the log chance of all paths that begin in a `first` state and arrive at each (frame, state, line)."""
    skip = np.where(states[2:] != states[:-2], 0, NEVER).astype(emitted.dtype)  # over a blank, to another digit
    arriving = np.empty_like(emitted, order="C")
    arriving[0] = np.where(first, 0, NEVER)
    for t in range(1, len(emitted)):
        before, now = arriving[t - 1] + emitted[t - 1], arriving[t]
        now[0] = before[0]
        now[1:] = np.logaddexp(before[1:], before[:-1])
        now[2:] = np.logaddexp(now[2:], before[:-2] + skip)
    return arriving


def align(log_h: Array, strings: Array) -> tuple[Array, Array]:
    """Return each string's log chance (m,), and the share y of that chance that passes through each output.

    `strings` is (longest, m), with `BLANK` after the end of the shorter ones. The gradient of minus the log
    chance with respect to the softmax's input is h - y.
    """
    classes, _, m = log_h.shape
    states = np.full_like(strings, BLANK, order="C", shape=(2 * len(strings) + 1, m))  # - 4 - 0 - 0 -
    states[1::2] = strings
    place = np.arange(len(states), like=states)[:, None] + np.zeros_like(states)
    end = 2 * (strings != BLANK).sum(axis=0)
    first, last = place <= np.minimum(end, 1), (place == end) | (place == end - 1)
    emitted = log_h.transpose(2, 0, 1)[np.arange(m, like=states), states].transpose(2, 0, 1)  # (frames, states, m)
    alpha = sweep(emitted, states, first) + emitted
    beta = sweep(emitted[::-1, ::-1], states[::-1], last[::-1])[::-1, ::-1]
    through = alpha + beta
    top = through.max(axis=1, keepdims=True)
    share = np.exp(through - top)
    total = share.sum(axis=1, keepdims=True)  # every path passes each frame once, so any frame gives the chance
    share /= total
    y = np.stack([(share * (states == unit)).sum(axis=1) for unit in range(classes)])
    return (top + np.log(total))[0, 0], y


def best_path(log_h: Array) -> Array:
    """Return the frames at which the likeliest path through (classes, frames) is surest of each of its digits."""
    path, sureness = log_h.argmax(axis=0), log_h.max(axis=0)
    runs = np.split(np.arange(len(path)), np.flatnonzero(np.diff(path)) + 1)
    return np.array([run[sureness[run].argmax()] for run in runs if path[run[0]] != BLANK], int)
