"""The errors that are a user's to fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Bad input or usage. The message names the file, the cause and the fix."""


class DivergedError(InputError):
    """Training blew up, which a lower rate usually cures."""


class StoppedError(RuntimeError):
    """Training was asked to stop, and did so at a checkpoint."""


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    """Turn whatever a parsing library raises about a file into an error that names the file."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing. Restore it, or correct the path.") from None
    except Exception as error:  # libraries raise almost anything on a damaged file
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(
            f"{path} cannot be read as {expected}: {cause}. If it is cut short or damaged, copy it again."
        ) from error
