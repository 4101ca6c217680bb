"""Measure what a run does when its cameras fail after training.

    python benchmarks/faults.py RUN DATA [--others DATA ...]

Each fault is applied to the test frames of DATA: to the last camera, unless its name says otherwise. `--others` are
sets of other rigs, whose frames are stretched to this one's size.
"""

import argparse
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation
from sets import rms, test_part

import digitus
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.dataset import Frame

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
        yield "frozen", last(lambda row, _: samples[row - len(samples) // 2][-1])
        yield "last two swapped", lambda _, f: [*f[:-2], stretched(f[-1], f[-2]), stretched(f[-2], f[-1])]
    yield "covered", last(lambda _, frame: each(frame, dark, np.zeros_like))
    if (data / "true_cameras.json").exists():
        matrices = np.array(json.loads((data / "true_cameras.json").read_text()))
        for v, name in enumerate(cameras):
            yield f"{name} bumped by 2°", lambda _, f, v=v: [*f[:v], turned(f[v], matrices[v], 2), *f[v + 1 :]]
        yield "moved by 10°", last(lambda _, frame: turned(frame, matrices[-1], 10))
    yield "all dimmer and warmer", every(lambda rgb: (rgb * [0.7, 0.62, 0.55]).astype(np.uint8), np.asarray)
    yield "all BGR", every(lambda rgb: rgb[..., ::-1], np.asarray)
    yield "all depth over 1000", every(np.asarray, lambda depth: depth / 1000)
    for folder in others:
        other, _ = test_part(folder)

        def foreign(row: int, frames: list[Frame], other=other) -> list[Frame]:  # noqa: ANN001
            theirs = other.read(row % len(other), other.cameras) * len(frames)
            return list(map(stretched, theirs, frames, strict=True))

        yield f"all from {folder.name}", foreign


def main(run: Path, data: Path, others: list[Path], samples: int) -> None:
    model, (dataset, labels) = digitus.load(run), test_part(data)
    rows = np.unique(np.linspace(0, len(dataset) - 1, samples).astype(int))
    frames = [dataset.read(row, model.cameras) for row in rows]
    warnings.simplefilter("ignore", digitus.CameraWarning)
    print("| Fault | RMSE (mm) | Median distance | Within two sigma | Noticed | Cameras used |")
    for name, change in faults(frames, model.cameras, data, others):
        changed = (dict(zip(model.cameras, change(*sample), strict=True)) for sample in enumerate(frames))
        seen = [model.predict(*({c: f[kind] for c, f in one.items()} for kind in (0, 1))) for one in changed]
        points, sigma, used, found = (
            np.array([getattr(s, a) for s in seen]) for a in ("points", "sigma", "used", "faults")
        )
        error, millimetres = points - labels[rows], MILLIMETRES[model.run.label_unit]
        median = np.median(np.linalg.norm(error, axis=-1))
        print(
            f"| {name} | {rms(error) * millimetres:.3f} | {median * millimetres:.3f} "
            f"| {np.mean(abs(error) < 2 * sigma):.1%} | {found.any(1).mean():.1%} | {used.sum(1).mean():.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--others", type=Path, nargs="*", default=[])
    parser.add_argument("--samples", type=int, default=400)
    main(**vars(parser.parse_args()))
