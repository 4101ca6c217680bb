"""`export`: a run as one ONNX file, which is checked against the run. `docs/onnx.md` describes the file."""

import logging
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.inference.export.check import ExportError, check
from digitus.keypoints.inference.export.model import onnx_model
from digitus.keypoints.runs.folder import Run, open_run
from digitus.outputs import check_output, note_written

__all__ = ["ExportError", "Exported", "export"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    path: Path
    inputs: list[str]
    difference_mm: float  # the furthest that a point of the file lay from the run's in torch


def export(run: str | PathLike[str] | Run, out: str | PathLike[str], overwrite: bool = False) -> Exported:
    """Write one ONNX file that goes from raw frames to `points`, `sigma` and `used`, and needs only onnxruntime.

    Raises `ExportError`, and writes nothing, if the file would differ from the run in torch by more than 0.05 mm.
    """
    out = Path(out)
    if out.is_file() and out.suffix.lower() != ".onnx":
        raise InputError(f"{out} exists, and is not an .onnx file. Choose another --out, or remove it.")
    check_output(out, overwrite=overwrite)
    opened = run if isinstance(run, Run) else open_run(Path(run))
    log.info("Converting the model to ONNX.")
    model = onnx_model(opened)
    difference_mm = check(model, opened)
    with atomic(out) as scratch:
        scratch.write_bytes(model.SerializeToString())
    note_written(out)
    return Exported(out, [given.name for given in model.graph.input], difference_mm)
