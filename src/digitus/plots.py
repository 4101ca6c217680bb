"""Plots, drawn without a display and without touching matplotlib's global state."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import colormaps
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from digitus.errors import InputError
from digitus.files import atomic

Curve = tuple[Sequence[float], Sequence[float]]  # x and y
LEGEND_ROWS = 20


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure atomically, in the format that the suffix names."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path} does not name a picture format. End it in .png, .svg or .pdf.")
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=110)


def plot_curves(path: Path, curves: Mapping[str, Curve], x_label: str, y_label: str) -> None:
    """Draw named curves of positive values, on a logarithmic y axis."""
    columns = 1 + (len(curves) - 1) // LEGEND_ROWS
    figure = Figure((6.5 + 2.2 * columns, 5), layout="constrained")
    axes = figure.subplots()
    for index, (name, (x, y)) in enumerate(curves.items()):
        dashes = ["-", "--", ":", "-."][index // 10 % 4]
        colour = colormaps["tab10"](index % 10)
        axes.plot(x, y, label=name, color=colour, linestyle=dashes, linewidth=1.3, marker="o" if len(x) == 1 else "")
    axes.set(xlabel=x_label, ylabel=y_label, yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    axes.grid(which="both", alpha=0.25)
    if curves:
        figure.legend(loc="outside right upper", ncols=columns, frameon=False, fontsize="small")
    save_figure(figure, path)
