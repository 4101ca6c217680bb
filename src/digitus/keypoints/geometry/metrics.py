"""Errors, in millimetres."""

from dataclasses import dataclass

import numpy as np

MILLIMETRES = {"m": 1000.0, "cm": 10.0, "mm": 1.0}  # in each unit that labels may have


@dataclass(frozen=True)
class Score:
    rmse_mm: float  # over all coordinates
    mean_mm: float  # these three are of distances
    median_mm: float
    p95_mm: float
    samples: int


def score(points: np.ndarray, labels: np.ndarray, unit: str) -> Score:
    """Compare points (N, K, 3) with labels, wherever there are both."""
    error = (points - labels) * MILLIMETRES[unit]
    known = np.isfinite(error).all(-1)
    distance = np.linalg.norm(error[known], axis=-1)
    figures = np.sqrt(np.mean(error[known] ** 2)), distance.mean(), *np.percentile(distance, [50, 95])
    rmse, mean, median, p95 = map(float, figures)
    return Score(rmse, mean, median, p95, int(known.any(1).sum()))


def distances_mm(points: np.ndarray, labels: np.ndarray, unit: str) -> np.ma.MaskedArray:
    """Return how far points (..., 3) are from their labels, masked where either is missing."""
    return np.ma.masked_invalid(np.linalg.norm(points - labels, axis=-1) * MILLIMETRES[unit])


def best_check(history: list[dict[str, float]]) -> dict[str, float]:
    """Return the row of a run's history with the least held-out error."""
    return min(history, key=lambda row: row["held_out_rmse_mm"])
