"""The one rule for what a command may replace: a file that digitus wrote and nobody changed, or what the user allows.

Ground truth looks just like predictions, so no format can tell whose a file is. Each result gets a receipt instead:
its SHA-256, in an extended attribute that stays with the file, or where there are none, in the user's state folder.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from digitus.errors import InputError

ATTRIBUTE = "user.digitus.sha256"


def check_output(out: Path, inputs: Iterable[object] = (), overwrite: bool = False) -> None:
    """Refuse, before the work is done, a place where a file cannot be written or where one would be lost.

    The paths among `inputs` are never replaced. Call `note_written` once the file is in place.
    """
    if out.exists() and not out.is_file():
        raise InputError(
            f"{out} is a {'folder' if out.is_dir() else 'device or pipe'}. Give the name of a file to write."
        )
    if out.exists() and any(isinstance(x, str | Path) and Path(x).exists() and out.samefile(x) for x in inputs):
        raise InputError(f"{out} is one of the inputs, and would be lost. Give --out another name.")
    folder = next(parent for parent in out.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{out} cannot be written: {folder} is not a writable folder. Choose another place.")
    if out.exists() and out.stat().st_size and not (overwrite or is_ours(out)):
        raise InputError(
            f"{out} exists, and digitus did not write it, or it was changed since. "
            "Choose another --out, or pass --overwrite to replace it."
        )


def note_written(out: Path) -> None:
    """Let a later command replace this file, for as long as its content stays as it is now."""
    digest = digest_of(out)
    with suppress(OSError, AttributeError):  # Python has extended attributes only on Linux
        os.setxattr(out, ATTRIBUTE, digest)
        return
    with suppress(OSError):
        receipt(out).parent.mkdir(parents=True, exist_ok=True)
        receipt(out).write_bytes(digest)


def is_ours(out: Path) -> bool:
    noted = []
    with suppress(OSError, AttributeError):
        noted.append(os.getxattr(out, ATTRIBUTE))
    with suppress(OSError):
        noted.append(receipt(out).read_bytes())
    return bool(noted) and os.access(out, os.R_OK) and digest_of(out) in noted


def receipt(out: Path) -> Path:
    return (
        platformdirs.user_state_path("digitus")
        / "written"
        / hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:32]
    )


def digest_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
