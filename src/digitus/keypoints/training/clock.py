"""The wall time of a run."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    started: float  # of `time.monotonic`
    budget: float = math.inf  # seconds

    @property
    def timed(self) -> bool:
        return self.budget < math.inf

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def deadline(self, share: float = 1) -> float:
        """Return the moment by which this share of the budget is spent."""
        return self.started + share * self.budget

    def after(self, share: float) -> float:
        """Return the moment by which this share of what is left is spent."""
        now = time.monotonic()
        return now + share * (self.deadline() - now)


UNTIMED = Clock(time.monotonic())


@dataclass(frozen=True)
class Reserve:
    """The time that a timed run leaves for what its caller does next."""

    seconds: float = 0.0
    predictions: int = 0  # of one sample each, whose time the run measures
