"""The run folder. `docs/formats.md` describes its files."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import tomli_w
import torch
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from torch import nn

from digitus.errors import InputError, reading
from digitus.files import atomic
from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.calibration.self_calibration import estimate_of
from digitus.keypoints.geometry.kinematics import Robot
from digitus.keypoints.geometry.metrics import Score
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.io.tensors import packed
from digitus.keypoints.models.pipeline import ModelConfig, Pipeline
from digitus.keypoints.preprocess.delay import Delay
from digitus.keypoints.preprocess.splits import FEWEST_NOVEL
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.runs.migration import FORMAT, migrate, require_format
from digitus.tables import read_rows, write_csv

LOCK = ".training.lock"
CHECKPOINT = "checkpoint.safetensors"
EXTRAS = REPORT, OPENCV = "report.html", "cameras.yaml"  # which a run can do without
HISTORY_COLUMNS = ["step", "epoch", "seconds", "train_loss", "train_rmse_mm", "held_out_rmse_mm", "held_out_median_mm"]
FILES = DESCRIPTION, WEIGHTS, SETTINGS, CAMERAS, HISTORY, SAMPLES, EXAMPLES = (
    "run.json",
    "model.safetensors",
    "settings.toml",
    "cameras.json",
    "history.csv",
    "samples.csv",
    "examples.safetensors",
)


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    pipeline: Pipeline
    label_unit: str
    held_out: Score | None  # None if those samples were trained on too
    data: str  # a digest of the training data's ids and labels
    delay: Delay | None = None  # of the training labels, which were corrected for it
    robot: Robot | None = None  # whose joints gave the labels
    calibration: Calibration | None = None  # of the cameras, if their uncertainty was measured
    postures: np.ndarray | None = None  # (P, J), the robot's joint angles from all over the training data
    novel_poses: int | None = None  # that the held-out samples have and the training ones lack

    @property
    def error_unknown(self) -> str:
        """Say so if the held-out error may be far below that of the next recording, and else return nothing."""
        if self.held_out is None or self.novel_poses is None or self.novel_poses >= FEWEST_NOVEL:
            return ""
        return (
            f"The error on a new recording is unknown, and may be much larger: of the held-out poses, about "
            f"{self.novel_poses} differ from those trained on. Record more, and more varied, motion."
        )

    def examples(self) -> list[list[Frame]]:
        """Return a few samples of the training data, as frames that give the pictures which the model saw."""
        if not (self.folder / EXAMPLES).exists():
            return []
        with reading(self.folder / EXAMPLES, "a run's examples"):
            samples = safetensors.torch.load_file(self.folder / EXAMPLES)["pictures"].numpy()
            return [list(map(View.enlarged, self.pipeline.config.views, sample, strict=True)) for sample in samples]

    def history(self) -> list[dict[str, float]]:
        """Return a row for each time that the held-out samples were scored."""
        table = read_rows(self.folder / HISTORY, lambda row: row[:3] == HISTORY_COLUMNS[:3])
        return [dict(zip(table.header, row, strict=True)) for row in table.numbers(range(len(table.header))).tolist()]

    def trained_on(self) -> set[str]:
        """Return the digests of the samples that the model was trained on."""
        table = read_rows(self.folder / SAMPLES, lambda row: row == ["id", "part", "digest"])
        return {digest for _, part, digest in table.rows if part == "train"}

    def cameras(self) -> list[dict[str, Any]]:
        """Describe each camera. Its matrix takes labels to the pixels of raw frames, and is None if none was found."""
        pipeline, rig = self.pipeline, self.pipeline.network.rig
        described = []
        for place, view in enumerate(pipeline.config.views):
            matrix = pipeline.projection(place)
            described.append(
                {
                    "name": view.name,
                    "size": view.raw_shape[::-1],
                    "steadied": pipeline.stabiliser is not None and bool(pipeline.stabiliser.enabled[place]),
                    "likeness": round(float(rig.likeness[place]), 3),
                    "matrix": None if matrix is None else matrix.tolist(),
                }
            )
        return described

    def estimates(self) -> list[Estimate]:
        """Return where each view's camera is: as calibrated, or else as the model has it, which is never trusted."""
        known = {estimate.name: estimate for estimate in self.calibration.cameras} if self.calibration else {}
        estimates = []
        for view, camera in zip(self.pipeline.config.views, self.pipeline.cameras(), strict=True):
            if view.name in known and (known[view.name].camera or not camera):
                estimates.append(known[view.name])
            else:
                estimates.append(estimate_of(view.name, camera, self.label_unit))
        return estimates


