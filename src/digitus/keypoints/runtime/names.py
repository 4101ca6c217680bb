"""Matching the names of cameras and keypoints, as people spell them."""

import unicodedata
from collections.abc import Sequence

from digitus.errors import InputError


def fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()  # macOS stores accents apart from their letters


def find_name(name: object, cameras: Sequence[str], asker: object) -> int:
    """Return a camera's place, in any letter case."""
    folded = [fold(camera) for camera in cameras]
    if fold(str(name)) not in folded:
        raise InputError(
            f"{asker} has a camera {name!r}, which is not among {list(cameras)}. They are matched by name."
        )
    return folded.index(fold(str(name)))
