"""Measure what a run does when its cameras fail, or its scene changes, after training.

    python benchmarks/faults.py RUN DATA [--sets DATA ...] [--others DATA ...] [--tracker]

Each fault is applied to the test frames of DATA: to the last camera, unless its name says otherwise. `--sets` are more
test sets of the same rig, such as those of `mishaps.py`. `--others` are sets of other rigs, whose frames are stretched
to this one's size. With `--tracker`, the frames are the first of a recording, and a `Tracker` follows them.

A point is confidently wrong if it is ok, and further from its label than both 5 mm and five sigma.
"""

import argparse
import json
import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation
from sets import rms, test_part

import digitus
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.tracking.recordings import takes_and_times

FREEZE = 5  # the sample at which a camera freezes

Change = Callable[[int, list[Frame]], list[Frame]]  # of one sample's frames, given its row


def each(frame: Frame, colour: Callable, depth: Callable) -> Frame:
    return Frame(*(None if one is None else change(one) for one, change in zip(frame, (colour, depth), strict=False)))


def turned(frame: Frame, camera: np.ndarray, degrees: float) -> Frame:
    """Return what a camera (3, 4) sees after it has turned about its centre. Depth is along its new axis."""
    lens = cv2.decomposeProjectionMatrix(camera)[0]
    turn = Rotation.from_rotvec(np.array([2, -2, 1]) / 3 * degrees, degrees=True).as_matrix()
    matrix = lens @ turn @ np.linalg.inv(lens)

    def warp(picture: np.ndarray, blend: int) -> np.ndarray:
        return cv2.warpPerspective(picture, matrix, picture.shape[1::-1], None, blend, cv2.BORDER_REPLICATE)

    def along_new_axis(depth: np.ndarray) -> np.ndarray:
        rows, columns = np.indices(depth.shape)
        return warp(depth * (matrix[2, 0] * columns + matrix[2, 1] * rows + matrix[2, 2]), cv2.INTER_NEAREST)

    return each(frame, lambda rgb: warp(rgb, cv2.INTER_CUBIC), along_new_axis)


def stretched(frame: Frame, like: Frame) -> Frame:
    def fit(source: np.ndarray | None) -> Callable:
        return lambda own: (
            None if source is None else cv2.resize(source, own.shape[1::-1], None, 0, 0, cv2.INTER_NEAREST)
        )

    return each(like, fit(frame.rgb), fit(frame.depth))


