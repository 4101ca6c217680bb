"""What loggers write in place of a label that they lack."""

import numpy as np

NEAR = 0.25  # of a keypoint's usual distance from its centre: a step no longer than this is part of its path


def placeholders(points: np.ndarray) -> np.ndarray:
    """Mark the labels (N, K) that stand for none, such as 0,0,0 or -1,-1,-1, among points (N, K, 3) in time order.

    Such a point is real if its keypoint is always there, as a wrist at the origin is, or if the path leads to it.
    """
    alike = np.ptp(points, axis=-1) == 0
    moving = (np.isfinite(points[..., 0]) & ~alike).any(0)
    found = np.zeros_like(alike)
    for keypoint in np.flatnonzero(alike.any(0) & moving):
        known = np.flatnonzero(np.isfinite(points[:, keypoint, 0]))
        path, suspect = points[known, keypoint], alike[known, keypoint]
        spread = np.median(np.linalg.norm(path[~suspect] - np.median(path[~suspect], 0), axis=-1))
        steps = np.linalg.norm(np.diff(path, axis=0), axis=-1)
        values, counts = np.unique(path[suspect, 0], return_counts=True)
        for value in values[(counts > 1) | (values == 0)]:
            there = suspect & (path[:, 0] == value)
            # Below the median, since a recording that starts at the origin follows one that ended elsewhere.
            if np.quantile(steps[np.diff(there)], 0.4, method="lower") > NEAR * spread:
                found[known[there], keypoint] = True
    if moving.any():
        found |= alike & found[:, moving].all(1, keepdims=True)
    return found
