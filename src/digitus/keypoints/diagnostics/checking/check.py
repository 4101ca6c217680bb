"""`check`: read the files, try a short training, and say what was found."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from PIL import Image

from digitus.errors import InputError
from digitus.files import atomic, cache_folder
from digitus.keypoints.diagnostics.checking import inventory
from digitus.keypoints.diagnostics.checking.finding import Finding, counted
from digitus.keypoints.diagnostics.checking.labels import SPOILT
from digitus.keypoints.diagnostics.checking.scan import Notebook, Scan, scan_files
from digitus.keypoints.diagnostics.checking.trial import Trial, try_training
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset, source_of
from digitus.keypoints.preprocess.cache import short_name
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.hardware import choose_device
from digitus.keypoints.training.preparation import choose_labels
from digitus.keypoints.training.settings import resolve
from digitus.outputs import check_output, note_written

READING_SHARE = 0.22  # of the time


@dataclass(frozen=True)
class Checkup:
    usable: bool  # whether no finding is an error
    verdict: str
    findings: list[Finding]
    bad_files: list[str]  # for each, a message with the file, the cause and the fix
    samples: int
    samples_read: int
    samples_tried: int
    rmse_mm: float | None  # of the trial, on held-out samples; None if there was no trial
    mean_rmse_mm: float | None  # of always giving the mean
    cameras: list[dict[str, object]]  # as in a run's cameras.json
    picture: Path | None


def check(
    data: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    keypoints: str | Sequence[str] | None = None,
    label_unit: str | None = None,
    minutes: float = 0.85,
    device: str = "auto",
    robot: str | PathLike[str] | None = None,
    overwrite: bool = False,
    started: float | None = None,
) -> Checkup:
    """Say whether `data` will work. The labels are drawn on each view in the PNG file `out`, or else in the cache.

    Bad files are findings. Only data that cannot be opened at all raises `InputError`.
    """
    settings = resolve(
        {"keypoints": keypoints, "minutes": minutes} | ({"label_unit": label_unit} if label_unit else {})
    )
    clock, path, notebook = Clock(started or time.monotonic(), 60 * minutes), Path(data), Notebook()
    picture = Path(out) if out else cache_folder() / "checks" / f"{short_name(path.resolve())}.png"
    if picture.suffix.lower() != ".png":
        raise InputError(f"{picture} does not name a PNG picture. End --out in .png.")
    check_output(picture, overwrite=overwrite or not out)
    device = str(choose_device(device.lower()))
    datasets, found = open_parts(path, notebook, robot)
    first = next(iter(datasets))
    datasets[first], settings = choose_labels(datasets[first], settings)
    unit, total = settings.label_unit, sum(map(len, datasets.values()))
    scans = {
        part: scan_files(dataset, notebook, READING_SHARE * clock.budget * max(len(dataset) / total, 0.1))
        for part, dataset in datasets.items()
    }
    scan, trial = next(iter(scans.values())), Trial()
    found += [inventory.coverage(one, part) for part, one in scans.items()]
    found += [finding for camera in scan.dataset.cameras for finding in inventory.describe_camera(scan, camera)]
    found += [*inventory.twins(scan), *inventory.describe_labels(scan.dataset, unit)]
    if "training" in scans:
        trial = try_training(scan, unit, clock.deadline(), device)
    else:
        found.append(Finding("warning", "model", "There is no training part, so only the files were checked."))
    if len(scans) == 2:
        found += inventory.compare_parts(*scans.values())
    if trial.sheet:
        save_picture(trial.sheet, picture)
    return conclude(scan, [*found, *notebook.oddities, *trial.findings], trial, picture if trial.sheet else None)


def open_parts(
    path: Path, notebook: Notebook, robot: str | PathLike[str] | None
) -> tuple[dict[str, Dataset], list[Finding]]:
    """Open the training part and the test part, of which one may be missing. A test part's fault is a finding."""
    train, test = source_of(path, "train"), source_of(path, "test")
    if train is None and test is not None:
        return {"test": open_dataset(path, "test", notebook, robot)}, []
    parts = {"training": open_dataset(path, "train", notebook, robot)}
    try:
        return parts | ({"test": open_dataset(path, "test", notebook, robot)} if test != train else {}), []
    except InputError as error:
        return parts, [Finding("error", "test part", "It cannot be opened.", str(error))]


def conclude(scan: Scan, found: list[Finding], trial: Trial, picture: Path | None) -> Checkup:
    bad_files = sorted((where + message for message, where in scan.notebook.places.items()), key=by_numbers)
    if bad_files:
        text = f"{counted(len(bad_files), 'file')} cannot be used. The trial went without them."
        found.append(Finding("error", "files", text, "Mend each as its message says, or remove its sample."))
    errors, warnings = (sum(finding.level == level for finding in found) for level in ("error", "warning"))
    if errors:
        verdict = f"This will not work yet: {counted(errors, 'error')} and {counted(warnings, 'warning')}."
    elif trial.rmse_mm is None or any(one.subject == "model" and one.level != "ok" for one in found):
        verdict = "The files can be used, but nothing shows yet that a model can learn from them."
    elif any(finding.subject == SPOILT for finding in found):
        verdict = "Some labels are spoilt. Mend them, or training will go without them."
    else:
        verdict = f"This will work, with {counted(warnings, 'warning')}." if warnings else "This will work."
    counts, scores = (len(scan.dataset), len(scan.rows), trial.samples), (trial.rmse_mm, trial.mean_rmse_mm)
    return Checkup(not errors, verdict, found, bad_files, *counts, *scores, trial.cameras, picture)


def by_numbers(text: str) -> str:
    """Sort row 2 before row 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), text)


def save_picture(sheet: Image.Image, path: Path) -> None:
    with atomic(path) as scratch:
        sheet.save(scratch, "PNG")
    note_written(path)
