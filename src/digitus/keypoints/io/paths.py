"""Finding files by the names that they had on Windows or macOS, where letter case does not count."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from digitus.keypoints.runtime.names import fold as fold

ON_WINDOWS = re.compile(r"[A-Za-z]:/|//")

log = logging.getLogger(__name__)


class Folder:
    """A folder, listed once, whose entries are found in any letter case."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: set[str] = set()
        with suppress(OSError, ValueError):  # whoever reads a file in it will say what is wrong
            self.names = set(os.listdir(path))  # noqa: PTH208
        self.folded: dict[str, str | None] | None = None
        self.inner: dict[str, Folder] = {}

    def spelling(self, name: str) -> str | None:
        """Return an entry's name as it is on disk, or None if there is none, or no telling which is meant."""
        if name in self.names:
            return name
        if self.folded is None:
            folded: dict[str, str | None] = {}
            for entry in self.names:
                folded[fold(entry)] = None if fold(entry) in folded else entry
            self.folded = folded
        return self.folded.get(fold(name))

    def folder(self, relative: str) -> Folder:
        if relative not in self.inner:
            self.inner[relative] = Folder(self.find(relative))
        return self.inner[relative]

    def split(self, relative: str) -> tuple[Folder, str]:
        above, slash, name = relative.rpartition("/")
        return (self.folder(above) if above else Folder(Path(slash)) if slash else self), name

    def find(self, relative: str) -> Path:
        """Return the path of what is at `relative`, or would be."""
        folder, name = self.split(relative)
        return folder.path / (folder.spelling(name) or name)

    def has(self, relative: str) -> bool:
        folder, name = self.split(relative)
        return folder.spelling(name) is not None

    def numbered(self, suffix: str) -> list[str]:
        """List the entries called `<number><suffix>`, less the suffix, passing over the likes of `.DS_Store`."""
        stems = (name.lower().removesuffix(suffix) for name in self.names if name.lower().endswith(suffix))
        return sorted({stem for stem in stems if stem.isdecimal()}, key=lambda stem: (int(stem), stem))


def moved_root(cell: str, beside: Folder) -> str:
    """Given a full path from a Windows machine, return its leading part that the table's folder now stands for."""
    if ON_WINDOWS.match(cell) and not Path(cell).exists():
        for slash in re.finditer("/+", cell):
            if beside.has(cell[slash.end() :]):
                log.info(f"Paths under {cell[: slash.end()]} are looked for in {beside.path}.")
                return cell[: slash.end()]
    return ""
