"""`digitus digits predict`: reading photographs, and data sets without labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from digitus import progress
from digitus.digits.data import find_part, idx, read
from digitus.digits.model import Model, probabilities
from digitus.digits.pictures.framing import resize
from digitus.digits.pictures.marks import THUMBNAIL, all_ink, as_it_is, cut_out, lines_of_marks
from digitus.digits.pictures.opening import any_phone, is_picture, open_picture, pictures_in
from digitus.digits.pictures.reader import confidence, read_page
from digitus.digits.pictures.views import whole
from digitus.digits.pictures.weights import load_weights
from digitus.digits.storage import DIGITS, ModelLike, load
from digitus.digits.threads import each
from digitus.errors import InputError
from digitus.outputs import check_output, note_written
from digitus.tables import write_csv

BLANK = "blank"
BOX_COLUMNS = ("left", "top", "width", "height")


type Found = list[tuple[list[str], list[float], Array]]  # each line's labels, their chances and their boxes


@dataclass(frozen=True)
class Digit:
    """One digit of a reading."""

    digit: str
    confidence: float  # that this one is right, 0 to 1
    line: int  # from 1, at the top
    box: tuple[int, int, int, int]  # left, top, width and height, in the pixels of the upright picture


@dataclass(frozen=True)
class Reading:
    """What was read in one picture."""

    path: str
    digits: str  # from left to right, with a space between lines; empty if the picture is blank
    confidence: float  # that all of them are right, 0 to 1; 0 if blank
    row: int | None = None  # for a picture in a data set, its place there, from 1
    boxes: tuple[Digit, ...] = field(default=(), repr=False)  # in reading order; none in a data set

    @property
    def name(self) -> str:
        return self.path if self.row is None else f"{self.path}:{self.row}"


def predict(
    files: str | Path | Iterable[str | Path],
    model: ModelLike = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    boxes: bool = False,
) -> list[Reading]:
    """Read pictures, folders of pictures and data sets. `out` is a CSV file: for one data set, Kaggle's submission.

    With `boxes`, `out` has a row for each digit, with its box.
    """
    if boxes and out is None:
        raise InputError("--boxes chooses the columns of a file. Add --out FILE.csv.")
    loaded = None if model is None else load(model)
    paths = [path for file in ([files] if isinstance(files, str | Path) else files) for path in unfold(str(file))]
    readings: list[Reading] = []
    inputs: list[object] = [model, *paths]
    pictures = read_pictures(loaded, [path for path in paths if is_picture(Path(path))])
    for path in paths:
        if path in pictures:
            readings.append(pictures[path])
        else:
            if boxes:
                raise InputError(f"{path} is a data set, whose samples have no boxes. Leave out --boxes.")
            samples = read(path, "test")
            inputs += samples.files
            labels, chances = best(load(loaded), samples.pictures)
            readings += [Reading(path, *pair, row) for row, pair in enumerate(zip(labels, chances, strict=True), 1)]
    if out is not None:
        check_output(Path(out), inputs, overwrite)
        if boxes:
            header = ["file", "digits", "confidence", "line", "digit", "digit_confidence", *BOX_COLUMNS]
            write_csv(Path(out), header, [row for reading in readings for row in box_rows(reading)])
        elif len(paths) == 1 and readings[0].row:
            write_csv(Path(out), ["ImageId", "Label"], [(x.row, x.digits) for x in readings])
        else:
            rows = [(x.name, x.digits or BLANK, round(x.confidence, 4)) for x in readings]
            write_csv(Path(out), ["file", "digits", "confidence"], rows)
        note_written(Path(out))
    return readings


def box_rows(reading: Reading) -> list[tuple[object, ...]]:
    """Return a row for each digit, or one for a blank picture."""
    start = (reading.name, reading.digits or BLANK, round(reading.confidence, 4))
    return [(*start, x.line, x.digit, round(x.confidence, 4), *x.box) for x in reading.boxes] or [(*start, *[""] * 7)]


def unfold(name: str) -> list[str]:
    """Return the pictures in a folder, or the name itself if it is a file or a data set."""
    path = Path(name)
    if not path.is_dir() or idx.files_in(path, "images"):
        return [name]
    if pictures := pictures_in(path):
        return list(map(str, pictures))
    if part := find_part(path, "test"):
        return [str(part)]
    raise InputError(f"{path} holds no pictures. Give PNG, JPEG or HEIC files, or a data set.")


def read_pictures(model: Model | None, paths: list[str]) -> dict[str, Reading]:
    readings = {}
    with any_phone():  # threads share the filters of warnings, so none may be the one to set or restore them
        done = each(lambda path: read_picture(model, path), paths)
        for count, reading in enumerate(done, 1):
            readings[reading.path] = reading
            progress.report("Reading", count / len(paths))
    return readings


def read_picture(model: Model | None, path: str) -> Reading:
    """Read a picture with the line reader that ships, or else with a model that takes one mark at a time."""
    grey, size = open_picture(Path(path))
    found, sure = read_lines(grey) if model is None else read_marks(model, grey)
    between = " " if model and any(len(label) != 1 for label in model.labels) else ""
    scale, digits = np.tile(np.divide(size, grey.shape[::-1]), 2), []
    for line, (labels, chances, boxes) in enumerate(found, 1):
        for label, chance, box in zip(labels, chances, boxes * scale, strict=True):
            left, top = np.floor(box[:2] - box[2:] / 2).clip(0, np.subtract(size, 1)).astype(int).tolist()
            right, bottom = np.ceil(box[:2] + box[2:] / 2).clip((left + 1, top + 1), size).astype(int).tolist()
            digits.append(Digit(label, chance, line, (left, top, right - left, bottom - top)))
    text = " ".join(between.join(labels) for labels, _, _ in found)
    return Reading(path, text, sure if found else 0.0, boxes=tuple(digits))


def read_lines(grey: Array) -> tuple[Found, float]:
    weights = load_weights()
    lines, evidence = read_page(weights, grey)
    sure = confidence(weights, evidence)  # a digit is at least as likely to be right as the whole
    return [([DIGITS[unit] for unit in x.digits], x.chances.clip(sure).tolist(), x.boxes) for x in lines], sure


def read_marks(model: Model, grey: Array) -> tuple[Found, float]:
    """Return a model's labels for the marks in a picture, and the product of their chances."""
    lines: list[tuple[Array, bool]] = []
    if model.framed and set(model.labels) <= set(DIGITS):
        lines = [(line.boxes, line.light_ink) for line in read_page(load_weights(), grey)[0]]
    elif model.framed:
        lines = lines_of_marks(grey)
    cut = [(np.stack([cut_out(grey, box, light) for box in boxes]), boxes) for boxes, light in lines]
    if not model.framed:  # the model learned whole pictures, of clothes for instance
        cut = [(as_it_is(grey)[None], whole(grey)[None])] if np.ptp(grey) > 0.02 else []
    elif not cut or (sum(len(boxes) for _, boxes in cut) == 1 and max(grey.shape) <= THUMBNAIL):
        mark = all_ink(grey)  # a sample of a data set, or a shape that the finder does not know
        cut = [] if mark is None else [(mark[None], whole(grey)[None])]
    found = [(*best(model, resize(pictures, model.shape)), boxes) for pictures, boxes in cut]
    return found, float(np.prod([chance for _, chances, _ in found for chance in chances]))


def best(model: Model, pictures: Array) -> tuple[list[str], list[float]]:
    """Return each picture's likeliest label, and its chance."""
    z = model.outputs(pictures)
    return [model.labels[unit] for unit in z.argmax(axis=0)], probabilities(model.network, z).max(axis=1).tolist()
