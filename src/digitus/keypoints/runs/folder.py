"""The run folder. `docs/formats.md` describes its files."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import tomli_w
import torch
from pydantic import TypeAdapter
from torch import nn

from digitus.errors import DivergedError, InputError, reading
from digitus.files import atomic
from digitus.keypoints.diagnostics.canvases import Projector
from digitus.keypoints.geometry.metrics import Score
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.io.tensors import packed
from digitus.keypoints.models.pipeline import Blueprint, Pipeline
from digitus.keypoints.preprocess.delay import Delay
from digitus.keypoints.preprocess.view import View
from digitus.tables import read_rows, write_csv

FORMAT = 2
CHECKPOINT = "checkpoint.safetensors"
EXTRAS = REPORT, OPENCV = "report.html", "cameras.yaml"  # which a run can do without
HISTORY_COLUMNS = ["step", "epoch", "seconds", "train_loss", "train_rmse_mm", "held_out_rmse_mm"]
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

    def examples(self) -> list[list[Frame]]:
        """Return a few samples of the training data, as frames that give the pictures which the model saw."""
        if not (self.folder / EXAMPLES).exists():
            return []
        with reading(self.folder / EXAMPLES, "a run's examples"):
            samples = safetensors.torch.load_file(self.folder / EXAMPLES)["pictures"].numpy()
            return [list(map(View.enlarged, self.pipeline.blueprint.views, sample, strict=True)) for sample in samples]

    def history(self) -> list[dict[str, float]]:
        """Return a row for each time that the held-out samples were scored."""
        table = read_rows(self.folder / HISTORY, lambda row: row == HISTORY_COLUMNS)
        return [dict(zip(table.header, row, strict=True)) for row in table.numbers(range(len(table.header))).tolist()]

    def trained_on(self) -> set[str]:
        """Return the digests of the samples that the model was trained on."""
        table = read_rows(self.folder / SAMPLES, lambda row: row == ["id", "part", "digest"])
        return {digest for _, part, digest in table.rows if part == "train"}

    def cameras(self) -> list[dict[str, Any]]:
        """Describe each camera. Its matrix takes labels to the pixels of raw frames, and is None if none was found."""
        pipeline, rig = self.pipeline, self.pipeline.network.rig
        described = []
        for place, view in enumerate(pipeline.blueprint.views):
            matrix = Projector.of(pipeline).camera(place, view.to_raw)
            described.append(
                {
                    "name": view.name,
                    "size": view.raw_shape[::-1],
                    "steadied": pipeline.steadier is not None and bool(pipeline.steadier.enabled[place]),
                    "likeness": round(float(rig.likeness[place]), 3),
                    "matrix": None if matrix is None else matrix.tolist(),
                }
            )
        return described


@contextmanager
def claimed(folder: Path, overwrite: bool, resume: bool) -> Iterator[None]:
    """Make sure, before any work is done, that a run can be saved in this folder and would destroy nothing.

    An empty checkpoint marks the folder as taken until there is a real one.
    """
    checkpoint, new = folder / CHECKPOINT, not folder.exists()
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
    if CHECKPOINT not in taken:
        with atomic(checkpoint) as scratch:
            scratch.touch()
    try:
        yield
    except BaseException as error:
        with suppress(OSError):
            if isinstance(error, DivergedError) or not checkpoint.stat().st_size:  # there is nothing to resume
                checkpoint.unlink()
                if not (folder / DESCRIPTION).exists():
                    (folder / HISTORY).unlink(missing_ok=True)
            if new:
                folder.rmdir()
        raise
    checkpoint.unlink()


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
    description = {
        "format": FORMAT,
        "label_unit": run.label_unit,
        "held_out": run.held_out and asdict(run.held_out),
        "data": run.data,
        "delay": run.delay and asdict(run.delay),
        "plan": plan,
        "blueprint": asdict(run.pipeline.blueprint),
    }
    with ExitStack() as stack:
        scratch = {name: stack.enter_context(atomic(run.folder / name)) for name in FILES}
        scratch[DESCRIPTION].write_text(json.dumps(description, indent=2) + "\n")
        scratch[WEIGHTS].write_bytes(packed(run.pipeline.state_dict()))
        scratch[EXAMPLES].write_bytes(packed({"pictures": examples}))
        scratch[SETTINGS].write_bytes(tomli_w.dumps(settings).encode())
        scratch[CAMERAS].write_text(json.dumps(run.cameras(), indent=2) + "\n")
        write_history(scratch[HISTORY], history)
        write_csv(scratch[SAMPLES], ["id", "part", "digest"], samples)
        (run.folder / DESCRIPTION).unlink(missing_ok=True)


def require_format(version: int, folder: Path) -> None:
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, and this digitus reads up to {FORMAT}. Upgrade digitus.")


def open_run(folder: Path, module: nn.Module | None = None) -> Run:
    if not (folder / DESCRIPTION).is_file():
        fix = "Finish it with train --resume" if (folder / CHECKPOINT).exists() else "Give the --out of digitus train"
        raise InputError(f"{folder} is not a finished run: it has no {DESCRIPTION}. {fix}.")
    with reading(folder / DESCRIPTION, "a run's description"):
        description = json.loads((folder / DESCRIPTION).read_bytes())
        require_format(description["format"], folder)
        with torch.random.fork_rng(devices=[]):  # building draws weights, which is no business of the caller's seed
            pipeline = Pipeline(TypeAdapter(Blueprint).validate_python(description["blueprint"]), module)
        held_out = description["held_out"] and Score(**description["held_out"])
        delay = Delay(**description["delay"]) if description.get("delay") else None
        run = Run(folder, pipeline, description["label_unit"], held_out, description["data"], delay)
    with reading(folder / WEIGHTS, "this run's weights"):
        pipeline.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    pipeline.eval()
    return run
