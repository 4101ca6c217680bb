"""Reproduce the default model's figures in docs/benchmarks.md, and its plot. It takes about three hours on two cores.

    python benchmarks/reproduce.py WORK --hand wonik_allegro/right_hand.xml --real DATA

What WORK holds already is not measured again, so a benchmark that was stopped goes on.
"""

import argparse
import sys
from pathlib import Path

from keypoints import HERE, Job, add_places, locate, measure, print_table
from matplotlib.figure import Figure
from processes import output_of

from digitus.plots import save_figure

BOTH, OURS = ("digitus", "peer"), ("digitus",)
OTHER_RIGS = ("dark", "mixed", "far", "crowd")
JOBS = [
    *(Job(name, 5, 0, BOTH) for name in ("clean", "rough", "video", "kitchen", "hands")),
    *(Job("clean", 5, seed, OURS) for seed in (1, 2)),
    *(Job("rough", 40 / 60, seed, OURS) for seed in (0, 1, 2)),
    Job("clean", 1, 0, BOTH),
    *(Job(name, 1, 0, OURS) for name in ("hands", *OTHER_RIGS)),
    *(Job(name, 3, 0, ("peer",)) for name in OTHER_RIGS),
    *(Job(name, 20, 0, OURS) for name in ("clean", "hands")),
    Job("clean", 3, 0, ("baseline",)),
]
STYLES = {"digitus": "C0o-", "peer": "C1s-", "baseline": "C3D"}
CEILING_MM = 50
TITLES = {"clean": "clean (simulated rig)", "hands": "hands (real photographs)"}


def plot(results: list[dict], path: Path) -> None:
    """Draw each set's error against the wall time. Lines join the runs of seed 0, and other seeds are crosses."""
    figure = Figure((9, 3.8), layout="constrained")
    panels = figure.subplots(1, len(TITLES), sharex=True, sharey=True)
    for axes, (name, title) in zip(panels, TITLES.items(), strict=True):
        for who, style in STYLES.items():
            runs = [run for run in results if (run["set"], run["who"]) == (name, who)]
            first, others = (
                sorted((run.get("seconds", 60 * run["minutes"]) / 60, run["rmse_mm"]) for run in some)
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
    add_places(parser)
    parser.add_argument("--mnist", default="mnist", help="a folder of its files, in place of a download")
    options = parser.parse_args()
    results, work = measure(JOBS, options), options.work
    print_table(results)
    plot(results, work / "error-by-time.png")
    run, (clean, video, kitchen) = work / "runs/clean-5-0", (locate(n, options) for n in ("clean", "video", "kitchen"))
    for script, arguments in {
        "step": [clean, "--compile"],
        "scale": [clean],
        "faults": [run, clean, "--samples", 200, "--others", video, kitchen],
        "live": [run, clean, "--video", work / "runs/video-5-0"],
        "breadth": [run, clean, options.mnist],
    }.items():
        if not (kept := work / f"{script}.txt").exists():
            kept.write_text(output_of(sys.executable, HERE / f"{script}.py", *arguments))
        print(kept.read_text())


if __name__ == "__main__":
    main()
