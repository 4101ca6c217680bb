"""Measure digitus and its rivals on the same sets, one after the other, given the same time.

    python benchmarks/keypoints.py WORK --real DATA --sleap SLEAP/bin/python --sets franka g1 --minutes 2 --seeds 0 1 2

docs/benchmarks.md describes the sets and the rivals, and says where to get the data and the robots' meshes. digitus
runs as a user would run it: on the recordings as they stand, with default settings and an empty cache.

Rigs are rendered and recordings unpacked into WORK before anything is timed. Each result is kept with its predictions
in WORK/results/SET-METHOD-MINUTES-SEED as it finishes, and is not measured again. So the benchmark can be run in
pieces, and the table always shows all that is stored for the sets named.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import peer
import timm
import torch
from methods import METHODS, OURS, SLEAP, Job, measure, usual_rivals
from sets import HERE, NAMES, Set, add_places, cameras_for_rival, prepare

RESULT = "result.json"
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_places(parser)
    parser.add_argument("--sleap", type=Path, help="the Python of an environment with sleap-nn")
    parser.add_argument("--results", default="results", help="the folder in WORK that keeps the results")
    parser.add_argument("--threads", type=int, default=os.process_cpu_count(), help="for each method (default: all)")


def processor(threads: int) -> str:
    name, instructions = torch.cpu.get_capabilities()["cpu_name"], torch.backends.cpu.get_cpu_capability()
    return (
        f"{name}, {instructions}, {'with' if peer.BFLOAT16 else 'no'} bfloat16, {threads} thread{'s' * (threads > 1)}"
    )


def commit() -> str:
    return subprocess.run(["git", "describe", "--always", "--dirty"], cwd=HERE, capture_output=True).stdout.decode()[
        :-1
    ]


def stored(options: argparse.Namespace) -> list[dict]:
    results = [json.loads(path.read_text()) for path in (options.work / options.results).glob(f"*/{RESULT}")]
    return sorted(results, key=lambda r: (NAMES.index(r["set"]), r["minutes"], METHODS.index(r["method"]), r["seed"]))


def prepare_all(jobs: Sequence[Job], options: argparse.Namespace) -> dict[str, Set]:
    """Do all that the jobs need and that is not timed."""
    sets = {name: prepare(name, options) for name in dict.fromkeys(job.set for job in jobs)}
    for job in jobs:
        if job.method in SLEAP:
            cameras_for_rival(sets[job.set], options.work)
    if jobs:
        timm.create_model(peer.BACKBONE, pretrained=True)  # downloads the weights
    return sets


def run_jobs(jobs: Sequence[Job], options: argparse.Namespace, again: bool = False) -> list[Job]:
    """Run the jobs that have no stored result, and return those that failed."""
    results, failed = options.work / options.results, []
    jobs = [job for job in jobs if again or not (results / job.name / RESULT).exists()]
    if not options.sleap and any(job.method in SLEAP for job in jobs):
        sys.exit("sleap-nn needs --sleap, the Python of its environment. docs/benchmarks.md says how to make one.")
    sets = prepare_all(jobs, options)
    os.environ.update(dict.fromkeys(THREAD_LIMITS, str(options.threads)))
    for number, job in enumerate(jobs):
        left = sum(later.minutes for later in jobs[number:])
        print(f"{job.name}: {number + 1} of {len(jobs)}, with {left:.3g} minutes of training to go", file=sys.stderr)
        scratch = results / ".running" / job.name  # so that a failure leaves an earlier result in place
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        result = job._asdict() | {"processor": processor(options.threads), "commit": commit()}
        try:
            result |= measure(job, sets[job.set], scratch, options)
        except (subprocess.CalledProcessError, ValueError) as error:
            print(f"{job.name} failed: {error}", file=sys.stderr)
            failed.append(job)
            continue
        (scratch / RESULT).write_text(json.dumps(result, indent=1))
        shutil.rmtree(results / job.name, ignore_errors=True)
        scratch.rename(results / job.name)
        print(f"{job.name}: RMSE {result['rmse_mm']:.3g} mm, median {result['median_mm']:.3g} mm", file=sys.stderr)
    return failed


def best_rival(ours: dict, results: list[dict]) -> tuple[float, str] | None:
    """Return the least RMSE, as a mean over its seeds, of the rivals that had the same set, time and processor."""
    errors = defaultdict(list)
    for result in results:
        if result["method"] not in OURS and all(result[key] == ours[key] for key in ("set", "minutes", "processor")):
            errors[result["method"]].append(result["rmse_mm"])
    return min(((float(np.mean(seeds)), method) for method, seeds in errors.items()), default=None)


def cells_of(result: dict, results: list[dict]) -> dict[str, str]:
    cells = {key.capitalize(): str(result[key]) for key in ("set", "method", "seed")}
    cells |= {"Minutes": f"{result['minutes']:.3g}", "RMSE": f"{result['rmse_mm']:.3g}"}
    cells |= {"Median": f"{result['median_mm']:.3g}", "95%": f"{result['p95_mm']:.3g}"}
    ours = dict.fromkeys(["Best rival ÷ ours", "In 2 sigma", "Held out", "Doubted", "Alarms"], "")
    if result["method"] in OURS:
        best, held_out = best_rival(result, results), result["held_out_rmse_mm"]
        ours = {
            "Best rival ÷ ours": f"{best[0] / result['rmse_mm']:.3g} ({best[1]})" if best else "",
            "In 2 sigma": f"{result['within_two_sigma']:.1%}",
            "Held out": "unknown" if held_out is None else f"{held_out:.3g}",
            "Doubted": f"{result['doubted_tenth']:.2g}",
            "Alarms": f"{result['false_alarms']:.1%}",
        }
    cost = {"Wall s": f"{result['seconds']:.0f}", "CPU s": f"{result['cpu_seconds']:.0f}"}
    return cells | ours | cost | {"GB": str(result["memory_gb"]), "Commit": result["commit"]}


def print_table(results: list[dict]) -> None:
    """Print a Markdown table for each processor."""
    for name in dict.fromkeys(result["processor"] for result in results):
        rows = [cells_of(result, results) for result in results if result["processor"] == name]
        lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        print(f"\n{name}. Errors are in mm.\n")
        for line in lines:
            print("|", " | ".join(map(str.ljust, line, widths, strict=True)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_options(parser)
    parser.add_argument("--sets", nargs="+", choices=NAMES, help="(default: franka, g1 and arm; with --show, all)")
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=[*METHODS, "rivals"],
        default=["digitus", "rivals"],
        help="`rivals` stands for those that are usual on each set (default: digitus rivals)",
    )
    parser.add_argument("--minutes", type=float, nargs="+", default=[2.0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prepare", action="store_true", help="only render, unpack, calibrate and download")
    mode.add_argument("--again", action="store_true", help="measure these anew, and replace their stored results")
    mode.add_argument("--show", action="store_true", help="only print what is stored")
    options = parser.parse_args()
    names = options.sets or (NAMES if options.show else ["franka", "g1", "arm"])
    jobs = [
        Job(name, method, minutes, seed)
        for minutes, seed, name, word in itertools.product(options.minutes, options.seeds, names, options.methods)
        for method in (usual_rivals(name) if word == "rivals" else [word])
    ]
    jobs = [job for job in dict.fromkeys(jobs) if job.possible]
    if options.prepare:
        prepare_all(jobs, options)
        return
    failed = [] if options.show else run_jobs(jobs, options, options.again)
    print_table([result for result in stored(options) if result["set"] in names])
    if failed:
        sys.exit(f"Failed: {', '.join(job.name for job in failed)}")


if __name__ == "__main__":
    main()
