"""Reading text, writing atomically, and where caches go."""

import codecs
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from digitus.errors import InputError, reading

BYTE_ORDER_MARKS = {(codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32", (codecs.BOM_LE, codecs.BOM_BE): "utf-16"}
OTHER_CACHE: ContextVar[Path | None] = ContextVar("cache", default=None)


def cache_folder() -> Path:
    """Return the folder for what can be made or fetched again."""
    return OTHER_CACHE.get() or Path(os.environ.get("DIGITUS_CACHE") or platformdirs.user_cache_dir("digitus"))


@contextmanager
def cache_in(folder: Path) -> Iterator[None]:
    """Give this thread another cache for as long as the block runs."""
    token = OTHER_CACHE.set(folder)
    try:
        yield
    finally:
        OTHER_CACHE.reset(token)


def read_text(path: Path) -> str:
    """Return a text file's content, in any of the encodings that editors and spreadsheets save."""
    with reading(path, "text"):
        return decode(path.read_bytes())


def decode(content: bytes) -> str:
    """Return the text in a file's bytes."""
    marked = [encoding for mark, encoding in BYTE_ORDER_MARKS.items() if content.startswith(mark)]
    try:
        return content.decode(marked[0] if marked else "utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a folder, which becomes `path` only if the block succeeds.

    A file replaces a file. A folder replaces nothing but an empty folder.
    """
    path = path.resolve()
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")  # keeps the suffix, which writers go by
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        for file in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}. Choose another place.") from error
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        elif scratch.exists():
            scratch.unlink()
