"""From a dataset's files to the preprocessor's pictures, on all cores."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.io.dataset import Dataset, match_names
from digitus.keypoints.preprocess.preprocessor import Preprocessor, gather

CHUNK = 8  # rows a job: enough to spread Python's cost, few enough to stay in the processor's cache
DIGEST = "U16"


@dataclass(frozen=True)
class Decoded:
    """Some of a dataset's rows, as pictures."""

    rows: np.ndarray  # (M,) in the dataset
    pictures: Tensor  # (M, V, H, W, 4) uint8
    present: Tensor  # (M, V) bool
    digests: np.ndarray  # (M,) text that knows a sample by its content, whatever its id or layout


def decoder(dataset: Dataset, preprocessor: Preprocessor) -> Callable[[np.ndarray], Decoded]:
    """Return a function that decodes rows."""
    names = [view.name for view in preprocessor.views]
    cameras = [dataset.cameras[place] for place in match_names(names, dataset.cameras, "camera", dataset.source)]

    def decode(rows: np.ndarray) -> Decoded:
        rgb, depth, present = gather(preprocessor.views, [dataset.read(row, cameras) for row in rows])
        pictures = preprocessor(rgb, depth)
        sparse = pictures.numpy().view(np.uint32)[:, :, ::3, ::3]
        digests = np.array([hashlib.sha256(sample.tobytes()).hexdigest() for sample in sparse], DIGEST)
        return Decoded(rows, pictures, present, digests)

    return decode


def in_threads[T](work: Callable[[np.ndarray], T], rows: np.ndarray) -> Iterator[T]:
    """Yield the results for a few rows at a time, in order. Each core takes whole jobs, just ahead of the reader."""
    waiting: deque[Future[T]] = deque()
    with thread_pool() as (pool, cores):
        for start in range(0, len(rows), CHUNK):
            waiting.append(pool.submit(work, rows[start : start + CHUNK]))
            if len(waiting) > 2 * cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@contextmanager
def thread_pool() -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """Yield a pool with a thread for each of torch's, and their count. In them, torch keeps to one."""
    cores = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield pool, cores
    finally:
        torch.set_num_threads(cores)
