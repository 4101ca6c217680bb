"""What commands show: the library's messages as lines, its progress as a bar, and tables."""

import io
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 10  # where standard error is a file or a pipe, which cannot show a bar


class Console(logging.Handler):
    """Prints log records, and draws those of `digitus.progress.report`."""

    def __init__(self) -> None:
        super().__init__()
        self.bar: Progress | None = None
        self.job = ""
        self.began = self.printed = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            self.advance(*progress)
        else:
            print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)

    def advance(self, job: str, done: float, detail: str) -> None:
        now = time.monotonic()
        if job != self.job:
            self.clear()
            self.job, self.began, self.printed = job, now, now
        if done >= 1:
            self.clear()
            return
        minutes, seconds = divmod(round((now - self.began) * (1 - done) / max(done, 1e-3)), 60)
        detail = f"{minutes}:{seconds:02} left  {detail}".rstrip()
        if sys.stderr.isatty():
            self.bar = self.bar or start_bar(job)
            self.bar.update(self.bar.task_ids[0], completed=done, detail=detail)
        elif now - self.printed >= SECONDS_BETWEEN_LINES:
            print(f"{job} {done:4.0%}  {detail}", file=sys.stderr)
            self.printed = now

    def clear(self) -> None:
        if self.bar:
            self.bar.stop()
        self.bar, self.job = None, ""


def start_bar(job: str) -> Progress:
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=24),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
    )
    bar.add_task(job, total=1, detail="")
    bar.start()
    return bar


def tolerate_any_text() -> None:
    """Escape what the output's encoding lacks, as Windows' cp1252 does most alphabets, where printing would crash."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def is_first_process() -> bool:
    """Under torchrun, only the first process speaks."""
    return os.environ.get("RANK", "0") == "0"


def print_table(rows: list[list[str]], without: str) -> None:
    """Print rows in aligned columns, but for the column whose heading is `without`."""
    columns = [column for column in zip(*rows, strict=True) if column[0] != without]
    for row in zip(*([cell.rjust(max(map(len, column))) for cell in column] for column in columns), strict=True):
        print("  ".join(row).rstrip())


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the library's messages and progress for as long as the block runs."""
    log, console = logging.getLogger("digitus"), Console()
    level = log.level
    log.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    log.addHandler(console)
    try:
        yield
    finally:
        console.clear()
        log.removeHandler(console)
        log.setLevel(level)
