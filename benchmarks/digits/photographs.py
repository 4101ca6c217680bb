"""The shipped recogniser on MNIST digits redrawn as simulated photographs.

    python benchmarks/digits/photographs.py MNIST [--photos 1000] [--tune] [--keep DIR]

Each JPEG holds one to four digits in ballpoint, off centre and tilted, on plain, ruled or squared paper, under
uneven light, sometimes with a shadow across it or the desk in view. One in twenty is blank. A photograph that
is read as too many or too few digits counts all of its digits as wrong.
"""

import argparse
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray as Array
from pen import centre_line, inked
from recogniser import SPARED

from digitus import digits

HEIGHT, WIDTH = 960, 1280
PENS = [(0.55, 0.25, 0.15), (0.2, 0.2, 0.2), (0.25, 0.2, 0.75), (0.5, 0.5, 0.5)]  # BGR: blue, black, red, pencil
PAPERS = ["plain", "ruled", "squared"]


def clouds(random: np.random.Generator, cells: int) -> Array:
    """Return smooth noise from about 0 to 1, the size of a photograph."""
    return cv2.resize(random.random((cells, cells), np.float32), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)


def write(pictures: Array, random: np.random.Generator) -> Array:
    """Return where the pen went: the digits in a row, somewhere on the page."""
    ink = np.zeros((HEIGHT, WIDTH), np.float32)
    side = int(random.uniform(110, min(620, 1000 / max(len(pictures), 1))))
    width = random.uniform(2, 4.5)
    marks = [inked(centre_line(picture), side, width) for picture in pictures]
    marks = [mark[:, slice(*np.flatnonzero(mark.any(axis=0))[[0, -1]] + [0, 1])] for mark in marks]
    gaps = (random.uniform(0.08, 0.25, len(marks)) * side).astype(int)
    left = random.integers(110, max(111, WIDTH - 110 - sum(mark.shape[1] for mark in marks) - gaps.sum()))
    top = random.integers(90, HEIGHT - 90 - side)
    for mark, gap in zip(marks, gaps, strict=True):
        row = top + int(random.uniform(-0.06, 0.06) * side)
        ink[row : row + side, left : left + mark.shape[1]] = mark
        left += mark.shape[1] + gap
    return ink * (0.65 + 0.35 * clouds(random, 40)).clip(0, 1)  # the pressure varies


def photograph(pictures: Array, paper: str, random: np.random.Generator) -> Array:
    """Return a BGR photograph of these digits."""
    ruling = np.zeros((HEIGHT, WIDTH), np.float32)
    step, thickness = random.integers(45, 160), random.integers(1, 4)
    if paper != "plain":
        ruling[(np.arange(HEIGHT) + random.integers(step)) % step < thickness] = random.uniform(0.35, 0.8)
    if paper == "squared":
        ruling[:, (np.arange(WIDTH) + random.integers(step)) % step < thickness] = ruling.max()
    ink, pen = write(pictures, random), PENS[random.integers(len(PENS))]
    tint = random.uniform(0.85, 1, 3)
    page = cv2.merge(
        [
            float(t) * (1 - ruling * r) * (1 - ink * (1 - p))
            for t, r, p in zip(tint, (0.15, 0.35, 0.5), pen, strict=True)
        ]
    )

    corners = np.float32([[0, 0], [WIDTH, 0], [WIDTH, HEIGHT], [0, HEIGHT]])
    desk = random.random() < 0.25
    tilt = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), random.uniform(-7, 7), 0.85 if desk else 1)
    moved = cv2.transform(corners[None], tilt)[0] + random.normal(0, 14, (4, 2)).astype(np.float32)
    outside = (
        {"borderValue": tuple(random.uniform(0.15, 0.6) * np.array([0.6, 0.8, 1]))}
        if desk
        else {"borderMode": cv2.BORDER_REPLICATE}
    )
    page = cv2.warpPerspective(page, cv2.getPerspectiveTransform(corners, moved), (WIDTH, HEIGHT), **outside)

    light = random.uniform(0.7, 1) * (1 - random.uniform(0, 0.45) * clouds(random, 3).clip(0, 1))
    if random.random() < 0.4:  # the shadow of a hand or of the phone
        light *= 1 - random.uniform(0.15, 0.45) * ((clouds(random, 3) - 0.5) * random.uniform(8, 60)).clip(0, 1)
    page = cv2.GaussianBlur(page * light[..., None], (0, 0), random.uniform(0.5, 1.2))
    page += random.standard_normal((HEIGHT, WIDTH, 1), np.float32) * random.uniform(0.004, 0.02)
    return cv2.convertScaleAbs(page.clip(0, 1), alpha=255)


def try_one(index: int, samples: digits.Samples, folder: Path) -> tuple[str, str, str]:
    """Return one photograph's paper, its digits, and what was read. Only a misread one is left on disk."""
    cv2.setNumThreads(1)
    random, paper, truth = np.random.default_rng(index), PAPERS[index % 3], "".join(samples.known_labels)
    path = folder / f"{index}-{truth}.jpg"
    cv2.imwrite(str(path), photograph(samples.pictures, paper, random), [cv2.IMWRITE_JPEG_QUALITY, 85])
    if (read := digits.predict(path)[0].digits) == truth:
        path.unlink()
    return paper, truth, read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist", help="a folder with MNIST's IDX files, or 'mnist' to download them")
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--tune", action="store_true", help="use training digits that the recogniser never saw")
    parser.add_argument("--keep", type=Path, help="a folder for the photographs that are misread")
    arguments = parser.parse_args()
    samples = (
        digits.read(arguments.mnist, "train")[-SPARED:] if arguments.tune else digits.read(arguments.mnist, "test")
    )
    ends = np.cumsum([0] + [1 + index % 4 if index % 21 else 0 for index in range(arguments.photos)])
    groups = [samples[start:end] for start, end in pairwise(ends) if end <= len(samples)]
    first = 1_000_000 if arguments.tune else 0  # other pages, too
    counts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for paper, truth, read in pool.map(try_one, range(first, first + len(groups)), groups, [folder] * len(groups)):
            right = sum(a == b for a, b in zip(truth, read, strict=True)) if len(read) == len(truth) else 0
            for row in (paper, "all") if truth else ("blank",):
                counts.update({(row, "digits"): len(truth), (row, "right"): right})
                counts.update({(row, "photos"): 1, (row, "exact"): int(read == truth)})
    for row in [*PAPERS, "all"]:
        total, right, photos, exact = (counts[row, name] for name in ("digits", "right", "photos", "exact"))
        print(f"{row:8} {right / total:.2%} of {total} digits; {exact / photos:.2%} of {photos} photographs")
    print(f"blank    {counts['blank', 'exact']} of {counts['blank', 'photos']} photographs")


if __name__ == "__main__":
    main()