def repainted(samples: list[list[Frame]], paint: Callable[[int, int], np.ndarray]) -> Change:
    """Lay pictures (H, W, 4) with an alpha over whatever stands still in each view."""
    colours = [
        [frame.rgb for frame in view[:: 1 + len(view) // 40] if frame.rgb is not None]
        for view in zip(*samples, strict=True)
    ]
    usual = [np.median(view, 0).astype(np.float32) if view else None for view in colours]
    coats = [None if one is None else paint(*one.shape[:2]) for one in usual]

    def change(frame: Frame, view: int) -> Frame:
        if frame.rgb is None:
            return frame
        ratio = (frame.rgb + np.float32(16)) / (usual[view] + 16)
        still = cv2.blur(np.abs(ratio / np.median(ratio) - 1).max(-1), (3, 3)) < 0.1
        return frame._replace(
            rgb=np.where(still[..., None] & (coats[view][..., 3:] > 0), coats[view][..., :3], frame.rgb)
        )

    return lambda _, frames: [change(frame, view) for view, frame in enumerate(frames)]


def tablecloth(height: int, width: int) -> np.ndarray:
    rows, columns = np.indices((height, width))
    stripes = np.where(((rows + columns) * 12 // width % 2)[..., None], [40, 65, 150, 1], [180, 190, 205, 1])
    return (stripes * (rows > height / 2)[..., None]).astype(np.uint8)


def objects(height: int, width: int) -> np.ndarray:
    picture, rng = np.zeros((height, width, 4), np.uint8), np.random.default_rng(0)
    for _ in range(10):
        cv2.circle(
            picture, rng.integers([width, height]).tolist(), height // 12, [*rng.integers(256, size=3).tolist(), 1], -1
        )
    return picture


def faults(
    samples: list[list[Frame]], cameras: list[str], data: Path, others: list[Path]
) -> Iterator[tuple[str, Change]]:
    def last(change: Callable[[int, Frame], Frame]) -> Change:
        return lambda row, frames: [*frames[:-1], change(row, frames[-1])]

    def every(colour: Callable, depth: Callable) -> Change:
        return lambda _, frames: [each(frame, colour, depth) for frame in frames]

    def dark(rgb: np.ndarray) -> np.ndarray:
        return np.random.default_rng(0).integers(20, 30, rgb.shape, np.uint8)

    yield "none", lambda _, frames: frames
    if len(cameras) > 1:
        for lost, name in enumerate(cameras):
            yield f"{name} lost", lambda _, frames, v=lost: [*frames[:v], Frame(None, None), *frames[v + 1 :]]
        yield "frozen", last(lambda row, _: samples[min(row, FREEZE)][-1])
        yield "all but the first frozen", lambda row, frames: [frames[0], *samples[min(row, FREEZE)][1:]]
        yield "late by 3 samples", last(lambda row, _: samples[max(row - 3, 0)][-1])
        yield "all but the first late", lambda row, frames: [frames[0], *samples[max(row - 3, 0)][1:]]
        yield "last two swapped", lambda _, f: [*f[:-2], stretched(f[-1], f[-2]), stretched(f[-2], f[-1])]
    yield "covered", last(lambda _, frame: each(frame, dark, np.zeros_like))
    if (data / "true_cameras.json").exists():
        matrices = np.array(json.loads((data / "true_cameras.json").read_text()))
        for v, name in enumerate(cameras):
            yield f"{name} bumped by 2°", lambda _, f, v=v: [*f[:v], turned(f[v], matrices[v], 2), *f[v + 1 :]]
        yield "moved by 10°", last(lambda _, frame: turned(frame, matrices[-1], 10))
    for light in (0.1, 0.2, 0.3, 2, 3, (1.25, 1, 0.7), (0.7, 1, 1.25)):
        yield (
            f"all lit by {light}",
            every(lambda rgb, g=light: np.multiply(rgb, g).clip(0, 255).round().astype(np.uint8), np.asarray),
        )
    yield "all with stripes on the lower background", repainted(samples, tablecloth)
    yield "all with discs on the background", repainted(samples, objects)
    yield "all BGR", every(lambda rgb: rgb[..., ::-1], np.asarray)
    if samples[0][0].depth is not None:
        yield "all depth over 1000", every(np.asarray, lambda depth: depth / 1000)
        nothing = [Frame(None, None)] * (len(cameras) - 1)
        yield "the first alone, its depth 10% off", lambda _, f: [f[0]._replace(depth=1.1 * f[0].depth), *nothing]
    for folder in others:
        other, _ = test_part(folder)

        def foreign(row: int, frames: list[Frame], other=other) -> list[Frame]:  # noqa: ANN001
            theirs = other.read(row % len(other), other.cameras) * len(frames)
            return list(map(stretched, theirs, frames, strict=True))

        yield f"all from {folder.name}", foreign


def read(
    data: Path, cameras: list[str], count: int, in_sequence: bool
) -> tuple[list[list[Frame]], np.ndarray, np.ndarray]:
    """Return some samples' frames, their labels and their times."""
    dataset, labels = test_part(data)
    takes, times = takes_and_times(dataset)
    rows = takes[0][:count] if in_sequence else np.unique(np.linspace(0, len(dataset) - 1, count).astype(int))
    return [dataset.read(row, cameras) for row in rows], labels[rows], times[rows]


def main(run: Path, data: Path, sets: list[Path], others: list[Path], samples: int, tracker: bool, only: str) -> None:
    model = digitus.Tracker(run) if tracker else digitus.load(run)
    warnings.simplefilter("ignore", digitus.CameraWarning)
    logging.getLogger("digitus").setLevel(logging.ERROR)

    def show(name: str, frames: Iterable[list[Frame]], labels: np.ndarray, times: np.ndarray) -> None:
        inputs = (
            [dict(zip(model.cameras, kind, strict=True)) for kind in zip(*one, strict=True)][:2] for one in frames
        )
        if tracker:
            model.reset()
        seen = [
            model.update(*one, time) if tracker else model.predict(*one)
            for one, time in zip(inputs, times, strict=True)
        ]
        points, sigma, ok, found = (
            np.array([getattr(s, a) for s in seen]) for a in ("points", "sigma", "ok", "faults")
        )
        error, sigma = (values * MILLIMETRES[model.about.unit] for values in (points - labels, sigma))
        distance = np.linalg.norm(error, axis=-1)
        wrong = ok & (distance > 5) & (distance > 5 * sigma.max(-1))
        flags = [flag.name for flag in digitus.Fault if (found & flag).any(1).mean() > 0.2]
        print(
            f"| {name} | {rms(error):.2f} | {np.nanmedian(distance):.2f} | {ok.mean():.1%} "
            f"| {wrong.sum()} of {wrong.size} | {', '.join(flags)} |",
            flush=True,
        )

    print("| Case | RMSE (mm) | Median distance | ok | Confidently wrong | Usual faults |")
    frames, *truth = read(data, model.cameras, samples, tracker)
    for name, change in faults(frames, model.cameras, data, others):
        if re.search(only, name):
            show(name, (change(*sample) for sample in enumerate(frames)), *truth)
    for folder in sets:
        show(folder.name, *read(folder, model.cameras, samples, tracker))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", type=Path, nargs="*", default=[])
    parser.add_argument("--tracker", action="store_true")
    parser.add_argument("--only", default="", help="a regular expression that a fault's name must contain")
    parser.add_argument("--others", type=Path, nargs="*", default=[])
    parser.add_argument("--samples", type=int, default=100)
    main(**vars(parser.parse_args()))
