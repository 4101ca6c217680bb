"""How library code tells whoever is listening how far a job has come."""

import logging

log = logging.getLogger("digitus.progress")


def report(job: str, done: float, detail: str = "") -> None:
    """Say that a share `done` (0 to 1) of `job` is finished. The command line draws this as a bar."""
    log.info("%s: %.0f%% %s", job, 100 * done, detail, extra={"progress": (job, done, detail)})
