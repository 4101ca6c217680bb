"""Reproduce the default model's figures in docs/benchmarks.md, and its plot. It takes about six hours on two cores.

    python benchmarks/reproduce.py WORK --real DATA --hand right_hand.xml --arm so101_new_calib.xml --sleap PYTHON

What WORK holds already is not measured again, so a benchmark that was stopped goes on.
"""

import argparse
import sys
from pathlib import Path

from keypoints import add_options, print_table, run_jobs, stored
from matplotlib.figure import Figure
from methods import OURS, Job, usual_rivals
from processes import output_of
from sets import HERE, locate

from digitus.plots import save_figure


def contest(name: str, minutes: float, seed: int = 0) -> list[Job]:
    return [Job(name, method, minutes, seed) for method in ("digitus", *usual_rivals(name))]


OTHER_RIGS = ("dark", "mixed", "far", "crowd")
JOBS = [
    *(job for name in ("franka", "g1") for seed in (0, 1, 2) for job in contest(name, 2, seed)),
    *(job for name in ("arm", "arm2", "planar", "stereo", "video", "crowd") for job in contest(name, 2)),
    *(job for name in ("clean", "rough", "video", "kitchen", "hands") for job in contest(name, 5)),
    *(Job("clean", "digitus", 5, seed) for seed in (1, 2)),
    *(Job("rough", "digitus", 40 / 60, seed) for seed in (0, 1, 2)),
    *contest("clean", 1),
    *(Job(name, "digitus", 1, 0) for name in ("hands", *OTHER_RIGS)),
    *(Job(name, "small", 3, 0) for name in OTHER_RIGS),
    *(Job(name, "digitus", 20, 0) for name in ("clean", "hands")),
    Job("clean", "baseline", 3, 0),
]
STYLES = {"digitus": "C0o-", "best rival": "C1s-", "baseline": "C3D"}
CEILING_MM = 50
TITLES = {"clean": "clean (simulated rig)", "hands": "hands (real photographs)"}


def contestants(results: list[dict]) -> list[dict]:
    """Keep our runs, and of the rivals' the best for each set, time and seed, placed at its training time."""
    rivals = sorted((run for run in results if run["method"] not in OURS), key=lambda run: -run["rmse_mm"])
    best = {(run["set"], run["minutes"], run["seed"]): run for run in rivals}.values()
    ours = [run for run in results if run["method"] in OURS]
    return ours + [run | {"method": "best rival", "seconds": run["training_seconds"]} for run in best]


def plot(results: list[dict], path: Path) -> None:
    """Draw each set's error against the wall time. Lines join the runs of seed 0, and other seeds are crosses."""
    figure = Figure((9, 3.8), layout="constrained")
    panels = figure.subplots(1, len(TITLES), sharex=True, sharey=True)
    for axes, (name, title) in zip(panels, TITLES.items(), strict=True):
        for who, style in STYLES.items():
            runs = [run for run in contestants(results) if (run["set"], run["method"]) == (name, who)]
            first, others = (
                sorted((run["seconds"] / 60, run["rmse_mm"]) for run in some)
                for some in ([run for run in runs if run["seed"] == 0], [run for run in runs if run["seed"]])
            )
            if first:
                minutes, errors = zip(*first, strict=True)
                label = f"{who} (off the scale)" if max(errors) > CEILING_MM else who
                axes.plot(minutes, [min(error, CEILING_MM) for error in errors], style, label=label)
            if others:
                axes.plot(*zip(*others, strict=True), f"{style[:2]}x", label="other seeds")
        axes.set(title=title, xlabel="wall time on two cores (minutes)", ylabel="test RMSE (mm)", xscale="log")
        axes.set_yscale("log")
        for axis, ticks in ((axes.xaxis, [1, 2, 5, 10, 20]), (axes.yaxis, [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50])):
            axis.set_ticks(ticks, map(str, ticks))
            axis.set_ticks([], minor=True)
        axes.grid(alpha=0.25)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_options(parser)
    parser.add_argument("--mnist", default="mnist", help="a folder of its files, in place of a download")
    options = parser.parse_args()
    failed, work = run_jobs(JOBS, options), options.work
    print_table(results := stored(options))
    if failed:
        sys.exit(f"Failed: {', '.join(job.name for job in failed)}")
    plot(results, work / "error-by-time.png")
    clean, video, kitchen = (locate(name, options) for name in ("clean", "video", "kitchen"))
    run, video_run = (work / options.results / f"{name}-digitus-5-0/run" for name in ("clean", "video"))
    for script, arguments in {
        "step": [clean, "--compile"],
        "scale": [clean],
        "faults": [run, clean, "--samples", 200, "--others", video, kitchen],
        "live": [run, clean, "--video", video_run, video],
        "breadth": [run, clean, options.mnist],
    }.items():
        if not (kept := work / f"{script}.txt").exists():
            kept.write_text(output_of(sys.executable, HERE / f"{script}.py", *arguments))
        print(kept.read_text())


if __name__ == "__main__":
    main()
