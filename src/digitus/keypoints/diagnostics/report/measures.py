"""The figures in the report's tables. Lengths are in millimetres."""

import math
import time
from typing import Any

import numpy as np

from digitus.keypoints.diagnostics.report.results import Results
from digitus.keypoints.geometry.metrics import distances_mm

LEAVING_OUT_SECONDS = 0.5
FEWEST, MOST = 4, 64  # samples for which each view is left out: the first however slow the model

type Figures = dict[str, Any]


def figure(value: float | None, digits: int = 3) -> str:
    """Write a number with about this many digits, and no exponent."""
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,.{min(max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0), digits)}f}"


def median(values: np.ndarray) -> float | None:
    known = np.ma.masked_invalid(values).compressed()
    return float(np.median(known)) if len(known) else None


def by_keypoint(results: Results) -> list[Figures]:
    """Return a row for each keypoint, and then one for all."""
    errors = np.ma.masked_invalid((results.points - results.labels) * results.millimetres)
    guessed, keypoints = distances_mm(results.mean, results.labels, results.unit), range(len(results.keypoints))
    return [
        {
            "median": median(results.distances_mm[:, some]),
            "axes": [median(abs(errors[:, some, axis])) for axis in range(3)],
            "rmse": np.ma.sqrt(np.ma.mean(errors[:, some] ** 2)).tolist() if errors[:, some].count() else None,
            "expected": median(results.expected_mm[:, some]),
            "guessing": median(guessed[:, some]),
        }
        for some in [*([keypoint] for keypoint in keypoints), list(keypoints)]
    ]


def contributions(results: Results) -> list[Figures]:
    """Return each view's median distance with it and without, over as many random samples as there is time for."""
    views, deadline = len(results.cameras), time.monotonic() + LEAVING_OUT_SECONDS
    if views == 1:
        return []
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(results.distances_mm.count(1)))[:MOST]
    others, lacking = ~np.eye(views, dtype=bool), []
    for sample in drawn:
        points = results.predict(np.full(views, sample), results.present[sample] & others)
        lacking.append(distances_mm(points, results.labels[sample], results.unit).filled(np.nan))
        if len(lacking) >= FEWEST and time.monotonic() > deadline:
            break
    tried, rows = drawn[: len(lacking)], []
    for view, without in enumerate(np.stack(lacking, 1)):
        having = results.present[tried, view] & np.isfinite(without).any(1)  # and some other view too
        rows.append(
            {
                "with": median(results.distances_mm[tried[having]]),
                "without": median(without[having]),
                "samples": int(having.sum()),
                "believed": results.used[:, view].sum() / max(results.present[:, view].sum(), 1),
            }
        )
    return rows


def uncertainty(results: Results) -> Figures:
    """Set sigma beside the error: by coordinate for the share within two sigma, and else by predicted keypoint."""
    known = ~np.ma.getmaskarray(results.distances_mm)
    within = np.abs(results.points - results.labels)[known] <= 2 * results.sigma[known]
    expected, actual = results.expected_mm.compressed(), results.distances_mm.compressed()
    figures: Figures = {"within": float(within.mean()), "expected": median(expected), "tenths": None}
    if np.ptp(expected) < 1e-3 * expected.max() or len(expected) < 10:  # a regressor has one sigma for everything
        return figures
    tenths = np.array_split(np.argsort(expected), 10)
    return figures | {
        "tenths": np.array([[median(expected[part]), median(actual[part])] for part in tenths]),
        "doubted": median(actual[tenths[-1]]),
        "trusted": median(actual[np.concatenate(tenths[:-1])]),
    }


def distance_to_workspace_mm(results: Results, view: int) -> float | None:
    """Return how far a camera is from the middle of the labels, if it stands still in a known place."""
    camera = results.cameras[view].camera
    if camera is None or camera.link:
        return None
    return float(np.linalg.norm(camera.position - results.mean.mean(0))) * results.millimetres
