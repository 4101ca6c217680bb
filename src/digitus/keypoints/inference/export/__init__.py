"""`export`: a run as one ONNX file, which is checked against the Python call. `docs/onnx.md` describes the file."""

import json
import logging
from dataclasses import dataclass
from importlib.metadata import version
from os import PathLike
from pathlib import Path

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.inference.export.check import ExportError, check
from digitus.keypoints.inference.export.graph import convert
from digitus.keypoints.inference.export.inputs import inputs_of
from digitus.keypoints.models.layers import fold
from digitus.keypoints.runs.folder import Run, open_run
from digitus.outputs import check_output, note_written

__all__ = ["ExportError", "Exported", "export"]

FORMAT = 1  # of the inputs, outputs and metadata

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    path: Path
    inputs: list[str]
    difference_mm: float  # the furthest that a point of the file lay from the Python call's


def export(run: str | PathLike[str] | Run, out: str | PathLike[str], overwrite: bool = False) -> Exported:
    """Write one ONNX file that goes from raw frames to `points`, `sigma` and `used`, and needs only onnxruntime.

    Raises `ExportError`, and writes nothing, if the file would differ from the Python call by more than 0.05 mm.
    """
    out = Path(out)
    if out.is_file() and out.suffix.lower() != ".onnx":
        raise InputError(f"{out} exists, and is not an .onnx file. Choose another --out, or remove it.")
    check_output(out, overwrite=overwrite)
    opened = run if isinstance(run, Run) else open_run(Path(run))
    log.info("Converting the model to ONNX.")
    fold(opened.pipeline)
    model = convert(opened.pipeline)
    model.producer_name, model.producer_version = "digitus", version("digitus")
    for key, value in describe(opened).items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()
    difference_mm = check(content, opened)
    with atomic(out) as scratch:
        scratch.write_bytes(content)
    note_written(out)
    return Exported(out, [given.name for given in model.graph.input], difference_mm)


def describe(run: Run) -> dict[str, str]:
    config = run.pipeline.config
    cameras = [view.name for view in config.views]
    inputs = {
        given.name: {"kind": given.kind, "cameras": [cameras[place] for place in given.places]}
        for given in inputs_of(config.views)
    }
    return {
        "format": str(FORMAT),
        "model": config.model,
        "cameras": json.dumps(cameras),
        "keypoints": json.dumps(config.keypoints),
        "inputs": json.dumps(inputs),
        "unit": run.label_unit,
        "colour_order": "RGB",
        "depth_unit": "each camera's own, as in training",
        "dropped_frame": "all zeros",
        "precision": "float32; in OpenVINO, set INFERENCE_PRECISION_HINT to f32",
    }
