"""Measure digitus and the peer on the same sets, one after the other, given the same time.

    python benchmarks/keypoints.py WORK --hand wonik_allegro/right_hand.xml --real DATA

Rigs are rendered into WORK once. DATA holds the real sets; docs/benchmarks.md says where to get them and the hand.
digitus runs as a user would run it, from an empty cache. Each result is added to WORK/results.jsonl, and one that is
there already is not measured again, so a benchmark that was stopped goes on. Delete the file to start afresh.
"""

import argparse
import csv
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from processes import DIGITUS, output_of, watch
from sets import UNITS, rms, test_part

from digitus.keypoints.geometry.metrics import MILLIMETRES, score
from digitus.keypoints.inference.batch import apply
from digitus.keypoints.runs.folder import open_run

HERE = Path(__file__).parent
SETS = ["clean", "rough", "video", "dark", "mixed", "far", "crowd", "kitchen", "hands"]
STRONGEST_FORM = {"kitchen": "best", "hands": "best"}  # of the peer; on rigs it is `small`
RECIPES = {"digitus": "default", "baseline": "baseline"}
KEY = ("set", "who", "minutes", "seed")


class Job(NamedTuple):
    set: str
    minutes: float
    seed: int
    contestants: Sequence[str]  # "digitus", its "baseline" recipe, the "peer" in its strongest form, or another form


def camera_errors(run: Path, rig: Path, labels: np.ndarray) -> list[float | None]:
    """Return each view's mean distance, in pixels, between the labels under its found and its true camera."""
    points = labels.reshape(-1, 3)

    def pixels(matrix: list[list[float]]) -> np.ndarray:
        lifted = np.c_[points, np.ones(len(points))] @ np.transpose(matrix)
        return lifted[:, :2] / lifted[:, 2:]

    found = [camera["matrix"] for camera in json.loads((run / "cameras.json").read_text())]
    pairs = zip(found, json.loads((rig / "true_cameras.json").read_text()), strict=True)
    return [ours and round(np.linalg.norm(pixels(ours) - pixels(true), axis=1).mean(), 2) for ours, true in pairs]


def submitted_ids(run: Path, course: Path) -> list[str]:
    """Predict the course's real test samples, check that the file is a valid submission, and return its ids."""
    output_of(*DIGITUS, "predict", run, course, "--out", run / "submission.csv")
    header, *rows = csv.reader((run / "submission.csv").read_text().splitlines())
    assert header == ["ID", *(f"FINGER_POS_{number}" for number in range(1, 13))]
    assert np.isfinite(np.array(rows, float)).all()
    return [row[0] for row in rows]


def measure_digitus(who: str, name: str, data: Path, minutes: float, seed: int, options: argparse.Namespace) -> dict:
    unit, run = UNITS.get(name, "m"), options.work / "runs" / f"{name}-{minutes:g}-{seed}"
    run = run if who == "digitus" else run.with_name(f"{run.name}-{who}")
    with tempfile.TemporaryDirectory(dir=options.work) as cache:
        os.environ["DIGITUS_CACHE"] = cache
        settings = [
            "--recipe",
            RECIPES[who],
            "--minutes",
            minutes,
            "--seed",
            seed,
            "--label-unit",
            unit,
            "--device",
            "cpu",
        ]
        result: dict = watch(*DIGITUS, "train", data, "--out", run, "--overwrite", *settings)
    dataset, labels = test_part(data)
    seen, _ = apply(open_run(run), dataset)
    error, sigma = seen.points - labels, np.linalg.norm(seen.sigma, axis=-1)
    doubted = sigma > np.quantile(sigma, 0.9)
    result |= asdict(score(seen.points, labels, unit)) | {
        "within_two_sigma": np.mean(abs(error) < 2 * seen.sigma),
        "doubted_tenth": rms(error[doubted]) / rms(error[~doubted]),
        "false_alarms": seen.faults.any(1).mean(),
    }
    if (data / "true_cameras.json").exists():  # which are those before any bump
        result["camera_error_px"] = camera_errors(run, data, labels)
    if name == "clean" and options.real:
        result["course_ids"] = submitted_ids(run, options.real / "course")
    return result


def measure_peer(form: str, name: str, data: Path, minutes: float, seed: int) -> dict:
    form = STRONGEST_FORM.get(name, "small") if form == "peer" else form
    result = json.loads(output_of(sys.executable, HERE / "peer.py", form, data, 60 * minutes, "--seed", seed))
    return {"rmse_mm": result["rmse"] * MILLIMETRES[UNITS.get(name, "m")]}


def locate(name: str, options: argparse.Namespace) -> Path:
    """Return a set's folder, rendering it if it is a rig that is not there yet."""
    if not (rig := HERE / "rigs" / f"{name}.json").exists():
        return (options.real or sys.exit(f"{name} needs --real")) / name
    if not (options.work / name / "true_cameras.json").exists():
        hand = options.hand or sys.exit(f"Rendering {name} needs --hand")
        output_of(sys.executable, HERE / "render.py", rig, options.work / name, "--hand", hand)
    return options.work / name


def measure(jobs: Sequence[Job], options: argparse.Namespace) -> list[dict]:
    """Run the jobs whose results are not in the log, and return all that it then holds."""
    options.work.mkdir(parents=True, exist_ok=True)
    folders, log = {job.set: locate(job.set, options) for job in jobs}, options.work / "results.jsonl"
    log.touch()
    results = {tuple(map(one.get, KEY)): one for one in map(json.loads, log.read_text().splitlines())}
    for name, minutes, seed, contestants in jobs:
        for who in contestants:
            if (key := (name, who, minutes, seed)) not in results:
                job = who, name, folders[name], minutes, seed
                result = measure_digitus(*job, options) if who in RECIPES else measure_peer(*job)
                results[key] = dict(zip(KEY, key, strict=True)) | result
                with log.open("a") as file:
                    print(json.dumps(results[key]), file=file)
    return list(results.values())


def print_table(results: list[dict]) -> None:
    print(
        "| Set | Who | Minutes | Seed | RMSE | Peer | Ratio | Median | 95% | In 2 sigma | Doubted | Alarms | s | GB |"
    )
    for ours in (result for result in results if result["who"] in RECIPES):
        alike = [one for one in results if all(one[key] == ours[key] for key in ("set", "minutes", "seed"))]
        peer = min((one["rmse_mm"] for one in alike if one["who"] not in RECIPES), default=np.nan)
        figures = [ours["minutes"], ours["seed"], ours["rmse_mm"], peer, peer / ours["rmse_mm"], ours["median_mm"]]
        figures += [ours["p95_mm"], 100 * ours["within_two_sigma"], ours["doubted_tenth"], 100 * ours["false_alarms"]]
        cells = [*(f"{figure:.3g}" for figure in figures), str(ours["seconds"]), str(ours["memory_gb"])]
        print("|", " | ".join([ours["set"], ours["who"], *cells]), "|")


def add_places(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("work", type=Path, help="a folder for the rendered rigs (up to 5 GB each) and the runs")
    parser.add_argument("--hand", type=Path, help="right_hand.xml of MuJoCo Menagerie's wonik_allegro")
    parser.add_argument("--real", type=Path, help="the folder that holds kitchen, hands and course")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_places(parser)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--who", nargs="+", default=["digitus", "peer"], help="also baseline, or the peer's forms")
    parser.add_argument("--minutes", type=float, nargs="+", default=[5])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    cases = itertools.product(options.sets, options.minutes, options.seeds)
    print_table(measure([Job(*case, options.who) for case in cases], options))


if __name__ == "__main__":
    main()
