"""The samples that the report shows: typical ones and the worst. The page draws the marks, so they can be hidden."""

import base64
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from digitus.keypoints.diagnostics.drawing import mark_radius
from digitus.keypoints.diagnostics.report.results import Results
from digitus.keypoints.diagnostics.report.verdicts import Miss, judge
from digitus.keypoints.diagnostics.reprojection import Canvas
from digitus.keypoints.preprocess.splits import spread_out

MOST_OF_A_KIND = 6
MOST_PICTURES = 72  # of which a third are close-ups
PICTURE_BYTES = 36_000  # all pictures then take 3.5 MB in base64, at worst
MOST_MARKS = 64  # keypoints in one picture
ATTEMPTS = ((440, 85), (440, 60), (320, 50), (180, 40))  # sides and qualities; the last fits even noise
CLOSE_UP_PIXELS = 24  # the least that one shows along a side, of the model's own
ALIKE = 0.2  # of the labels' spread


@dataclass(frozen=True)
class Tile:
    name: str
    note: str
    jpeg: str  # in base64
    size: tuple[int, int]
    radius: float  # of a label's ring
    marks: list[tuple[int, list[float] | None, list[float] | None]]  # a keypoint, and its label's and its own pixel


@dataclass(frozen=True)
class Slide:
    id: str
    mean_mm: float
    tiles: list[Tile]
    miss: Miss | None  # for one of the worst
    close_ups: dict[int, Tile]  # of the miss, by view


def slides(results: Results) -> dict[str, list[Slide]]:
    """Return samples from about the median error, and from the largest miss downwards."""
    distances = results.distances_mm
    ranked = distances.mean(1).argsort()[: np.count_nonzero(distances.count(1))]
    worst = unlike(results, (-distances.max(1)).argsort()[: len(ranked)])
    count = min(slide_count(len(results.canvases(int(ranked[0])))), max(1, len(ranked) // 3))
    middle = ranked[len(ranked) // 3 : len(ranked) - len(ranked) // 3]
    return {
        "Worst": [slide(results, sample, judged=True) for sample in itertools.islice(worst, count)],
        "Typical": [slide(results, sample, judged=False) for sample in spread_out(middle, count).tolist()],
    }


def slide_count(tiles: int) -> int:
    """Return how many samples of each kind there is room for."""
    return max(1, min(MOST_OF_A_KIND, MOST_PICTURES // (3 * tiles)))


def unlike(results: Results, samples: np.ndarray) -> Iterator[int]:
    """Skip each sample that has nearly the pose of an earlier one: in a video, one mistake lasts for many frames."""
    poses, kept = np.nan_to_num(results.labels), np.zeros(0, int)
    for sample in samples.tolist():
        if not (np.linalg.norm(poses[kept] - poses[sample], axis=-1).max(-1) < ALIKE * results.spread).any():
            kept = np.append(kept, sample)
            yield sample


def slide(results: Results, sample: int, judged: bool) -> Slide:
    canvases, pairs = results.canvases(sample), np.stack([results.labels[sample], results.points[sample]], 1)
    farthest = (-results.distances_mm[sample]).argsort()[:MOST_MARKS].tolist()
    tiles = [tile(canvas.cropped(pairs.reshape(-1, 3)), pairs, farthest[::-1]) for canvas in canvases]
    miss, close_ups = judge(results, sample, canvases) if judged else None, {}
    for view, canvas in enumerate(canvases[: len(results.cameras)]):
        if miss and (close := close_up(canvas, pairs[miss.keypoint])):
            close_ups[view] = tile(close, pairs, [miss.keypoint])
    return Slide(results.ids[sample], float(results.distances_mm[sample].mean()), tiles, miss, close_ups)


def close_up(canvas: Canvas, pair: np.ndarray) -> Canvas | None:
    """Cut out a square around a label and its prediction (2, 3), or as many of them as are in the picture."""
    pixels, size = canvas.pixels(pair), np.array(canvas.picture.shape[1::-1])
    pixels = pixels[((pixels >= 0) & (pixels < size)).all(1)]
    if not len(pixels):
        return None
    least = max(CLOSE_UP_PIXELS, 0.2 * np.ptp(canvas.window, axis=0).max())
    sides = np.minimum(round(least + 1.3 * np.ptp(pixels, axis=0).max()), size)
    low = np.clip(np.round(pixels.mean(0) + 0.5 - sides / 2), 0, size - sides).astype(int)
    (left, top), (right, bottom) = low, low + sides
    return canvas.moved(canvas.picture[top:bottom, left:right], np.ones(2), -low)


def tile(canvas: Canvas, pairs: np.ndarray, keypoints: list[int]) -> Tile:
    """Return the best JPEG that fits its share of the file, and where some of the `pairs` (K, 2, 3) fall on it."""
    for side, quality in ATTEMPTS:
        resized, file = canvas.resized(side), io.BytesIO()
        picture = Image.fromarray(resized.picture)
        picture.save(file, "JPEG", quality=quality)
        if file.tell() <= PICTURE_BYTES:
            break

    def spot(pixel: np.ndarray) -> list[float] | None:
        """In SVG, the first pixel's centre is at a half."""
        return (pixel + 0.5).round(1).tolist() if (np.abs(pixel) < 20 * side).all() else None  # which NaN is not

    pixels = resized.pixels(pairs[keypoints].astype(float))
    marks = [(keypoint, spot(label), spot(point)) for keypoint, (label, point) in zip(keypoints, pixels, strict=True)]
    jpeg = base64.b64encode(file.getvalue()).decode()
    return Tile(canvas.name, canvas.note, jpeg, picture.size, round(mark_radius(side, len(keypoints)), 1), marks)
