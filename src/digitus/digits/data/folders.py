"""A folder of pictures for each label."""

import logging
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from digitus import progress
from digitus.digits.data.samples import Samples
from digitus.digits.pictures.framing import FRAME, at_most, resize
from digitus.digits.pictures.marks import FAINTEST_PEN, THUMBNAIL, all_ink, as_it_is, lines_of_marks, sole_mark
from digitus.digits.pictures.opening import is_hidden, open_grey, pictures_in
from digitus.digits.pictures.views import ink_of
from digitus.errors import InputError

log = logging.getLogger(__name__)

LOOKED_AT = 24  # pictures, to decide what kind a folder holds


def read_folders(folder: Path, framed: bool | None) -> Samples:
    """Read the pictures: as handwriting to find and frame, as they are, or (None) as suits them."""
    labelled = [
        (file, label.name)
        for label in sorted(folder.iterdir())
        if label.is_dir() and not is_hidden(label.name)
        for file in pictures_in(label)
    ]
    if not labelled:
        raise InputError(
            f"{folder} holds no data set. It needs IDX files, train.csv and test.csv, "
            "or a folder of pictures for each label."
        )
    files = [file for file, _ in labelled]
    some = [open_grey(file) for file in files[:: len(files) // LOOKED_AT + 1]]
    if framed is None:
        framed = is_handwriting(some)
    shape = FRAME if framed else at_most(max(grey.shape for grey in some), THUMBNAIL)
    pictures, labels, blank = [], [], []
    for index, (file, label) in enumerate(labelled):
        if index % 16 == 0:
            progress.report("Reading pictures", index / len(files))
        grey = open_grey(file)
        if not framed:
            pictures.append(resize(as_it_is(grey)[None], shape)[0])
        elif (mark := sole_mark(grey)) is not None:
            pictures.append(mark)
        else:
            blank.append(file)
            continue
        labels.append(label)
    progress.report("Reading pictures", 1)
    if not pictures:
        raise InputError(f"Every picture in {folder} is blank. Give pictures with a mark on each.")
    if blank:
        log.warning("Left out %d blank picture(s), such as %s.", len(blank), blank[0])
    return Samples(np.stack(pictures), np.array(labels), str(folder), files)


def is_handwriting(greys: list[Array]) -> bool:
    """Return whether pictures are strokes on paper, and not a prepared set of thumbnails or pictures of things."""
    if len({grey.shape for grey in greys}) == 1 and max(greys[0].shape) <= THUMBNAIL:
        return False
    written = [bool(lines_of_marks(grey)) or all_ink(grey) is not None for grey in greys]
    return bool(np.median([inked_share(grey) for grey in greys]) < 0.25 and np.mean(written) > 0.8)


def inked_share(grey: Array) -> float:
    """Return the share of a picture that differs from its surroundings, as dark or as light ink if that is less."""
    inks = (ink_of(either, max(grey.shape) // 4 | 1) for either in (grey, 1 - grey))
    return min((float(np.mean(ink > 0.3 * ink.max())) for ink in inks if ink.max() > FAINTEST_PEN), default=0)
