"""Measure digitus and the peer on the same sets, one after the other, given the same time.

    python benchmarks/keypoints.py WORK --hand wonik_allegro/right_hand.xml --real DATA

Rigs are rendered into WORK once. DATA holds the real sets; docs/benchmarks.md says where to get them and the hand.
digitus runs as a user would run it, from an empty cache. Each result is printed as a line of JSON.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

HERE = Path(__file__).parent
DIGITUS = [sys.executable, "-m", "digitus"]
STRONGEST_FORM = {"kitchen": "best", "hands": "best"}  # of the peer; on rigs it is `small`
UNITS = {"hands": ("mm", 1)}  # the labels' unit, and the millimetres in it; elsewhere metres


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def watch(*command: object) -> dict[str, float]:
    """Run a command, and return its wall time and its peak memory, mapped files aside."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen(list(map(str, command)), stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return {"seconds": round(time.monotonic() - began, 1), "memory_gb": round(peak / 1e9, 2)}


def camera_errors(run: Path, rig: Path) -> list[float | None]:
    """Return each view's mean distance, in pixels, between the test labels under its found and its true camera."""
    points = np.loadtxt(rig / "test_labels.csv", delimiter=",", skiprows=1)[:, 1:].reshape(-1, 3)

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


def measure(name: str, data: Path, options: argparse.Namespace) -> dict[str, object]:
    unit, millimetres = UNITS.get(name, ("m", 1000))
    run, is_rig = options.work / "runs" / name, (data / "true_cameras.json").exists()
    result: dict[str, object] = {"set": name, "minutes": options.minutes, "seed": options.seed}
    with tempfile.TemporaryDirectory(dir=options.work) as cache:
        os.environ["DIGITUS_CACHE"] = cache
        settings = ["--minutes", options.minutes, "--seed", options.seed, "--label-unit", unit, "--device", "cpu"]
        result |= watch(*DIGITUS, "train", data, "--out", run, "--overwrite", *settings)
    labels = ["--labels", data / "test_labels.csv"] if is_rig else []
    result["digitus"] = ours = json.loads(output_of(*DIGITUS, "evaluate", run, data, "--json", *labels))
    if name == "clean":  # the true cameras are those before any bump
        result["camera_error_px"] = camera_errors(run, data)
        if options.real:
            result["course_ids"] = submitted_ids(run, options.real / "course")
    errors = {}
    for form in [STRONGEST_FORM.get(name, "small")] if options.forms is None else options.forms:
        peer = output_of(sys.executable, HERE / "peer.py", form, data, 60 * options.minutes, "--seed", options.seed)
        errors[form] = json.loads(peer)["rmse"] * millimetres
    if errors:
        result |= {"peer_rmse_mm": errors, "ratio": round(min(errors.values()) / ours["rmse_mm"], 2)}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="a folder for the rendered rigs (3.5 GB each) and the runs")
    parser.add_argument("--hand", type=Path, help="right_hand.xml of MuJoCo Menagerie's wonik_allegro")
    parser.add_argument("--real", type=Path, help="the folder that holds kitchen, hands and course")
    parser.add_argument("--sets", nargs="+", default=["clean", "rough", "kitchen"])
    parser.add_argument("--forms", nargs="*", help="the peer's forms to run; by default, the strongest for each set")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    folders = {}
    for name in options.sets:
        if (rig := HERE / "rigs" / f"{name}.json").exists():
            folders[name] = options.work / name
            if not (folders[name] / "true_cameras.json").exists():
                hand = options.hand or parser.error(f"rendering {name} needs --hand")
                output_of(sys.executable, HERE / "render.py", rig, folders[name], "--hand", hand)
        else:
            folders[name] = (options.real or parser.error(f"{name} needs --real")) / name
    for name, folder in folders.items():
        print(json.dumps(measure(name, folder, options)), flush=True)


if __name__ == "__main__":
    main()
