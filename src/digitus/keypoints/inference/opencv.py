"""`cameras`: the cameras that a run found, as OpenCV's YAML. `docs/formats.md` describes the file."""

import logging
from dataclasses import replace
from itertools import starmap
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.calibration.documents import entry_of
from digitus.keypoints.calibration.handover import in_unit
from digitus.keypoints.calibration.pinhole import Pinhole
from digitus.keypoints.calibration.result import Estimate
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.camera_writers import opencv_entry, opencv_text
from digitus.keypoints.runs.folder import Run, open_run
from digitus.outputs import check_output, note_written

log = logging.getLogger(__name__)


def cameras(run: str | PathLike[str] | Run, out: str | PathLike[str], overwrite: bool = False) -> dict[str, Camera]:
    """Write those of a run's cameras that its data determine, for `cv2.FileStorage`, and return them by name."""
    path = Path(out)
    check_output(path, overwrite=overwrite)
    opened = run if isinstance(run, Run) else open_run(Path(run))
    if not (found := determined_cameras(opened)):
        raise InputError(
            f"{opened.folder} determined no camera, so there is none to save. digitus check DATA says why."
        )
    for view in opened.pipeline.config.views:
        if view.name not in found:
            log.warning(f"The data do not determine the camera of view {view.name!r}, so it is left out.")
    write_cameras(path, opened, found)
    note_written(path)
    return found


def tracked(run: Run) -> dict[str, Estimate]:
    """Return the estimates that came from tracked corners, with their cameras in the labels' unit."""
    estimates = run.calibration.cameras if run.calibration else ()
    return {
        one.name: replace(
            one,
            camera=in_unit(one.camera, run.label_unit),
            poses={recording: in_unit(camera, run.label_unit) for recording, camera in one.poses.items()},
        )
        for one in estimates
        if one.camera and one.fitted
    }


def determined_cameras(run: Run) -> dict[str, Camera]:
    """Return the trusted cameras of the run's calibration, and of its other views those that the model determines."""
    estimates, pairs = tracked(run), zip(run.pipeline.config.views, run.pipeline.cameras(), strict=True)
    found: dict[str, Camera] = {name: one.camera for name, one in estimates.items() if one.camera and one.trusted}
    return found | {view.name: one for view, one in pairs if one and one.credible and view.name not in estimates}


def write_cameras(path: Path, run: Run, found: dict[str, Camera]) -> None:
    estimates, matrices = tracked(run), {camera["name"]: camera["matrix"] for camera in run.cameras()}

    def entry(name: str, camera: Camera) -> dict[str, Any]:
        if not isinstance(camera, Pinhole):
            sigma = (estimates[name].position_sigma_mm or 0) / MILLIMETRES[run.label_unit]
            return entry_of(estimates[name], camera) | {"position_sigma": sigma}
        measures = ("perspective_px", "position_sigma", "rotation_sigma_deg")
        exact = {"projection_matrix": np.array(matrices[name]), "pinhole_error_px": camera.error_px}
        return opencv_entry(name, camera) | exact | {key: getattr(camera, key) for key in measures}

    with atomic(path) as scratch:
        scratch.write_bytes(opencv_text({"unit": run.label_unit, "cameras": [*starmap(entry, found.items())]}).encode())
