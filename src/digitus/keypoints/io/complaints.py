"""What a reader does about a file that is bad, or only odd."""

import logging
from collections.abc import Callable
from typing import TypeVar

from digitus.errors import InputError

T = TypeVar("T")

log = logging.getLogger(__name__)


class Complaints:
    """Stops at the first bad file, as every command but `check` does."""

    def bad(self, message: str, where: str = "") -> None:
        """`where` names the cell that led to the file."""
        raise InputError(where + message)

    def odd(self, subject: str, text: str, advice: str) -> None:
        log.warning(f"{subject}: {text} {advice}")

    def attempt(self, read: Callable[[], T], where: str = "") -> T | None:
        """Return what `read` gives, or None if its file is bad and that does not stop the command."""
        try:
            return read()
        except InputError as error:
            self.bad(str(error), where)
            return None


STRICT = Complaints()
