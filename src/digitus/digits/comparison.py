"""`digitus digits compare`: one training for each combination of settings."""

import logging
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from digitus import grid
from digitus.digits.data import Data, Samples, read
from digitus.digits.settings import OPTIONS, Settings, choose
from digitus.digits.training import run
from digitus.errors import DivergedError, InputError
from digitus.outputs import check_output, note_written
from digitus.tables import write_csv

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One combination, over all its seeds. Figures are of the runs that finished, and NaN if none did."""

    varied: dict[str, Any]
    accuracy: float = math.nan  # the mean
    lowest: float = math.nan
    highest: float = math.nan
    cost: float = math.nan
    seconds: float = math.nan
    scored_on: str = ""  # 'training' or 'held-out'
    diverged: int = 0  # runs
    costs: list[float] = field(default_factory=list, repr=False)  # during each epoch of the first run


COLUMNS = ["accuracy", "lowest", "highest", "cost", "seconds", "scored_on", "diverged"]


def compare(
    data: Data, out: str | Path, vary: grid.Vary, seeds: int = 1, *, overwrite: bool = False, **options: Any
) -> list[Trial]:
    """Train every combination of `vary` with `seeds` seeds. Write `results.csv` and `costs.png` in the folder `out`.

    `vary` is `["lr=0.1,2"]` or `{"lr": [0.1, 2]}`. `options` are `train`'s, and hold for every run.
    """
    from digitus.plots import plot_curves  # matplotlib is slow to import

    if seeds < 1:
        raise InputError(f"--seeds is {seeds}. It must be 1 or more.")
    plans = [(varied, choose(**{**options, **varied})) for varied in grid.expand(vary, OPTIONS)]
    samples = read(data, "train")
    table, plot = Path(out) / "results.csv", Path(out) / "costs.png"
    for file in (table, plot):
        check_output(file, samples.files, overwrite)
    trials: list[Trial] = []
    for varied, settings in plans:
        log.info("Trying %s (%d of %d)", grid.describe(varied), len(trials) + 1, len(plans))
        trials.append(try_out(samples, varied, settings, seeds))
        rows = [[*map(str, trial.varied.values()), *(getattr(trial, name) for name in COLUMNS)] for trial in trials]
        write_csv(table, [*varied, *COLUMNS], rows)  # each time, so that an interrupted comparison leaves its results
        note_written(table)
    curves = {grid.describe(x.varied): (range(1, len(x.costs) + 1), x.costs) for x in distinct(trials)}
    plot_curves(plot, curves, "Epoch", "Cost on the training set")
    note_written(plot)
    return trials


def try_out(samples: Samples, varied: dict[str, Any], settings: Settings, seeds: int) -> Trial:
    """Train one combination with each seed."""
    runs = []
    for seed in range(settings.seed, settings.seed + seeds):
        try:
            runs.append(run(samples, replace(settings, seed=seed)))
        except DivergedError:
            log.warning("%s diverged with seed %d.", grid.describe(varied), seed)
    if not runs:
        return Trial(varied, diverged=seeds)
    figures = np.array([(x.score.accuracy, x.score.cost, x.seconds) for x in runs])
    accuracy, cost, seconds = figures.mean(axis=0).round(6).tolist()
    lowest, highest = np.quantile(figures[:, 0], [0, 1]).round(6).tolist()
    scored_on = "held-out" if runs[0].held_out else "training"
    return Trial(varied, accuracy, lowest, highest, cost, seconds, scored_on, seeds - len(runs), runs[0].costs)


def distinct(trials: list[Trial]) -> list[Trial]:
    """Return the trials with a curve of their own. At a constant rate, a short run is the start of a longer one."""
    return [
        trial
        for trial in trials
        if trial.costs and not any(x.costs[:-1][: len(trial.costs)] == trial.costs for x in trials)
    ]
