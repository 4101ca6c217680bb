"""`digitus digits show`: what a model learned, where it goes wrong, and what it reads in a picture."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from digitus.digits.convolution import Convolution
from digitus.digits.data import Data, read
from digitus.digits.evaluation import Readings, Score, read_labelled, score
from digitus.digits.model import Model
from digitus.digits.pictures.opening import open_picture
from digitus.digits.prediction import Reading, read_picture
from digitus.digits.storage import ModelLike, load
from digitus.errors import InputError
from digitus.outputs import check_output, note_written

if TYPE_CHECKING:
    from matplotlib.figure import Figure, SubFigure

SURE = 0.9  # a digit below this is drawn in orange
MOST_UNITS = 100
MISTAKES = (4, 5)  # rows, columns
MOST_NAMED = 30  # with more labels, the confusion matrix has no room for names and counts


def show(
    model: ModelLike = None,
    data: Data | None = None,
    *,
    picture: str | Path | None = None,
    out: str | Path,
    overwrite: bool = False,
) -> None:
    """Draw the first hidden layer's weights and, given labelled data, the confusion matrix and the worst mistakes.

    Given a picture, draw that instead, with each digit's box and confidence.
    """
    import matplotlib  # slow to import
    from matplotlib.figure import Figure

    from digitus.plots import save_figure

    if picture is not None and data is not None:
        raise InputError("Give either a picture or --data, and not both.")
    loaded = load(model)
    samples = None if data is None else read(data, "test", loaded.framed)
    check_output(Path(out), [model, picture, *(samples.files if samples else [])], overwrite)
    count = 3 if samples else 1
    with matplotlib.rc_context({"text.parse_math": False}):  # a label may hold dollar signs
        figure = Figure((5.2 * count, 5.4), layout="constrained")
        if picture is not None:
            draw_reading(figure, Path(picture), read_picture(None if model is None else loaded, str(picture)))
        else:
            panels = figure.subfigures(1, count, squeeze=False)[0]
            draw_units(panels[0], loaded)
        if samples:
            readings = read_labelled(loaded, samples)
            draw_confusion(panels[1], score(loaded, readings))
            draw_mistakes(panels[2], readings, loaded.labels)
        save_figure(figure, Path(out))
    note_written(Path(out))


def draw_reading(figure: Figure, path: Path, reading: Reading) -> None:
    from matplotlib.patches import Rectangle

    grey, (width, height) = open_picture(path)
    inches = 10 / max(width, height)
    figure.set_size_inches(max(width * inches, 5), height * inches + 0.8)
    axes = figure.subplots()
    axes.imshow(grey, cmap="gray", vmin=0, vmax=1, extent=(0, width, height, 0))
    axes.set_axis_off()
    for digit in reading.boxes:
        left, top, wide, tall = digit.box
        colour = "#0072b2" if digit.confidence >= SURE else "#d55e00"
        axes.add_patch(Rectangle((left, top), wide, tall, fill=False, color=colour))
        size = float(np.clip(0.2 * 72 * tall * inches, 4, 12))
        backing = {"facecolor": colour, "edgecolor": "none", "pad": 1}
        axes.text(left, top, f"{digit.digit}: {digit.confidence:.0%}", va="bottom", size=size, c="w", bbox=backing)
    text = reading.digits if len(reading.digits) <= 40 else f"{len(reading.boxes)} digits"
    figure.suptitle(f"{text}, with confidence {reading.confidence:.3f}" if text else "No digits")


def draw_units(panel: SubFigure, model: Model) -> None:
    layer = model.network.weighted[0]
    height, width = (layer.size, layer.size) if isinstance(layer, Convolution) else model.shape
    tiles = layer.weights[:MOST_UNITS].reshape(-1, height, width)
    columns = math.ceil(len(tiles) ** 0.5)
    sheet = np.full((math.ceil(len(tiles) / columns) * (height + 1) - 1, columns * (width + 1) - 1), np.nan)
    for index, tile in enumerate(tiles):
        top, left = index // columns * (height + 1), index % columns * (width + 1)
        sheet[top : top + height, left : left + width] = tile / (np.abs(tile).max() or 1)
    axes = panel.subplots()
    axes.imshow(sheet, cmap="coolwarm", vmin=-1, vmax=1, interpolation="nearest")
    axes.set_axis_off()
    kind = "filters" if isinstance(layer, Convolution) else "units"
    panel.suptitle(f"{len(tiles)} {kind} of the first layer: red excites, blue inhibits")


def draw_confusion(panel: SubFigure, result: Score) -> None:
    confusion, axes = np.array(result.confusion), panel.subplots()
    shade = np.log1p(confusion)  # or the diagonal would hide every mistake
    axes.imshow(shade, cmap="Blues", vmin=0)
    axes.set(xlabel="Read as", ylabel="Label", xticks=[], yticks=[])
    if (count := len(confusion)) <= MOST_NAMED:
        names = [label[:14] for label in result.labels]
        axes.set_xticks(range(count), names, rotation=90 if max(map(len, names)) > 2 else 0)
        axes.set_yticks(range(count), names)
        for row, column in np.argwhere(confusion):
            colour = "white" if shade[row, column] > 0.6 * shade.max() else "black"
            size = min(9, 90 / count)
            label = str(confusion[row, column])
            axes.text(int(column), int(row), label, ha="center", va="center", color=colour, size=size)
    panel.suptitle(f"{result.accuracy:.2%} of {result.samples:,} read rightly")


def draw_mistakes(panel: SubFigure, readings: Readings, labels: list[str]) -> None:
    read_as = readings.z.argmax(axis=0)
    wrong = np.flatnonzero(read_as != readings.truth)
    worst = wrong[np.argsort(readings.chances[wrong, readings.truth[wrong]])]
    for place, axes in enumerate(panel.subplots(*MISTAKES, squeeze=False).flat):
        axes.set_axis_off()
        if place < len(worst):
            index = worst[place]
            axes.imshow(readings.samples.pictures[index], cmap="gray_r", vmin=0, vmax=1)
            axes.set_title(f"{labels[readings.truth[index]][:8]} as {labels[read_as[index]][:8]}\n#{index + 1}", size=9)
    panel.suptitle(f"The worst of {len(wrong):,} mistakes" if len(wrong) else "No mistakes")