@contextmanager
def claimed(folder: Path, overwrite: bool, resume: bool) -> Iterator[None]:
    """Make sure, before any work is done, that a run can be saved in this folder and would destroy nothing.

    An empty checkpoint marks the folder as taken until there is a real one.
    """
    new = not folder.exists()
    try:
        with locked(folder):
            require_vacant(folder, overwrite, resume)
            checkpoint = folder / CHECKPOINT
            if not checkpoint.exists():
                with atomic(checkpoint) as scratch:
                    scratch.touch()
            try:
                yield
            except BaseException:
                with suppress(OSError):
                    if not checkpoint.stat().st_size:  # there is nothing to resume
                        checkpoint.unlink()
                raise
            checkpoint.unlink()
    except BaseException:
        if new:
            with suppress(OSError):  # unless it is empty
                folder.rmdir()
        raise


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder. The system frees the lock of a process that is killed."""
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is training in {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}. Choose another place.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release, and not before
            (folder / LOCK).unlink()
        lock.release()


def require_vacant(folder: Path, overwrite: bool, resume: bool) -> None:
    taken = [name for name in (CHECKPOINT, *FILES, *EXTRAS) if (folder / name).exists()]
    if taken and not overwrite and not (resume and taken[0] == CHECKPOINT):
        fix = (
            "--resume to go on, or --overwrite to start again"
            if taken[0] == CHECKPOINT
            else "--overwrite to replace it"
        )
        raise InputError(f"{folder} already holds {taken[0]}. Choose another --out, or pass {fix}.")
    for leftover in folder.glob(".????????.*"):  # of a write that was killed
        if leftover.name.endswith((CHECKPOINT, *FILES, *EXTRAS)):
            leftover.unlink()


def write_history(path: Path, history: list[dict[str, float]]) -> None:
    write_csv(path, HISTORY_COLUMNS, ([row.get(name, "") for name in HISTORY_COLUMNS] for row in history))


def save_run(
    run: Run,
    settings: dict[str, Any],
    plan: dict[str, Any],
    history: list[dict[str, float]],
    samples: list[tuple[str, str, str]],
    examples: torch.Tensor,
) -> None:
    """Write every file aside, then move them in. The description goes last, and is what makes the folder a run."""
    weights = packed(run.pipeline.state_dict())
    description = {
        "format": FORMAT,
        "label_unit": run.label_unit,
        "held_out": run.held_out and asdict(run.held_out),
        "novel_poses": run.novel_poses,
        "data": run.data,
        "delay": run.delay and asdict(run.delay),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "plan": plan,
        "config": asdict(run.pipeline.config),
        "robot": run.robot and asdict(run.robot),
        "postures": None if run.postures is None else run.postures.round(5).tolist(),
        "calibration": run.calibration and run.calibration.to_dict(),
    }
    with ExitStack() as stack:
        scratch = {name: stack.enter_context(atomic(run.folder / name)) for name in FILES}
        scratch[DESCRIPTION].write_text(json.dumps(description, indent=2) + "\n")
        scratch[WEIGHTS].write_bytes(weights)
        scratch[EXAMPLES].write_bytes(packed({"pictures": examples}))
        scratch[SETTINGS].write_bytes(tomli_w.dumps(settings).encode())
        scratch[CAMERAS].write_text(json.dumps(run.cameras(), indent=2) + "\n")
        write_history(scratch[HISTORY], history)
        write_csv(scratch[SAMPLES], ["id", "part", "digest"], samples)
        (run.folder / DESCRIPTION).unlink(missing_ok=True)


def is_finished(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists() and not (folder / CHECKPOINT).exists()


def open_run(folder: Path, module: nn.Module | None = None) -> Run:
    if not (folder / DESCRIPTION).is_file():
        fix = "Finish it with train --resume" if (folder / CHECKPOINT).exists() else "Give the --out of digitus train"
        raise InputError(f"{folder} is not a finished run: it has no {DESCRIPTION}. {fix}.")
    with reading(folder / DESCRIPTION, "a run's description"):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        require_format(version := description["format"], folder)
    with reading(folder / WEIGHTS, "this run's weights"):
        content = (folder / WEIGHTS).read_bytes()
        if (stated := description.get("weights_sha256")) and hashlib.sha256(content).hexdigest() != stated:
            raise ValueError(f"its checksum is not the one in {DESCRIPTION}")
        weights = safetensors.torch.load(content)
    with reading(folder / DESCRIPTION, "a run's description"):
        description, weights = migrate(version, description, weights)
        with torch.random.fork_rng(devices=[]):  # building draws weights, which is no business of the caller's seed
            pipeline = Pipeline(TypeAdapter(ModelConfig).validate_python(description["config"]), module)
        held_out = description["held_out"] and Score(**description["held_out"])
        delay = Delay(**description["delay"]) if description.get("delay") else None
        robot = Robot.from_dict(description["robot"]) if description.get("robot") else None
        calibration = Calibration.from_dict(description["calibration"]) if description.get("calibration") else None
        postures = np.array(description["postures"]) if description.get("postures") else None
        unit, data, novel = description["label_unit"], description["data"], description.get("novel_poses")
        run = Run(folder, pipeline, unit, held_out, data, delay, robot, calibration, postures, novel)
    with reading(folder / WEIGHTS, "this run's weights"):
        pipeline.load_state_dict(weights)
    pipeline.eval()
    return run
