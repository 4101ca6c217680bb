"""Training speed, against peers in the same run.

    python benchmarks/digits/speed.py MNIST EXERCISE.mat

Times to 98% are the median over seeds. They leave out loading and scoring, which are the same for all. A
peer that trains at a constant rate is scored four times an epoch and stopped when it first reaches 98%. A run
with a schedule cannot be stopped early, so it is repeated with one more epoch until it ends at 98% or above,
and only that last run is timed.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy import ndarray as Array
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_info

from digitus import digits
from digitus.digits.loop import fit
from digitus.digits.settings import choose

GOAL, MOST_EPOCHS = 0.98, 30
Pair = tuple[Array, Array]  # pixels (n, 784) and digits (n,)


def seconds(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def looped_iteration(thetas: list[Array], X: Array, y: Array, lr: float) -> float:
    """Take one step of the exercise's descent, a sample at a time, and return the cost."""
    theta1, theta2 = thetas
    cost, gradient1, gradient2 = 0.0, np.zeros_like(theta1), np.zeros_like(theta2)
    for x, target in zip(X, np.eye(10)[y], strict=True):
        a1 = np.concatenate([[1], x])
        a2 = np.concatenate([[1], 1 / (1 + np.exp(-(theta1 @ a1)))])
        h = 1 / (1 + np.exp(-(theta2 @ a2)))
        cost -= target @ np.log(h) + (1 - target) @ np.log(1 - h)
        delta3 = h - target
        delta2 = (theta2.T @ delta3 * a2 * (1 - a2))[1:]
        gradient2 += np.outer(delta3, a2)
        gradient1 += np.outer(delta2, a1)
    theta1 -= lr * gradient1 / len(X)
    theta2 -= lr * gradient2 / len(X)
    return cost / len(X)


def classic(path: str) -> None:
    samples = digits.read(path)
    X, y = samples.pictures.reshape(len(samples), -1), samples.known_labels.astype(int)
    thetas = [np.random.default_rng(0).uniform(-0.12, 0.12, shape) for shape in [(25, 401), (10, 26)]]
    looped = statistics.median(seconds(lambda: looped_iteration(thetas, X, y, 0.8)) for _ in range(7))
    settings = choose("classic", epochs=300)
    ours = statistics.median(seconds(lambda: fit(samples.pictures, y, 10, settings)) for _ in range(3)) / 300
    plain = statistics.median(seconds(lambda: digits.cost_and_gradients(thetas, X, y)) for _ in range(50))
    print(f"A classic iteration, looped over samples: {looped * 1e3:.0f} ms")
    for name, taken in {"vectorised in float64": plain, "digitus": ours}.items():
        print(f"A classic iteration, {name}: {taken * 1e3:.2f} ms, {looped / taken:.0f} times faster")


def stopped_early(step: Callable[[Array], object], accuracy: Callable[[], float], samples: int, seed: int) -> float:
    """Return the seconds that `step`, given a quarter of the samples at a time, takes to reach the goal."""
    random, total = np.random.default_rng(seed), 0.0
    for _ in range(MOST_EPOCHS):
        for quarter in np.array_split(random.permutation(samples), 4):
            total += seconds(partial(step, quarter))
            if accuracy() >= GOAL:
                return total
    return math.inf


def scikit_learn(train: Pair, test: Pair, seed: int) -> float:
    model = MLPClassifier((256,), random_state=seed)

    def step(chosen: Array) -> None:
        model.partial_fit(train[0][chosen], train[1][chosen], classes=range(10))

    return stopped_early(step, lambda: model.score(*test), len(train[0]), seed)


def pytorch(train: Pair, test: Pair, seed: int) -> float:
    """784-256-10 on tensors in memory, with fused AdamW and a one-cycle schedule."""
    x, y, test_x, test_y = map(torch.from_numpy, (*train, *test))
    for epochs in range(1, MOST_EPOCHS):
        torch.manual_seed(seed)
        began = time.perf_counter()
        model = torch.nn.Sequential(torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        steps = epochs * math.ceil(len(x) / 256)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.015, total_steps=steps, anneal_strategy="linear")
        for _ in range(epochs):
            for chosen in torch.randperm(len(x)).split(256):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x.index_select(0, chosen)), y[chosen]).backward()
                optimizer.step()
                schedule.step()
        taken = time.perf_counter() - began
        if (model(test_x).argmax(dim=1) == test_y).float().mean() >= GOAL:
            return taken
    return math.inf


def digitus(train: Pair, test: Pair, seed: int, recipe: str) -> float:
    for epochs in range(1, MOST_EPOCHS):
        model = digits.Classifier(recipe, epochs=epochs, seed=seed)
        taken = seconds(partial(model.fit, *train))
        if model.score(*test) >= GOAL:
            return taken
    return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mnist", help="a folder with MNIST's IDX files, or 'mnist' to download them")
    parser.add_argument("exercise", help="the exercise's 5,000 digits, a .mat file")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("BLAS kernels:", {pool["architecture"] for pool in threadpool_info() if "architecture" in pool})
    classic(arguments.exercise)

    parts = [digits.read(arguments.mnist, part) for part in ("train", "test")]
    train, test = ((part.pictures.reshape(len(part), -1), part.known_labels.astype(int)) for part in parts)
    runners = {
        "digitus --recipe quick": partial(digitus, recipe="quick"),
        "PyTorch": pytorch,
        "scikit-learn": scikit_learn,
    }
    times: dict[str, list[float]] = {name: [] for name in runners}
    for seed, name in itertools.product(range(arguments.seeds), runners):
        time.sleep(0.3)  # lets the last runner's threads stop spinning
        times[name].append(runners[name](train, test, seed))
    ours = statistics.median(next(iter(times.values())))
    for name, taken in times.items():
        median = statistics.median(taken)
        print(
            f"To 98%: {name:22} {median:5.2f} s ({min(taken):.2f} to {max(taken):.2f}), {median / ours:.1f} times ours"
        )


if __name__ == "__main__":
    main()
