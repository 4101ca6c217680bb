"""Time the live loop, from raw frames to points, beside its peers.

    python benchmarks/live.py RUN DATA [--video RUN DATA] [--calls 100000]

RUN was trained on DATA. The peer of a call is the baseline's ResNet-50 in eager PyTorch, and that of `digitus predict`
is reading the files. The tracker gets the test frames in order, so it aims if they are a recording. --video takes a run
of rigs/video.json and its data, whose two 424×240 cameras are then fed at 848×480. --calls measures memory over that
many updates of a tracker.
Each result is printed as a line of JSON.
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import psutil
import torch
import torchvision
from processes import DIGITUS, output_of

import digitus
from digitus.keypoints.inference.export.inputs import feed
from digitus.keypoints.inference.predictor import Model
from digitus.keypoints.io.dataset import Dataset, Frame
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.models.pipeline import Pipeline
from digitus.keypoints.preprocess.timeline import timeline

ROUNDS = 5  # the contestants take turns, so that all meet the machine in the same moods
SAMPLES = 120
PAUSE = 2  # seconds between the last sample and the first again, which is no continuous motion

Call = Callable[[int], object]  # takes the call's number


def show(row: str, **figures: float) -> None:
    print(json.dumps({"row": row} | {name: round(float(value), 3) for name, value in figures.items()}), flush=True)


def milliseconds(call: Call, count: int, warm_up: int = 2) -> np.ndarray:
    ends = [time.perf_counter()]
    for number in range(warm_up + count):
        call(number)
        ends.append(time.perf_counter())
    return 1000 * np.diff(ends)[warm_up:]


def seconds(command: list[object], count: int = 1) -> float:
    return float(np.median(milliseconds(lambda _: output_of(*command), count, warm_up=0))) / 1000


def resnet(channels: int, outputs: int) -> Call:
    model = torchvision.models.resnet50(num_classes=outputs).eval()
    model.conv1 = torch.nn.Conv2d(channels, 64, 7, 2, 3, bias=False)
    images = torch.randn(1, channels, 224, 224)
    return torch.inference_mode()(lambda _: model(images))


def first_samples(dataset: Dataset, cameras: list[str]) -> list:
    return [dataset.read(row, cameras) for row in timeline(dataset).order[:SAMPLES]]


def as_arrays(samples: list) -> list:
    return [[np.stack([frame[kind] for frame in frames]) for kind in (0, 1)] for frames in samples]


def python_call(model: Model, samples: list) -> Call:
    arrays = as_arrays(samples)
    return lambda number: model.predict(*arrays[number % len(arrays)])


def tracker_call(model: Model, samples: list, threads: int) -> Call:
    tracker, arrays, numbers = digitus.Tracker(model.run, threads=threads), as_arrays(samples), itertools.count()

    def update(_: int) -> object:
        lap, place = divmod(number := next(numbers), len(arrays))
        return tracker.update(*arrays[place], time=number / 30 + lap * PAUSE)

    return update


def onnx_call(model: Model, samples: list, folder: Path, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(digitus.export(model.run, folder / "model.onnx").path, options)
    inputs = [feed(model.run.pipeline.config.views, [frames]) for frames in samples]
    return lambda number: session.run(None, inputs[number % len(inputs)])


def race(peer: Call, calls: dict[str, tuple[Call, float]]) -> None:
    """Each of `calls` comes with the ratio that it aims at."""
    times: dict[str, list[float]] = {name: [] for name in ("peer", *calls)}
    for _ in range(ROUNDS):
        times["peer"].extend(milliseconds(peer, 4, warm_up=1))
        for name, (call, _) in calls.items():
            times[name].extend(milliseconds(call, 60, warm_up=10))
            time.sleep(0.2)  # a library's idle threads spin for a while
    peer_ms = np.median(times["peer"])
    for name, (_, target) in calls.items():
        median, slow = np.percentile(times[name], [50, 99])
        show(name, ms=median, p99_ms=slow, resnet50_ms=peer_ms, times_faster=peer_ms / median, target=target)


def doubled(run: Path) -> Model:
    """Return a run's model for cameras of twice the width and height, whose frames it first halves."""
    opened = digitus.load(run).run
    config = opened.pipeline.config

    def twice(sizes: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return sizes and tuple(2 * size for size in sizes)

    views = tuple(
        replace(
            v, rgb_shape=twice(v.rgb_shape), depth_shape=twice(v.depth_shape), crop=twice(v.crop), shrink=2 * v.shrink
        )
        for v in config.views
    )
    pipeline = Pipeline(replace(config, views=views))
    pipeline.load_state_dict(opened.pipeline.state_dict())
    return Model(replace(opened, pipeline=pipeline))


def wide_cameras(run: Path, data: Path, peer: Call, folder: Path) -> None:
    model = doubled(run)
    samples = [
        [Frame(*(array.repeat(2, 0).repeat(2, 1) for array in frame[:2])) for frame in frames]
        for frames in first_samples(open_dataset(data, "test"), model.cameras)
    ]
    calls = {"ONNX": onnx_call(model, samples, folder, threads=1), "Tracker": tracker_call(model, samples, threads=1)}
    for name, call in calls.items():
        (median, slow), peer_ms = np.percentile(milliseconds(call, 500), [50, 99]), np.median(milliseconds(peer, 12))
        figures = {"ms": median, "p99_ms": slow, "resnet50_ms": peer_ms, "times_faster_at_p99": peer_ms / slow}
        show(f"{name}, one thread, two 848x480 cameras", **figures, target=78 / 8)


def command(run: Path, data: Path, dataset: Dataset, folder: Path) -> None:
    def read(row: int) -> None:
        dataset.read(row, dataset.cameras)

    reading = {}
    for threads in (torch.get_num_threads(), 1, torch.get_num_threads()):  # the first brings the files into memory
        with ThreadPoolExecutor(threads) as pool:
            began = time.perf_counter()
            list(pool.map(read, range(len(dataset))))
            reading[threads] = time.perf_counter() - began
    start_up = seconds([sys.executable, "-c", "import sys, digitus; digitus.predict, digitus.load(sys.argv[1])", run])
    whole = seconds([*DIGITUS, "predict", run, data, "--out", folder / "points.csv"])
    for threads, spent in reading.items():
        figures = {"s": whole, "start_up_s": start_up, "reading_s": spent, "reading_threads": threads}
        show("digitus predict", samples=len(dataset), **figures, times_reading=(whole - start_up) / spent, target=1.5)


def memory(call: Call, count: int) -> None:
    held = []
    for _ in range(10):
        milliseconds(call, count // 10, warm_up=0)
        held.append(psutil.Process().memory_info().rss / 1e6)
    show("memory", calls=count, after_a_tenth_mb=held[0], most_mb=max(held), last_mb=held[-1])


def measure(run: Path, data: Path, video: list[Path] | None, calls: int, folder: Path) -> None:
    model, dataset = digitus.load(run), open_dataset(data, "test")
    samples = first_samples(dataset, model.cameras)
    threads, peer = torch.get_num_threads(), resnet(4 * len(model.cameras), 3 * len(model.keypoints))
    python, onnx = python_call(model, samples), onnx_call(model, samples, folder, threads)
    tracker = tracker_call(model, samples, threads)
    race(peer, {"ONNX": (onnx, 25), "Python call": (python, 20), "Tracker": (tracker, 20)})
    if video:
        wide_cameras(*video, peer, folder)
    show("digitus export", s=seconds([*DIGITUS, "export", run, "--out", folder / "model.onnx"]), target=9)
    command(run, data, dataset, folder)
    show("digitus --help", s=seconds([*DIGITUS, "--help"], count=5), target=0.3)
    if calls:
        memory(tracker, calls)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--video", type=Path, nargs=2, metavar=("RUN", "DATA"))
    parser.add_argument("--calls", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        measure(**vars(parser.parse_args()), folder=Path(scratch))
