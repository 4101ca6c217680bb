"""Checking where a result will go, before the work is done."""

import os
from collections.abc import Iterable
from pathlib import Path

from digitus.errors import InputError


def check_output(out: Path, inputs: Iterable[object]) -> None:
    """Refuse to write a file over a folder or over one of the paths among `inputs`, or where none can be written."""
    if out.exists() and not out.is_file():
        raise InputError(
            f"{out} is a {'folder' if out.is_dir() else 'device or pipe'}. Give the name of a file to write."
        )
    if out.exists() and any(isinstance(x, str | Path) and Path(x).exists() and out.samefile(x) for x in inputs):
        raise InputError(f"{out} is one of the inputs, and would be lost. Give --out another name.")
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{out} cannot be written: {folder} is not a writable folder. Choose another place.")
