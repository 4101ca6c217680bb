"""`cameras`: the cameras that a run found, as OpenCV's YAML. `docs/formats.md` describes the file."""

import json
import logging
from os import PathLike
from pathlib import Path

import cv2
import numpy as np

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.calibration.pinhole import Pinhole
from digitus.keypoints.runs.folder import Run, open_run
from digitus.outputs import check_output, note_written

MARK = "Cameras found by digitus, from the labels' frame and unit to the pixels of the original frames."
NAME_LETTERS = 500  # OpenCV refuses long strings

log = logging.getLogger(__name__)


def cameras(run: str | PathLike[str] | Run, out: str | PathLike[str], overwrite: bool = False) -> dict[str, Pinhole]:
    """Write a run's cameras for `cv2.FileStorage`, and return them by name. Views with no camera are left out."""
    path = Path(out)
    check_output(path, overwrite=overwrite)
    opened = run if isinstance(run, Run) else open_run(Path(run))
    if not (found := pinholes(opened)):
        raise InputError(f"{opened.folder} found no camera, so there is none to save. digitus check DATA says why.")
    for view in opened.pipeline.config.views:
        if view.name not in found:
            log.warning(f"No camera was found for view {view.name!r}, so it is left out.")
    write_cameras(path, opened, found)
    note_written(path)
    return found


def pinholes(run: Run) -> dict[str, Pinhole]:
    pairs = zip(run.pipeline.config.views, run.pipeline.cameras(), strict=True)
    return {view.name: camera for view, camera in pairs if camera}


def write_cameras(path: Path, run: Run, found: dict[str, Pinhole]) -> None:
    storage = cv2.FileStorage(".yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.writeComment(MARK)
    storage.write("unit", run.label_unit)
    storage.startWriteStruct("cameras", cv2.FILE_NODE_SEQ)  # not a map: OpenCV's keys cannot hold every name
    for camera in run.cameras():
        if pinhole := found.get(camera["name"]):
            entries = {
                "name": json.dumps(camera["name"][:NAME_LETTERS], ensure_ascii=False),  # OpenCV quotes too few
                "image_width": camera["size"][0],
                "image_height": camera["size"][1],
                "camera_matrix": pinhole.intrinsics,
                "distortion_coefficients": np.zeros((1, 5)),
                "rvec": cv2.Rodrigues(pinhole.rotation)[0],
                "tvec": pinhole.translation[:, None],
                "rotation_matrix": pinhole.rotation,
                "projection_matrix": np.array(camera["matrix"]),
                "mirrored": int(pinhole.mirrored),
                "pinhole_error_px": pinhole.error_px,
                "perspective_px": pinhole.perspective_px,
            }
            storage.startWriteStruct("", cv2.FILE_NODE_MAP)
            for key, value in entries.items():
                storage.write(key, value)
            storage.endWriteStruct()
    storage.endWriteStruct()
    with atomic(path) as scratch:
        scratch.write_bytes(storage.releaseAndGetString().encode())
