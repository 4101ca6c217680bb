"""The report's charts, as SVG whose text and colours are the page's own. No user's text goes into one."""

import io
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from digitus.keypoints.diagnostics.report.measures import distance_to_workspace_mm, figure
from digitus.keypoints.diagnostics.report.results import Results
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.preprocess.splits import spread_out

CLOUD = 400  # points that are plotted one by one
# Each stands in for a variable of the style sheet, so that charts follow its dark mode.
COLOURS = {
    name: f"#0102{place:02x}"
    for place, name in enumerate(("main", "other", "plain", "faint", "rule", "card", "good", "warn"))
}
STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "digitus", "font.size": 10, "axes.axisbelow": True}


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str
    key: dict[str, str]  # what each mark is, and the classes that draw its swatch


@rc_context(STYLE)
def draw_charts(results: Results, tenths: np.ndarray | None) -> dict[str, list[Chart]]:
    """Return each section's charts. `tenths` (10, 2) has the expected and the actual distance, by tenths of sigma."""
    placed = any(distance_to_workspace_mm(results, view) is not None for view in range(len(results.cameras)))
    return {
        "training": [learning_curve(results), loss_curve(results)],
        "cameras": [layout(results, 1), layout(results, 2)] if placed else [],
        "sigma": [] if tenths is None else [sigma_against_error(results, tenths)],
    }


def learning_curve(results: Results) -> Chart:
    axes, key = new_axes("minutes", log="y"), {}
    minutes = [row["seconds"] / 60 for row in results.history]
    for column, name, colour, line in (
        ("held_out_median_mm", "held-out median", "main", "-"),
        ("held_out_rmse_mm", "held-out RMSE", "other", "-"),
        ("train_rmse_mm", "training RMSE, with augmentation", "plain", "-"),
    ):
        if column in results.history[-1]:
            values = [row.get(column, np.nan) for row in results.history]
            axes.plot(minutes, values, line, marker="o", markersize=4 * (len(values) <= 30), color=COLOURS[colour])
            key[name] = colour
    axes.plot(minutes[-1], results.training_median_mm, "o", markersize=9, fillstyle="none", color=COLOURS["main"])
    axes.plot([0, minutes[-1]], [results.guessing.median_mm] * 2, "--", linewidth=1, color=COLOURS["plain"])
    return finish(axes, "Error (mm)", key | {"training median": "main ring", "guessing's median": "guide"})


def loss_curve(results: Results) -> Chart:
    axes, history = new_axes("minutes"), results.history
    minutes, losses = [row["seconds"] / 60 for row in history], [row["train_loss"] for row in history]
    axes.plot(minutes, losses, marker="o", markersize=4 * (len(losses) <= 30), color=COLOURS["plain"])
    axes.set_xlim(left=0)
    return finish(axes, "Training loss", {})


def sigma_against_error(results: Results, tenths: np.ndarray) -> Chart:
    axes, expected, actual = (
        new_axes("distance that sigma expects (mm)", log="xy"),
        results.expected_mm.compressed(),
        results.distances_mm.compressed(),
    )
    some = spread_out(np.argsort(expected), CLOUD)
    some = some[actual[some] > expected.min() / 30]  # a lucky hit would stretch the axis
    ends = [expected.min(), expected.max()]
    axes.plot(expected[some], actual[some], ".", markersize=4, markeredgewidth=0, alpha=0.6, color=COLOURS["plain"])
    axes.plot(ends, ends, "--", linewidth=1, color=COLOURS["plain"])
    axes.plot(*tenths.T, marker="o", markersize=4, color=COLOURS["main"])
    key = {"a prediction": "plain", "median of each tenth": "main", "as expected": "guide"}
    return finish(axes, "Actual distance (mm)", key)


