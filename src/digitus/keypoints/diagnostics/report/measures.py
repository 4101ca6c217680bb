"""The report's figures and charts, a function for each section. Lengths are in millimetres."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from digitus.keypoints.calibration.pinhole import Pinhole
from digitus.keypoints.diagnostics.canvases import Projector
from digitus.keypoints.diagnostics.report.charts import Chart, Series, chart
from digitus.keypoints.diagnostics.report.checked import Checked
from digitus.keypoints.geometry.metrics import score
from digitus.keypoints.geometry.warps import project
from digitus.keypoints.preprocess.splits import spread_out

CLOUD = 500  # predictions that are plotted one by one
Figures = dict[str, Any]


def rms(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> Any:
    """Return the root mean square as plain numbers, with None where everything is masked."""
    return np.ma.sqrt(np.ma.mean(np.ma.asarray(values, float) ** 2, axis)).tolist()


def headline(checked: Checked) -> Figures:
    model, mean = (score(points, checked.labels, checked.run.label_unit) for points in (checked.points, checked.mean))
    squares = np.sort(checked.distances_mm.compressed()) ** 2
    tail = squares[-(len(squares) // 100) :].sum() / squares.sum() if len(squares) >= 100 and squares.any() else None
    return {"model": model, "mean": mean, "tail": tail}


def curves(history: Sequence[Mapping[str, float]], mean_rmse_mm: float) -> list[Chart]:
    epochs = [row["epoch"] for row in history]

    def series(name: str, style: str, column: str) -> Series:
        return Series(name, style, epochs, [row.get(column, np.nan) for row in history])

    errors = [
        series("held out", "main", "held_out_rmse_mm"),
        series("training, with augmentation", "other", "train_rmse_mm"),
        Series("always the mean", "guide", [0, epochs[-1]], [mean_rmse_mm] * 2),
    ]
    return [
        chart("RMSE (mm)", "epoch", errors, log_y=True),
        chart("Loss", "epoch", [series("training", "other", "train_loss")]),
    ]


def by_keypoint(checked: Checked) -> list[Figures]:
    """Return a row for each keypoint, and then one for all."""
    guessed = np.ma.masked_invalid((checked.mean - checked.labels) * checked.millimetres)
    keypoints = range(len(checked.mean))
    return [
        {"rmse": rms(errors), "axes": rms(errors, (0, 1)), "mean": rms(guessed[:, some])}
        for some in [*([keypoint] for keypoint in keypoints), list(keypoints)]
        for errors in [checked.errors_mm[:, some]]
    ]


def contributions(checked: Checked, without: Mapping[int, np.ma.MaskedArray], drawn: Sequence[int]) -> list[Figures]:
    """Return each view's mean distance with it and without, over the same samples."""
    tried = [number for number in drawn if number in without]
    if not tried:
        return []
    lacking, whole = np.ma.stack([without[number] for number in tried]), checked.distances_mm[tried].mean(1)
    rows, present = [], checked.samples.present[checked.samples.training :].numpy()
    for place, column in enumerate(lacking.T):
        having = np.ma.masked_where(np.ma.getmaskarray(column), whole)
        means = (float(having.mean()), float(column.mean())) if column.count() else (None, None)
        believed = float(checked.used[:, place].sum() / max(present[:, place].sum(), 1))
        rows.append({"with": means[0], "without": means[1], "samples": column.count(), "believed": believed})
    return rows


def cameras(checked: Checked, pinholes: Mapping[str, Pinhole]) -> list[Figures]:
    """Add to the run's own description of each camera. Pixels are those of the raw frames."""
    pipeline, rows = checked.run.pipeline, []
    projector, samples = Projector.of(pipeline), checked.samples
    for place, (view, described) in enumerate(zip(pipeline.config.views, checked.run.cameras(), strict=True)):
        row = described | {"view": view, "pinhole": pinholes.get(view.name)}
        row["follows"] = projector.lifter is not None and bool(projector.lifter.chosen[place])
        present = samples.present[:, place]
        if described["steadied"] and present.any():
            middle = pipeline.network.rig.windows[place, None, :2, 2]
            shifts = (project(samples.motion[present, place], middle) - middle).norm(dim=-1)
            row["shift_px"] = view.shrink * float(np.quantile(shifts.numpy(), 0.95))
        if described["matrix"]:
            canvas = projector.canvas(place, np.empty(0), view.raw_shape, view.to_raw)
            labelled = np.isfinite(checked.labels).all(-1)
            wanted, seen = canvas.pixels(checked.labels[labelled]), canvas.pixels(checked.points[labelled])
            inside = ((wanted >= -0.5) & (wanted <= np.subtract(described["size"], 0.5))).all(-1)
            misses = np.ma.masked_invalid(np.linalg.norm(seen - wanted, axis=-1)[inside]).compressed()
            row |= {"in_view": float(inside.mean()), "miss_px": float(np.median(misses)) if len(misses) else None}
        rows.append(row)
    return rows


def uncertainty(checked: Checked) -> Figures:
    """Set sigma beside the error: by coordinate for the share within two sigma, and else by predicted keypoint."""
    known = ~np.ma.getmaskarray(checked.distances_mm)
    errors, sigma = checked.errors_mm.data[known], checked.sigma[known] * checked.millimetres
    figures: Figures = {"within": float((np.abs(errors) <= 2 * sigma).mean()), "sigma": rms(sigma)}
    expected, actual = np.array(rms(sigma, 1)), np.array(rms(errors, 1))
    if np.ptp(expected) < 1e-3 * expected.max() or len(expected) < 10:  # a regressor has one sigma for everything
        return figures
    order = np.argsort(expected)
    tenths, cloud = np.array_split(order, 10), spread_out(order, CLOUD)
    cloud = cloud[actual[cloud] > expected.min() / 30]  # a lucky hit would stretch the axis
    ends = expected[order[[0, -1]]]
    series = [
        Series("a prediction", "cloud", expected[cloud], actual[cloud]),
        Series("error = sigma", "guide", ends, ends),
        Series("each tenth", "main", *([rms(values[part]) for part in tenths] for values in (expected, actual))),
    ]
    return figures | {
        "chart": chart("Actual RMSE (mm)", "sigma (mm)", series, log_x=True, log_y=True),
        "doubted": rms(actual[tenths[-1]]),
        "trusted": rms(actual[np.concatenate(tenths[:-1])]),
    }
