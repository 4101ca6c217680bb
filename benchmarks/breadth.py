"""Time the commands and Python calls of both halves, on a small input and a large one.

    python benchmarks/breadth.py RUN RIG MNIST

RUN was trained on RIG, a rendered rig, and MNIST is `mnist` or a folder of its files. A command is timed from start to
exit, and then as a call in a running Python. Commands that fill a given time (`demo`, `check`, `train`, `compare`) are
left to the other benchmarks. The result is printed as a table, in seconds.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from PIL import Image
from processes import DIGITUS, watch

import digitus
from digitus import digits
from digitus.cli import app
from digitus.keypoints.io.layouts import open_dataset
from digitus.tables import write_csv

Case = tuple[str, int | str, list[object] | Callable[[], object]]  # a name, a size, and a command's words or a call


def keypoint_cases(run: Path, rig: Path, folder: Path) -> Iterator[Case]:
    for count in (20, 200):
        part = folder / f"rig-{count}"
        for row in range(count):
            shutil.copytree(rig / f"lazydata/test/X/{row}", part / f"test/X/{row}")
        points = folder / f"{count}.csv"
        yield "predict", count, ["predict", run, part, "--out", points]
        yield "evaluate", count, ["evaluate", run, part, "--labels", points]
        yield "predict --overlay", count, ["predict", run, part, "--out", points, "--overlay", folder / "new"]
    yield "cameras", "", ["cameras", run, "--out", folder / "cameras.yaml"]
    yield "export", "", ["export", run, "--out", folder / "model.onnx"]
    yield "digitus.load", "", lambda: digitus.load(run)
    model, dataset = digitus.load(run), open_dataset(rig, "test")
    for count in (20, 200):
        samples = [dataset.read(row, model.cameras) for row in range(count)]
        arrays = [np.array([[frame[kind] for frame in frames] for frames in samples]) for kind in (0, 1)]
        yield "Model.predict", count, lambda arrays=arrays: model.predict(*arrays)


def digit_cases(mnist: str, folder: Path) -> Iterator[Case]:
    samples, model = digits.read(mnist, "train"), folder / "model.safetensors"
    rows, labels = samples.pictures.reshape(len(samples.pictures), -1), samples.labels.astype(int)
    thetas = [np.random.default_rng(0).normal(0, 0.1, shape) for shape in ((25, 785), (10, 26))]
    for count in (2000, 20_000):
        table, x, y = folder / f"digits-{count}.csv", rows[:count], labels[:count]
        write_csv(table, ["label", *(f"pixel{n}" for n in range(784))], np.c_[y, 255 * x].round().astype(int).tolist())
        quick = [table, "--recipe", "quick"]
        yield "digits train --recipe quick", count, ["digits", "train", *quick, "--out", model]
        yield "digits compare", count, ["digits", "compare", *quick, "--vary", "lr=0.01,0.02", "--out", folder / "new"]
        yield "digits evaluate", count, ["digits", "evaluate", table]
        yield "digits predict", count, ["digits", "predict", table, "--out", folder / "read.csv"]
        yield "digits show", count, ["digits", "show", "--data", table, "--out", folder / "shown.png"]
        classifier = digits.Classifier("quick")
        yield "Classifier.fit", count, lambda c=classifier, x=x, y=y: c.fit(x, y)
        yield "Classifier.predict", count, lambda c=classifier, x=x: c.predict(x)
        yield "digits.cost_and_gradients", count, lambda x=x, y=y: digits.cost_and_gradients(thetas, x, y)
    for count in (20, 200):
        (pictures := folder / f"pictures-{count}").mkdir()
        for row, picture in enumerate(samples.pictures[:count]):
            Image.fromarray(np.uint8(255 - 255 * np.pad(picture, 28))).resize((640, 640)).save(pictures / f"{row}.jpg")
        yield "digits predict FOLDER", count, ["digits", "predict", pictures]
    yield "digits.check_gradients", "", lambda: digits.check_gradients(digits.cost_and_gradients)
    yield "digits.load and digits.save", "", lambda: digits.save(digits.load(), model)


def seconds(call: Callable[[], object], folder: Path) -> str:
    shutil.rmtree(folder / "new", ignore_errors=True)
    began = time.perf_counter()
    with redirect_stdout(sys.stderr):
        call()
    return f"{time.perf_counter() - began:.3f}"


def show(cases: Iterator[Case], folder: Path) -> None:
    for name, size, job in cases:
        if callable(job):
            command, call = "", seconds(job, folder)
        else:
            command = seconds(lambda job=job: watch(*DIGITUS, *job), folder)
            call = seconds(lambda job=job: app(list(map(str, job)), standalone_mode=False), folder)
        print(f"| `{name}` | {size} | {command} | {call} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("rig", type=Path)
    parser.add_argument("mnist")
    options = parser.parse_args()
    print("| What | Samples | As a command | As a call |")
    with tempfile.TemporaryDirectory() as scratch:
        show(digit_cases(options.mnist, Path(scratch)), Path(scratch))  # first, as a user of that half has no torch
        show(keypoint_cases(options.run, options.rig, Path(scratch)), Path(scratch))