def layout(results: Results, up: int) -> Chart:
    """Draw the workspace and the fixed cameras, with x across and this axis upwards. Cameras have their numbers."""
    axes, plane, metres = new_axes("x (m)", height=3.6), [0, up], results.millimetres / 1000
    workspace = results.training_labels.reshape(-1, 3)
    workspace, middle = spread_out(workspace[np.isfinite(workspace).all(1)], CLOUD), results.mean.mean(0)
    axes.plot(*(workspace[:, plane] * metres).T, ".", markersize=3, markeredgewidth=0, color=COLOURS["main"])
    distances = {view: distance_to_workspace_mm(results, view) for view in range(len(results.cameras))}
    placed = {view: mm / 1000 for view, mm in distances.items() if mm is not None}
    key = {"workspace": "main"}
    for view, distance in placed.items():
        estimate = results.cameras[view]
        assert estimate.camera is not None
        tone = "good" if estimate.trusted else "warn"
        key["trusted" if estimate.trusted else "not trusted"] = tone
        colour, at, target = COLOURS[tone], estimate.camera.position[plane] * metres, middle[plane] * metres
        rim = frustum(estimate.camera)[:, plane] * 0.3 * np.median(list(placed.values())) + at
        for corners in zip(rim, np.roll(rim, 1, 0), strict=True):
            axes.add_patch(Polygon([at, *corners], facecolor=(colour, 0.07), edgecolor=(colour, 0.6), linewidth=0.6))
        if estimate.position_sigma_mm is not None and np.isfinite(estimate.position_sigma_mm):
            radius = 2 * estimate.position_sigma_mm / 1000
            axes.add_artist(Circle(tuple(at), radius, color=(colour, 0.15), linewidth=0))
            axes.update_datalim([at - min(radius, distance), at + min(radius, distance)])
        axes.plot(*np.transpose([at, target]), ":", linewidth=1, color=colour)
        axes.plot(*at, "o", markersize=15, color=colour)
        centred: dict[str, Any] = {"ha": "center", "va": "center_baseline"}
        axes.text(at[0], at[1], str(view + 1), color=COLOURS["card"], weight="bold", zorder=4, **centred)
        if len(placed) <= 4 and np.linalg.norm(at - target) > 0.5 * max(placed.values()):  # else there is no room
            box = {"facecolor": COLOURS["card"], "linewidth": 0, "pad": 1}
            x, y = 0.55 * at + 0.45 * target
            axes.text(x, y, f"{figure(distance, 2)} m", color=colour, bbox=box, **centred)
    axes.margins(0.1)
    axes.set_aspect("equal", "datalim")
    return finish(axes, f"{'xyz'[up]} against x (m)", key)


def frustum(camera: Camera) -> np.ndarray:
    """Return the directions (4, 3) of a picture's corners, in the labels' frame."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * camera.size - 0.5
    rays = np.column_stack([corners, np.ones(4)]) @ np.linalg.inv(camera.intrinsics).T
    return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True) @ camera.rotation)


def new_axes(x_label: str, log: str = "", height: float = 2.7) -> Axes:
    """Return axes with fixed margins, since a layout engine would draw them twice."""
    axes = Figure((4.2, height)).add_axes((0.135, 0.5 / height, 0.835, 1 - 0.58 / height))
    axes.set(xscale="log" if "x" in log else "linear", yscale="log" if "y" in log else "linear", frame_on=False)
    axes.set_xlabel(x_label, color=COLOURS["faint"])
    axes.tick_params(length=0, labelcolor=COLOURS["faint"])
    axes.grid(color=COLOURS["rule"])
    return axes


def finish(axes: Axes, title: str, key: dict[str, str]) -> Chart:
    for axis, (low, high) in (axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim()):
        wide = axis.get_scale() == "log" and high > 6 * low
        steps = (1, 2, 5) if high < 500 * low else (1,)
        axis.set_major_locator(LogLocator(subs=steps) if wide else MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(lambda value, _: f"{round(value, 10) + 0:g}")
    file = io.StringIO()
    axes.get_figure(root=True).savefig(  # type: ignore[union-attr]
        file, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    svg = re.sub(r""" id="[\w.]+_\d+"|font-family: [^;"]+;?""", "", file.getvalue())  # ids would repeat on the page
    for name, colour in COLOURS.items():
        svg = svg.replace(colour, f"var(--{name})")
    return Chart(title, svg[svg.index("<svg") :], key)
