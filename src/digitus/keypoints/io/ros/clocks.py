"""A bag's two times for each message: the stamp of its sender, and when the recorder received it."""

from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from digitus.keypoints.io.capture import Omissions

OTHER_CLOCK = 2.0  # seconds; no message is on its way for that long, while unsynchronised clocks differ by anything


@dataclass
class Track:
    """The messages of one topic, or those parts of them that are about one thing."""

    topic: str
    stamps: array[int] = field(default_factory=lambda: array("q"))
    receipts: array[int] = field(default_factory=lambda: array("q"))
    numbers: array[float] = field(default_factory=lambda: array("d"))

    def __len__(self) -> int:
        return len(self.stamps)

    def add(self, stamp: int, received: int, numbers: Any) -> None:
        self.receipts.append(received % (1 << 63))
        self.stamps.append(stamp)
        self.numbers.extend(numbers)

    @property
    def values(self) -> np.ndarray:
        return np.array(self.numbers).reshape(len(self), -1)

    @property
    def is_stamped(self) -> bool:
        """Some drivers leave the stamp at zero, or set it only once."""
        return len(set(self.stamps)) > len(self) / 4 and any(self.stamps)


class Clock:
    """Puts topics on the clock of a reference, in seconds. Stamps are used where they can be: they have no jitter."""

    def __init__(self, tracks: list[Track], source: object, omissions: Omissions) -> None:
        self.source, self.omissions, self.told = source, omissions, set[str]()
        self.reference = next((track for track in tracks if track.is_stamped), None)
        track = self.reference or tracks[0]
        receipts = np.array(track.receipts)
        stamps = np.array(track.stamps) if self.reference else receipts
        order = np.flatnonzero(stamps)[np.argsort(receipts[stamps != 0], stable=True)] if stamps.any() else [0]
        self.first_stamp, self.first_receipt = stamps[order[0]], receipts[order[0]]
        self.receipts = (receipts[order] - self.first_receipt) / 1e9
        self.drifts = (stamps[order] - self.first_stamp) / 1e9 - self.receipts  # a simulator's clock has its own pace

    def times(self, track: Track) -> np.ndarray:
        received = (np.array(track.receipts) - self.first_receipt) / 1e9
        received += np.interp(received, self.receipts, self.drifts)
        if not track.is_stamped:
            self.tell(track, "has no stamps, so the times of receipt are used")
            return received
        stamps, stamped = (np.array(track.stamps) - self.first_stamp) / 1e9, np.array(track.stamps) != 0
        if abs(apart := float(np.median((stamps - received)[stamped]))) > OTHER_CLOCK and self.reference:
            self.tell(track, f"is stamped {apart:+,.1f} s from {self.reference.topic}, and is moved to its clock")
            stamps -= apart
        return np.where(stamped, stamps, received)

    def tell(self, track: Track, text: str) -> None:
        if track.topic not in self.told:
            self.omissions.add("clocks", f"In {self.source}, {track.topic} {text}.")
        self.told.add(track.topic)
