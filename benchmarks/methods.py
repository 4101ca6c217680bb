"""The methods that are compared. Each trains in a process of its own, and is scored from its file of predictions."""

import argparse
import csv
import json
import os
import sys
import tempfile
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import peer
from processes import DIGITUS, output_of, watch
from sets import HERE, MOVING, RIGS, ROBOTS, UNITS, Set, cameras_for_rival, is_arm, rms, test_part

import digitus
from digitus.keypoints.geometry.metrics import score
from digitus.keypoints.io.predictions import read_labels
from digitus.keypoints.runs.folder import open_run

OURS = {"digitus": [], "baseline": ["--recipe", "baseline"]}
SLEAP = ["sleap-unet", "sleap-resnet"]
METHODS = [*OURS, *peer.FORMS, *SLEAP]
PREDICTIONS = "predictions.csv"


class Job(NamedTuple):
    set: str
    method: str
    minutes: float
    seed: int

    @property
    def name(self) -> str:
        return f"{self.set}-{self.method}-{self.minutes:g}-{self.seed}"

    @property
    def possible(self) -> bool:
        return not (self.method in SLEAP and self.set in MOVING)


def usual_rivals(name: str) -> list[str]:
    """The peer's `spatial` form and sleap-nn, and where earlier trials found one, the peer's strongest other form."""
    if name in MOVING:
        return ["spatial", "best"]
    return ["spatial", "sleap-unet", *([] if name in ROBOTS or is_arm(name) else ["small"])]


def measure(job: Job, one: Set, folder: Path, options: argparse.Namespace) -> dict:
    """Train a method, keep what it makes in `folder`, and return its figures."""
    result = (run_digitus if job.method in OURS else run_rival)(job, one, folder, options)
    test, labels = test_part(one.table)
    points = read_labels(folder / PREDICTIONS, test.ids, test.keypoints)
    if unanswered := int((np.isfinite(labels) & ~np.isfinite(points)).any((1, 2)).sum()):
        raise ValueError(f"{folder / PREDICTIONS} has no answer for {unanswered} of the {len(test)} test samples.")
    return result | asdict(score(points, labels, UNITS.get(job.set, "m")))


def run_rival(job: Job, one: Set, folder: Path, options: argparse.Namespace) -> dict:
    given = [one.table, 60 * job.minutes, "--out", folder / PREDICTIONS, "--seed", job.seed]
    given += ["--label-lead", RIGS.get(job.set, {}).get("label_lead_frames", 0)]
    if job.method in SLEAP:
        command = [options.sleap, HERE / "pose_tool.py", job.method.removeprefix("sleap-"), *given]
        command += ["--cameras", cameras_for_rival(one, options.work)]
    else:
        command = [sys.executable, HERE / "peer.py", job.method, *given, *(["--moving"] if job.set in MOVING else [])]
    with (folder / "output.txt").open("w") as output:
        result = watch(*command, output=output)
    return result | json.loads((folder / "output.txt").read_text().splitlines()[-1])


def run_digitus(job: Job, one: Set, folder: Path, options: argparse.Namespace) -> dict:
    settings = [*OURS[job.method], "--minutes", job.minutes, "--seed", job.seed, "--device", "cpu"]
    with tempfile.TemporaryDirectory(dir=options.work) as cache:
        os.environ["DIGITUS_CACHE"] = cache
        result: dict = watch(*DIGITUS, "train", one.data, "--out", folder / "run", *settings)
    run, (test, labels) = open_run(folder / "run"), test_part(one.table)
    with warnings.catch_warnings(action="ignore", category=digitus.CameraWarning):
        seen = digitus.predict(run, one.data, folder / PREDICTIONS, uncertainty=True)
    places = {row[0]: place for place, row in enumerate(read_csv(folder / PREDICTIONS)[1:])}
    rows = [places[name] for name in test.ids]
    scored = np.ix_(rows, [run.pipeline.config.keypoints.index(name) for name in test.keypoints])
    error, sigma = seen.points[scored] - labels, seen.sigma[scored]
    by_doubt = error.reshape(-1, 3)[np.linalg.norm(sigma, axis=-1).argsort(None, stable=True)]
    rest, doubted = np.split(by_doubt, [int(0.9 * len(by_doubt))])
    result |= {
        "held_out_rmse_mm": None if run.error_unknown else run.held_out and run.held_out.rmse_mm,
        "within_two_sigma": float(np.mean((abs(error) < 2 * sigma)[np.isfinite(error)])),
        "doubted_tenth": rms(doubted) / rms(rest),
        "false_alarms": float(seen.faults[rows].any(1).mean()),
    }
    if (one.data / "true_cameras.json").exists():  # which are those before any bump
        result["camera_error_px"] = camera_errors(run.folder, one.data, labels)
    if job.set == "clean" and options.real:
        result["course_ids"] = submitted_ids(run.folder, options.real / "course")
    return result


def read_csv(path: Path) -> list[list[str]]:
    return list(csv.reader(path.read_text().splitlines()))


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
    header, *rows = read_csv(run / "submission.csv")
    assert header == ["ID", *(f"FINGER_POS_{number}" for number in range(1, 13))]
    assert np.isfinite(np.array(rows, float)).all()
    return [row[0] for row in rows]
