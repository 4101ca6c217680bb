"""The order in which rows are decoded. A video's frame costs all those since its keyframe, so order is everything."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

import numpy as np

from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.decoding import CHUNK, in_threads, thread_pool

STRETCH = 128  # rows that a core takes at a time, and as many more as there are before the next keyframe
LEVELS = 1024  # of priority
RUN_UP = 16  # frames that may be decoded, on average, to reach each of a few that are only looked at


def in_order[T](
    work: Callable[[np.ndarray], T], dataset: Dataset, rows: np.ndarray, deadline: float = math.inf, fewest: int = 0
) -> Iterator[T]:
    """Yield the results for a few rows at a time, in no set order, reading each stream from start to end.

    `rows` are by priority. If not all can be done by `deadline`, the last are left out, but `fewest` are always done,
    and some of each recording.
    """
    if dataset.frame_numbers is None:
        for count, result in enumerate(in_threads(work, rows), 1):
            yield result
            if count * CHUNK >= fewest and time.monotonic() > deadline:
                return
        return
    while len(rows):  # again only if a slow start left time over
        plan = Plan(dataset, rows, deadline, fewest)
        yield from in_lanes(work, [plan.chunks(places) for places in plan.stretches])
        if time.monotonic() > deadline or not plan.taken.any():
            return
        rows, fewest = rows[~np.isin(rows, plan.rows[plan.taken])], 0


def in_lanes[T](work: Callable[[np.ndarray], T], lanes: list[Iterator[np.ndarray]]) -> Iterator[T]:
    """Work on as many lanes at once as there are cores, and on each lane's jobs one after another."""
    waiting = deque(lanes)
    running: dict[Future[T], Iterator[np.ndarray]] = {}
    with thread_pool() as (pool, cores):
        done: set[Future[T]] = set()
        while waiting or running or done:
            while waiting and len(running) < cores:
                if (rows := next(lane := waiting.popleft(), None)) is not None:
                    running[pool.submit(work, rows)] = lane
            yield from (job.result() for job in done)
            done = wait(running, return_when=FIRST_COMPLETED).done
            waiting.extendleft(running.pop(job) for job in done)


class Plan:
    """Hands out rows in the order of their frames, passing over as many of the least as the pace so far requires."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, deadline: float, fewest: int) -> None:
        recordings, numbers, run_ups = (one[rows] for one in frame_places(dataset))
        order = np.lexsort((numbers, recordings))
        self.rows, recordings, self.deadline, self.began = rows[order], recordings[order], deadline, time.monotonic()
        starts, self.costs = groups_of_pictures(recordings, numbers[order], run_ups[order])
        ranks = np.argsort(np.argsort(-worth(1 / (order + CHUNK), self.costs, starts), stable=True))
        self.levels = ranks * LEVELS // len(rows)
        self.left = np.bincount(self.levels, self.costs, LEVELS)  # frames to decode, by level
        self.spent, self.taken = 0.0, np.zeros(len(rows), bool)

        self.certain = np.zeros(len(rows), bool)
        parts = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(recordings)) + 1)
        for places in parts if fewest else ():
            self.certain[places[np.argsort(ranks[places])[: math.ceil(fewest * len(places) / len(rows))]]] = True
        firsts = np.flatnonzero(starts)
        apart = (np.diff(recordings[firsts]) != 0) | (np.diff(firsts // STRETCH) != 0)
        self.stretches = np.split(np.arange(len(rows)), firsts[1:][apart])

    def chunks(self, places: np.ndarray) -> Iterator[np.ndarray]:
        while len(places):
            chosen = np.flatnonzero(self.certain[places] | (self.levels[places] < self.affordable()))[:CHUNK]
            passed, rest = np.split(places, [chosen[-1] + 1 if len(chosen) == CHUNK else len(places)])
            np.subtract.at(self.left, self.levels[passed], self.costs[passed])
            self.taken[taken := places[chosen]] = True
            if len(taken):
                yield self.rows[taken]
            self.spent, places = self.spent + self.costs[taken].sum(), rest

    def affordable(self) -> int:
        """Return how many levels there is time for."""
        now = time.monotonic()
        if now > self.deadline or not self.spent or self.deadline == math.inf:
            return 0 if now > self.deadline else LEVELS
        frames = self.spent * (self.deadline - now) / max(now - self.began, 1e-6)
        return int(np.searchsorted(self.left.cumsum(), frames, "right"))


def frame_places(dataset: Dataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's recording, its frame's number there, and the longest run-up among its streams."""
    assert dataset.frame_numbers is not None and dataset.groups is not None
    places = {recording.name: place for place, recording in enumerate(dataset.recordings)}
    owners = np.array([places[group] for group in dataset.groups])
    run_ups, order = np.zeros(len(dataset), int), np.argsort(owners, stable=True)
    for rows in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        recording = dataset.recordings[owners[rows[0]]]
        for kind, streams in enumerate((recording.colour, recording.depth)):
            for camera in streams.keys() & set(dataset.cameras):
                numbers = dataset.frame_numbers[rows, dataset.cameras.index(camera), kind]
                run_ups[rows] = np.maximum(run_ups[rows], streams[camera].run_ups()[numbers] * (numbers >= 0))
    return owners, np.array([int(name.rpartition("/")[2]) for name in dataset.ids]), run_ups


def groups_of_pictures(
    recordings: np.ndarray, numbers: np.ndarray, run_ups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For rows in order, mark those that are decoded from a keyframe, and count the frames that each one adds."""
    steps = np.where(np.diff(recordings, prepend=-1) == 0, np.diff(numbers, prepend=0), np.iinfo(int).max)
    return steps > run_ups, np.minimum(steps, run_ups + 1)


def worth(values: np.ndarray, costs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the best value for a decoded frame among the runs, from a keyframe on, that include each row."""
    groups, firsts = starts.cumsum() - 1, np.flatnonzero(starts)
    value, cost = (one.cumsum() - (one.cumsum() - one)[firsts][groups] for one in (values, costs))
    ranks, apart = np.unique(value / cost, return_inverse=True)[1], groups * len(values)
    return np.asarray(np.maximum.accumulate((ranks - apart)[::-1])[::-1] + apart)


def few_of(dataset: Dataset, rows: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` of the rows, well spread and quick to read in the order given.

    Where keyframes are far apart, they come from a few whole runs between two, which still show all of a motion.
    """
    if dataset.frame_numbers is not None and len(rows) > count:
        recordings, numbers, run_ups = (one[rows] for one in frame_places(dataset))
        order = np.lexsort((numbers, recordings))
        groups = groups_of_pictures(recordings[order], numbers[order], run_ups[order])[0].cumsum() - 1
        rows = rows[order]
        if (usual := run_ups.mean()) > RUN_UP:
            some = max(2, round(count * RUN_UP / (2 * usual)))
            rows = rows[np.isin(groups, groups[((np.arange(some) + 0.5) * len(rows) / some).astype(int)])]
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]
