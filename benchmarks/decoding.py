"""Time from a set of videos to cached samples, against PyAV's bare decoding of the same frames on the same cores.

The longer set is the same recordings under further names. Each measurement has a process and an empty cache of its own.
"""

import argparse
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import av
import psutil


def bare(path: Path) -> int:
    """Decode a video to RGB arrays."""
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        converter = av.video.reformatter.VideoReformatter()
        return sum(
            converter.reformat(frame, format="rgb24", threads=1).to_ndarray().ndim == 3
            for frame in container.decode(video=0)
        )


def watch_memory(peak: list[int]) -> None:
    while True:
        memory = psutil.Process().memory_info()
        peak[0] = max(peak[0], memory.rss - getattr(memory, "shared", 0))  # the mapped cache is the system's to drop
        time.sleep(0.1)


def measure(data: Path, times: int) -> str:
    import torch

    from digitus.files import cache_in
    from digitus.keypoints.io.layouts import open_dataset
    from digitus.keypoints.io.sampling import sample
    from digitus.keypoints.training.preparation import decode
    from digitus.keypoints.training.settings import Settings

    torch.set_num_threads(cores := os.process_cpu_count() or 1)
    threading.Thread(target=watch_memory, args=(peak := [0],), daemon=True).start()
    with tempfile.TemporaryDirectory() as cache, cache_in(Path(cache)):
        began, used = time.perf_counter(), time.process_time()
        recordings = []
        for copy in range(times):
            for one in open_dataset(data, "train").recordings:  # a shifted log, since a repeated one would be left out
                log = replace(one.log, times=one.log.times + copy * 0.002)
                recordings.append(replace(one, name=f"{copy}-{one.name}", log=log))
        dataset = sample(data, recordings)
        count = len(decode(dataset, Settings()).decoded.rows)
        ours, our_cpu = time.perf_counter() - began, time.process_time() - used
    videos = list(dict.fromkeys(path for _, path in dataset.files)) * times
    began, used = time.perf_counter(), time.process_time()
    with ThreadPoolExecutor(cores) as pool:
        frames = sum(pool.map(bare, videos))
    share = count * len(dataset.cameras) / frames
    theirs, their_cpu = share * (time.perf_counter() - began), share * (time.process_time() - used)
    return (
        f"{times}x, {count:,} of {len(dataset):,} samples on {cores} cores: {ours:.1f} s against {theirs:.1f} "
        f"({ours / theirs:.2f}); CPU {our_cpu:.1f} s against {their_cpu:.1f} ({our_cpu / their_cpu:.2f}); "
        f"peak memory {peak[0] / 1e6:.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a LeRobot set, or folders of videos")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="the lengths, as multiples of the set")
    options = parser.parse_args()
    for times in options.times:
        with ProcessPoolExecutor(1) as process:
            print(process.submit(measure, options.data, times).result())
