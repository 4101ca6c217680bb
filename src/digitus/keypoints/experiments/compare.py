"""`compare`: a grid of runs on one split, ranked by their held-out error."""

import json
import logging
import math
import os
import statistics
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote

from digitus import grid
from digitus.errors import DivergedError, InputError
from digitus.files import atomic
from digitus.keypoints.api import train
from digitus.keypoints.geometry.metrics import best_check
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.runs.folder import DESCRIPTION
from digitus.keypoints.training.preparation import calibrate, choose_labels, decode, stabilise, synchronise
from digitus.keypoints.training.settings import Settings, merge, read_config, resolve
from digitus.keypoints.training.state import require_workable
from digitus.outputs import check_output, note_written
from digitus.plots import plot_curves
from digitus.tables import write_csv

SHARED = {
    "seed",
    "split",
    "merge_validation",
    "label_unit",
    "keypoints",
}  # by all runs, or their errors would not be comparable
FIGURES = ["rmse_mm", "lowest_mm", "highest_mm", "best_epoch", "epochs_run", "seconds", "diverged"]

log = logging.getLogger(__name__)
History = list[dict[str, float]]


@dataclass(frozen=True)
class Trial:
    """One combination of settings, over its seeds. The figures are NaN if every seed diverged."""

    varied: dict[str, Any]
    rmse_mm: float  # held out, at the end: the mean over the seeds that finished, then the least and the most
    lowest_mm: float
    highest_mm: float
    best_epoch: float  # these three are means too
    epochs_run: float
    seconds: float
    diverged: int  # seeds
    histories: list[History]


def compare(
    data: str | PathLike[str],
    out: str | PathLike[str],
    vary: grid.Vary = (),
    *,
    seeds: int = 1,
    config: str | PathLike[str] | None = None,
    robot: str | PathLike[str] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[Trial]:
    """Train every combination of `vary`, or of the `[vary]` table of `config`, and return them best first.

    The other options are `train`'s. Runs that `out` already holds are finished, or skipped if they are finished.
    """
    folder, filed = Path(out), read_config(Path(config)) if config else {}
    filed_grid = filed.pop("vary", ())
    combinations = grid.expand(vary or filed_grid, [name for name in Settings.model_fields if name not in SHARED])
    options = merge(filed, options)
    cells = [resolve(merge(options, combination)) for combination in combinations]
    if seeds < 1:
        raise InputError(f"--seeds is {seeds}. Give 1 or more.")
    if cells[0].merge_validation:
        raise InputError("compare ranks runs by their held-out error, so it cannot merge the validation samples.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("compare runs in one process. Start it without torchrun or accelerate launch.")
    for settings in cells:
        require_workable(settings)

    dataset, first = choose_labels(open_dataset(Path(data), "train", robot=robot), cells[0])
    cells = [settings.model_copy(update={"label_unit": first.label_unit}) for settings in cells]
    table, plot = folder / "results.csv", folder / "curves.png"
    for file in (table, plot):
        check_output(file, [dataset.source], overwrite)
    trials: list[Trial] = []
    for combination, settings in zip(combinations, cells, strict=True):
        if settings.minutes:  # or the first run would pay for filling the cache, and the others would not
            calibrate(stabilise(synchronise(decode(dataset, settings), settings), settings), settings)
        histories: list[History] = []
        for seed in range(settings.seed, settings.seed + seeds):
            name = grid.describe(combination | {"seed": seed})
            log.info(f"Run {len(trials) * seeds + len(histories) + 1} of {len(cells) * seeds}: {name}")
            place = folder / quote(name.replace(" ", ","), safe="=,+")
            histories.append(attempt(Path(data), place, settings.model_dump() | {"seed": seed}, dataset.digest()))
        trials.append(summarise(combination, histories))
    trials.sort(key=lambda trial: (math.isnan(trial.rmse_mm), trial.rmse_mm))
    rows = ([*trial.varied.values(), *(getattr(trial, name) for name in FIGURES)] for trial in trials)
    write_csv(table, [*combinations[0], *FIGURES], rows)
    note_written(table)
    draw(plot, trials, "seconds" if cells[0].minutes else "epoch")
    note_written(plot)
    return trials


def attempt(data: Path, folder: Path, options: dict[str, Any], digest: str) -> History:
    """Return a run's history, which is empty if it diverged, now or when it was last tried in the same way."""
    marker, what = folder / "diverged.json", json.dumps([digest, options])
    if marker.exists() and marker.read_text() == what:
        return []
    afresh = marker.exists() and not (folder / DESCRIPTION).exists()  # what diverged in another way is of no use
    marker.unlink(missing_ok=True)
    try:
        return train(data, folder, resume=not afresh, overwrite=afresh, **options).history()
    except DivergedError as error:
        log.warning(str(error))
        with atomic(marker) as scratch:
            scratch.write_text(what)
        return []


def summarise(combination: dict[str, Any], histories: list[History]) -> Trial:
    finished = [history for history in histories if history]
    errors = [history[-1]["held_out_rmse_mm"] for history in finished] or [math.nan]
    means = [(best_check(history)["epoch"], history[-1]["epoch"], history[-1]["seconds"]) for history in finished]
    best, epochs, seconds = map(statistics.fmean, zip(*(means or [(math.nan,) * 3]), strict=True))
    diverged = len(histories) - len(finished)
    return Trial(
        combination, statistics.fmean(errors), min(errors), max(errors), best, epochs, seconds, diverged, finished
    )


def draw(path: Path, trials: list[Trial], axis: str) -> None:
    def mean(histories: list[History], name: str) -> list[float]:
        return [statistics.fmean(row[name] for row in rows) for rows in zip(*histories, strict=False)]

    curves = {
        grid.describe(trial.varied): (mean(trial.histories, axis), mean(trial.histories, "held_out_rmse_mm"))
        for trial in trials
        if trial.histories
    }
    plot_curves(path, curves, axis, "held-out RMSE (mm)")
