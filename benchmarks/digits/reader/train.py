"""Train the reader of pictures on composed pages, with the project's own layers and CTC.

    python benchmarks/digits/reader/train.py MNIST FONTS --out reader.safetensors [--gpu]

Some processes compose pages without pause, while one trains the finder and one the line network on the latest of
them. With --gpu the same code runs on CuPy's arrays. Follow it with calibrate.py. It needs `fork`, as on Linux.
"""

import argparse
import mmap
import multiprocessing
import os
import time
from pathlib import Path
from random import Random

import cv2
import learning
import numpy as np
from glyphs import Stock, gather
from numpy import ndarray as Array
from pages import compose
from threadpoolctl import threadpool_limits

import examples
from digitus import digits
from digitus.digits.ctc import BLANK
from digitus.digits.network import Network
from digitus.digits.pictures.weights import Weights, load_weights, save_weights

CREDIT = "Trained on pages composed from MNIST, by LeCun, Cortes and Burges (CC BY-SA 3.0), and from free fonts"
STARTED = time.monotonic()
FORK = multiprocessing.get_context("fork")


def shared(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return zeros that forked processes share."""
    return np.frombuffer(mmap.mmap(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)


class Rings:
    """The latest examples from each of several processes."""

    def __init__(self, dtype: np.dtype, writers: int, capacity: int) -> None:
        self.items, self.counts = shared((writers, capacity // writers), dtype), shared((writers,), np.int64)

    def put(self, writer: int, item: Array) -> None:
        self.items[writer, self.counts[writer] % self.items.shape[1]] = item
        self.counts[writer] += 1

    def sample(self, count: int, random: np.random.Generator) -> list[Array]:
        """Return each field of some random examples."""
        while self.counts.min() < 20:
            time.sleep(0.1)
        writers = random.integers(len(self.items), size=count)
        places = random.integers(np.minimum(self.counts, self.items.shape[1])[writers])
        return [self.items[name][writers, places] for name in self.items.dtype.names]


def produce(stock: Stock, seed: int, writer: int, tiles: Rings, rows: Rings, only: str | None) -> None:
    os.nice(0 if only == "finder" else 5)  # tiles take longer to make than to learn from
    random, mosaic, packer = Random(f"{seed} {writer}"), examples.Mosaic(), examples.Packer()
    while True:
        page = compose(stock, random)
        for scale in examples.scales(page, random) if only != "lines" else []:
            if (tile := mosaic.add(*examples.tile(page, scale, random))) is not None:
                tiles.put(writer, tile)
        for strip in examples.strips(page, random) if only != "finder" else []:
            if (row := packer.add(*strip)) is not None:
                rows.put(writer, row)


def fit(name: str, network: Network, rings: Rings, arguments: argparse.Namespace, taken: Array) -> None:
    """Train a network, and copy its parameters back to their shared memory after each twentieth of the run."""
    arrays, homes = np, network.parameters
    if arguments.gpu:
        os.environ["CUPY_TF32"] = "1"
        import cupy as arrays
    for layer in network.weighted:
        layer.weights, layer.biases = arrays.array(layer.weights), arrays.array(layer.biases)
    step = {"finder": learning.finder_step, "lines": learning.lines_step}[name]
    optimizer, random = learning.Muon(network.parameters), np.random.default_rng(arguments.seed)
    start, done, losses = time.monotonic(), 0.0, []
    while done < 1:
        loss, gradients = step(network, *map(arrays.asarray, rings.sample(arguments.batch_size, random)))
        taken += 1
        if taken[0] == 2:  # CuPy has compiled its kernels
            start = time.monotonic()
        optimizer.step(gradients, arguments.rate * float(min(taken[0] / 50, 1, (1 - done) / 0.7)))
        losses.append(loss)
        seconds, before = time.monotonic() - start, done
        done = max(
            int(taken[0]) / arguments.steps, seconds / max(arguments.seconds - (start - STARTED), 1) * (taken[0] > 2)
        )
        if int(20 * done) > int(20 * before):
            mean, losses = float(sum(losses)) / len(losses), []
            print(f"{name}: step {taken[0]}, {seconds:.0f} s, loss {mean:.4f}, {rings.counts.sum():,} made", flush=True)
            for home, parameter in zip(homes, network.parameters, strict=True):
                home[...] = parameter.get() if arguments.gpu else parameter


def font_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.[ot]tf") if not path.is_symlink())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist", help="a folder with MNIST's IDX files, or 'mnist' to download them")
    parser.add_argument("fonts", type=Path, help="a folder with fonts anywhere under it")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--init", type=Path, help="weights to start from")
    parser.add_argument("--only", choices=["finder", "lines"], help="leaves the other network as it is")
    parser.add_argument("--steps", type=int, default=10_000, help="for each network")
    parser.add_argument("--seconds", type=float, default=np.inf, help="shortens the schedule to end by then")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rate", type=float, default=1, help="scales the learning rates")
    parser.add_argument("--digits", type=int, default=60_000, help="how many of MNIST's to use")
    parser.add_argument("--keep", type=int, default=200_000, help="examples to hold for each network: 20 kB a pair")
    parser.add_argument("--width", type=float, default=1, help="scales the number of filters")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()

    cv2.setNumThreads(0)
    threadpool_limits(1)
    mnist, cores = digits.read(arguments.mnist, "train")[: arguments.digits], len(os.sched_getaffinity(0))
    with FORK.Pool(cores) as pool:
        stock = gather(mnist.pictures, mnist.known_labels, font_files(arguments.fonts), arguments.seed, pool.map)
    if arguments.init:
        weights = load_weights(arguments.init)
    else:
        random = np.random.default_rng(arguments.seed)
        finder = learning.build(learning.FINDER, 7, "sigmoid", random, arguments.width)
        weights = Weights(finder, learning.build(learning.LINES, BLANK + 5, "softmax", random, arguments.width))
    for layer in weights.finder.weighted + weights.lines.weighted:
        first = layer.parameters
        layer.weights, layer.biases = (shared(array.shape, array.dtype) for array in first)
        layer.weights[...], layer.biases[...] = first

    writers, taken = max(1, cores - 2), shared((2, 1), np.int64)
    tiles, rows = (Rings(dtype, writers, arguments.keep) for dtype in (examples.TILES, examples.ROWS))
    for writer in range(writers):
        work = (stock, arguments.seed, writer, tiles, rows, arguments.only)
        FORK.Process(target=produce, args=work, daemon=True).start()
    trainers = [
        FORK.Process(target=fit, args=(name, getattr(weights, name), rings, arguments, count))
        for name, rings, count in zip(("finder", "lines"), (tiles, rows), taken, strict=True)
        if arguments.only in (name, None)
    ]
    for trainer in trainers:
        trainer.start()
    earlier = weights.notes.get("runs", [])
    for trainer in trainers:
        running = True
        while running:
            trainer.join(20)
            running = trainer.is_alive()
            run = {"steps": taken.ravel().tolist(), "batch_size": arguments.batch_size, "rows": int(rows.counts.sum())}
            weights.notes = {"credit": CREDIT, "runs": [*earlier, run]}
            save_weights(weights, arguments.out)
    if any(trainer.exitcode for trainer in trainers):
        raise SystemExit(f"A network failed to train, and {arguments.out} holds the last that it saved.")


if __name__ == "__main__":
    main()
