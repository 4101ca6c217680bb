"""`cameras`: the cameras that a run found, as OpenCV's YAML. `docs/formats.md` describes the file."""

import logging
from os import PathLike
from pathlib import Path

import numpy as np

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.calibration.pinhole import Pinhole
from digitus.keypoints.io.camera_writers import opencv_entry, opencv_text
from digitus.keypoints.runs.folder import Run, open_run
from digitus.outputs import check_output, note_written

log = logging.getLogger(__name__)


def cameras(run: str | PathLike[str] | Run, out: str | PathLike[str], overwrite: bool = False) -> dict[str, Pinhole]:
    """Write those of a run's cameras that its data determine, for `cv2.FileStorage`, and return them by name."""
    path = Path(out)
    check_output(path, overwrite=overwrite)
    opened = run if isinstance(run, Run) else open_run(Path(run))
    if not (found := pinholes(opened)):
        raise InputError(
            f"{opened.folder} determined no camera, so there is none to save. digitus check DATA says why."
        )
    for view in opened.pipeline.config.views:
        if view.name not in found:
            log.warning(f"The data do not determine the camera of view {view.name!r}, so it is left out.")
    write_cameras(path, opened, found)
    note_written(path)
    return found


def pinholes(run: Run) -> dict[str, Pinhole]:
    pairs = zip(run.pipeline.config.views, run.pipeline.cameras(), strict=True)
    return {view.name: camera for view, camera in pairs if camera and camera.credible}


def write_cameras(path: Path, run: Run, found: dict[str, Pinhole]) -> None:
    entries = [
        opencv_entry(camera["name"], pinhole)
        | {
            "projection_matrix": np.array(camera["matrix"]),
            "pinhole_error_px": pinhole.error_px,
            "perspective_px": pinhole.perspective_px,
            "position_sigma": pinhole.position_sigma,
            "rotation_sigma_deg": pinhole.rotation_sigma_deg,
        }
        for camera in run.cameras()
        if (pinhole := found.get(camera["name"]))
    ]
    with atomic(path) as scratch:
        scratch.write_bytes(opencv_text({"unit": run.label_unit, "cameras": entries}).encode())
