"""`digitus digits predict`: reading photographs, and data sets without labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from digitus import progress
from digitus.digits.data import find_part, idx, read
from digitus.digits.model import Model, probabilities
from digitus.digits.pictures.framing import resize
from digitus.digits.pictures.marks import as_it_is, read_marks
from digitus.digits.pictures.opening import any_phone, is_picture, open_grey, pictures_in
from digitus.digits.storage import ModelLike, load
from digitus.digits.threads import each
from digitus.errors import InputError
from digitus.outputs import check_output, note_written
from digitus.tables import write_csv

BLANK = "blank"


@dataclass(frozen=True)
class Reading:
    """What was read in one picture."""

    path: str
    digits: str  # from left to right, with a space between lines; empty if the picture is blank
    confidence: float  # that all of them are right, 0 to 1; 0 if blank
    row: int | None = None  # for a picture in a data set, its place there, from 1

    @property
    def name(self) -> str:
        return self.path if self.row is None else f"{self.path}:{self.row}"


def predict(
    files: str | Path | Iterable[str | Path],
    model: ModelLike = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> list[Reading]:
    """Read pictures, folders of pictures and data sets. `out` is a CSV file: for one data set, Kaggle's submission."""
    loaded = load(model)
    paths = [path for file in ([files] if isinstance(files, str | Path) else files) for path in unfold(str(file))]
    readings: list[Reading] = []
    inputs: list[object] = [model, *paths]
    pictures = read_pictures(loaded, [path for path in paths if is_picture(Path(path))])
    for path in paths:
        if path in pictures:
            readings.append(pictures[path])
        else:
            samples = read(path, "test")
            inputs += samples.files
            labels, chances = best(loaded, samples.pictures)
            readings += [Reading(path, *pair, row) for row, pair in enumerate(zip(labels, chances, strict=True), 1)]
    if out is not None:
        check_output(Path(out), inputs, overwrite)
        if len(paths) == 1 and readings[0].row:
            write_csv(Path(out), ["ImageId", "Label"], [(x.row, x.digits) for x in readings])
        else:
            rows = [(x.name, x.digits or BLANK, round(x.confidence, 4)) for x in readings]
            write_csv(Path(out), ["file", "digits", "confidence"], rows)
        note_written(Path(out))
    return readings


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


def read_pictures(model: Model, paths: list[str]) -> dict[str, Reading]:
    readings = {}
    with any_phone():  # threads share the filters of warnings, so none may be the one to set or restore them
        done = each(lambda path: Reading(path, *read_picture(model, open_grey(Path(path)))), paths)
        for count, reading in enumerate(done, 1):
            readings[reading.path] = reading
            progress.report("Reading", count / len(paths))
    return readings


def read_picture(model: Model, grey: Array) -> tuple[str, float]:
    """Return what a picture says, and the chance that all of it is right."""
    if model.framed:
        lines = [np.stack(line) for line in read_marks(grey)]
    else:  # the model learned whole pictures, of clothes for instance
        lines = [as_it_is(grey)[None]] if np.ptp(grey) > 0.02 else []
    results = [best(model, resize(line, model.shape)) for line in lines]
    between = "" if all(len(label) == 1 for label in model.labels) else " "
    text = " ".join(between.join(labels) for labels, _ in results)
    return text, float(np.prod([chance for _, chances in results for chance in chances])) if results else 0.0


def best(model: Model, pictures: Array) -> tuple[list[str], list[float]]:
    """Return each picture's likeliest label, and its chance."""
    z = model.outputs(pictures)
    return [model.labels[unit] for unit in z.argmax(axis=0)], probabilities(model.network, z).max(axis=1).tolist()
