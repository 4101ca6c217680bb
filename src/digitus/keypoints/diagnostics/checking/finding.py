"""One thing that was seen in a data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Level = Literal["ok", "warning", "error"]
NAMED = 5  # examples in a finding's text


@dataclass(frozen=True)
class Finding:
    level: Level  # a warning costs accuracy, and an error stops a command
    subject: str  # such as "labels" or "camera top"
    text: str  # what was seen
    advice: str = ""  # what to do; empty where all is well


def some_of(names: Sequence[object]) -> str:
    """List the first few names."""
    return ", ".join(map(str, names[:NAMED])) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
