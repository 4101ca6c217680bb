"""Sharing work between cores.

The gradient of a batch is the mean of its parts' gradients, so each thread backpropagates one part. That
beats letting the BLAS share out each product: the work between products is shared too, and no thread spins
while it waits for another, which on a busy machine can make training fifty times slower.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

import numpy as np
from numpy import ndarray as Array

from digitus.digits.convolution import as_columns
from digitus.digits.network import Network

FEWEST_SAMPLES = 32  # in a part; with fewer, the threads mostly wait for Python's lock
FEWEST_JOBS = 4
MOST_THREADS = 8

Backpropagate = Callable[[Array, Array, float], tuple[float, list[Array]]]
Job = TypeVar("Job")
Result = TypeVar("Result")


@contextmanager
def workers() -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """Yield a pool of as many threads as the BLAS would use, and their number. Meanwhile the BLAS uses one."""
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    cores = min([MOST_THREADS, os.cpu_count() or 1, *(library["num_threads"] for library in blas.info())])
    with blas.limit(limits=1) if cores > 1 else nullcontext(), ThreadPoolExecutor(cores) as pool:
        yield pool, cores


def each[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Do jobs on all cores, unless they are too few to repay starting threads, and yield the results in order."""
    if len(jobs) < FEWEST_JOBS:
        yield from map(work, jobs)
        return
    with workers() as (pool, _):
        yield from pool.map(work, jobs)


@contextmanager
def sharing(network: Network) -> Iterator[Backpropagate]:
    """Yield `network.backpropagate` for pictures (m, height, width), run on all cores."""

    def part(x: Array, y: Array, decay: float) -> tuple[float, list[Array]]:
        with np.errstate(all="ignore"):  # the loop watches the cost instead
            return network.backpropagate(as_columns(x), y, decay)

    def backpropagate(x: Array, y: Array, decay: float) -> tuple[float, list[Array]]:
        count = max(1, min(cores, len(x) // FEWEST_SAMPLES))
        first, *rest = (slice(len(x) * index // count, len(x) * (index + 1) // count) for index in range(count))
        others = [pool.submit(part, x[some], y[:, some], decay) for some in rest]
        cost, gradients = part(x[first], y[:, first], decay)
        done = first.stop
        for some, other in zip(rest, others, strict=True):  # a running mean, as parts may differ by a sample
            other_cost, other_gradients = other.result()
            share, done = (some.stop - done) / some.stop, some.stop
            cost += share * (other_cost - cost)
            for gradient, change in zip(gradients, other_gradients, strict=True):
                change -= gradient
                change *= share
                gradient += change
        return cost, gradients

    with workers() as (pool, cores):
        yield backpropagate
