"""Sharing the processor with other programs.

Torch's threads wait for one another after every operation, so a single busy core makes a step many times slower than
it would be with one thread fewer. The number of threads changes how sums round, so only timed runs may adapt it.
"""

import time

import torch

WINDOW_SECONDS = 1.5
REST_SECONDS = 20


class ThreadTuner:
    """Tries fewer threads when the process is not getting its cores, and all of them again now and then."""

    def __init__(self) -> None:
        self.most = torch.get_num_threads()
        self.before: tuple[int, float] | None = None  # during a trial: the threads and the speed to beat
        self.resting_until = 0.0
        self.began, self.cpu_began, self.steps = time.monotonic(), time.process_time(), 0

    def stepped(self) -> None:
        self.steps += 1
        now, threads = time.monotonic(), torch.get_num_threads()
        if now - self.began < WINDOW_SECONDS:
            return
        speed, cores = self.steps / (now - self.began), (time.process_time() - self.cpu_began) / (now - self.began)
        if self.before:
            torch.set_num_threads(threads if speed > self.before[1] else self.before[0])
            self.before, self.resting_until = None, now + REST_SECONDS
        elif now >= self.resting_until and (threads < self.most or cores < threads - 0.4):
            self.before = threads, speed
            torch.set_num_threads(self.most if threads < self.most else max(1, int(cores)))
        self.began, self.cpu_began, self.steps = now, time.process_time(), 0
