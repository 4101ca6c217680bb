"""The samples that the report shows: typical ones and the worst, drawn on every view."""

import base64
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from digitus.keypoints.diagnostics.canvases import Canvas, Projector, noting_use
from digitus.keypoints.diagnostics.drawing import draw
from digitus.keypoints.diagnostics.report.checked import Checked
from digitus.keypoints.preprocess.splits import spread_out

MOST_OF_A_KIND = 6
MOST_PICTURES = 60
PICTURE_BYTES = 50_000  # all pictures then take 4 MB in base64, at worst
ATTEMPTS = ((440, 85), (440, 60), (320, 50), (200, 40))  # sides and qualities; the last fits even noise
ALIKE = 0.2  # of the labels' spread
FARTHEST = 3  # keypoints that are named


@dataclass(frozen=True)
class Tile:
    name: str
    note: str
    jpeg: str  # in base64
    size: tuple[int, int]
    without_mm: float | None  # the sample's mean distance if this view is left out


@dataclass(frozen=True)
class Slide:
    id: str
    mean_mm: float
    farthest: list[tuple[int, float, float]]  # a keypoint, its distance, and the distance that its sigma expects
    tiles: list[Tile]


def choose(checked: Checked) -> dict[str, list[int]]:
    """Return samples from about the median error, and from the worst downwards."""
    ranked = checked.ranked
    tiles = checked.used.shape[1] + len(Projector.of(checked.run.pipeline).diagrams())
    count = min(MOST_OF_A_KIND, max(1, MOST_PICTURES // (2 * tiles)), max(1, len(ranked) // 3))
    middle = ranked[len(ranked) // 3 : len(ranked) - len(ranked) // 3]
    worst = itertools.islice(unlike(checked, ranked[::-1].tolist()), count)
    return {"Typical": spread_out(middle, count).tolist(), "Worst": list(worst)}


def unlike(checked: Checked, numbers: list[int]) -> Iterator[int]:
    """Skip each sample that has nearly the pose of an earlier one: in a video, one mistake lasts for many frames."""
    poses, kept = np.nan_to_num(checked.labels), np.zeros(0, int)
    for number in numbers:
        gaps = np.linalg.norm(poses[kept] - poses[number], axis=-1).max(-1)
        if not (gaps < ALIKE * float(checked.run.pipeline.scale)).any():
            kept = np.append(kept, number)
            yield number


def slide(checked: Checked, number: int, without: np.ma.MaskedArray | None) -> Slide:
    projector, labels, points = Projector.of(checked.run.pipeline), checked.labels[number], checked.points[number]
    pictures, motion, present = (batch[0] for batch in checked.take([number]))
    canvases = noting_use(projector.reduced(pictures, motion, present, labels, points), checked.used[number])
    canvases = [canvas.cropped(np.concatenate([labels, points])) for canvas in canvases] + projector.diagrams()
    changes = {} if without is None else dict(enumerate(without.tolist()))
    tiles = [
        Tile(canvas.name, canvas.note, *encoded(canvas, labels, points), changes.get(place))
        for place, canvas in enumerate(canvases)
    ]
    distances, expected = checked.distances_mm[number], np.linalg.norm(checked.sigma[number], axis=-1)
    order = (-distances).argsort()[: min(FARTHEST, distances.count())]
    farthest = [(int(one), float(distances[one]), float(expected[one] * checked.millimetres)) for one in order]
    return Slide(checked.ids[number], float(distances.mean()), farthest, tiles)


def encoded(canvas: Canvas, labels: np.ndarray, points: np.ndarray) -> tuple[str, tuple[int, int]]:
    """Return the best JPEG of the marked canvas that fits its share of the file, and its size."""
    for side, quality in ATTEMPTS:
        picture, file = Image.fromarray(draw(canvas.resized(side), labels, points)), io.BytesIO()
        picture.save(file, "JPEG", quality=quality, subsampling=0)  # subsampling would smear the marks' colours
        if file.tell() <= PICTURE_BYTES:
            break
    return base64.b64encode(file.getvalue()).decode(), picture.size
