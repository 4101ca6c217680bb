"""A calibration as users load it: JSON, OpenCV's YAML, ROS's files, and a robot file with the joints corrected."""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from digitus.files import read_text
from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.camera_writers import camera_info_text, launch_text, opencv_entry, opencv_text, ros_name

LAUNCH = "transforms.launch.xml"
MEASURES = "position_sigma_mm", "rotation_sigma_deg", "late_ms", "error_px", "residual_px"


def summary(calibration: Calibration) -> dict[str, Any]:
    """Return the object that `--json` prints."""

    def pose(camera: Camera | None) -> dict[str, Any]:
        return {"rvec": camera and camera.rvec.tolist(), "tvec": camera and camera.translation.tolist()}

    cameras = [
        {
            "name": estimate.name,
            "trusted": estimate.trusted,
            "link": estimate.link,
            "size": (camera := estimate.camera) and list(camera.size),
            "camera_matrix": camera and camera.intrinsics.tolist(),
            "distortion": camera and camera.distortion.tolist(),
            **pose(camera),
            **{key: getattr(estimate, key) for key in MEASURES},
            "poses": [{"recordings": names, **pose(other)} for names, other in other_poses(estimate)],
            "advice": estimate.advice,
            "contradiction": estimate.contradiction,
        }
        for estimate in calibration.cameras
    ]
    return {
        "cameras": cameras,
        "joint_offsets_deg": calibration.joint_offsets_deg,
        "joint_sigmas_deg": calibration.joint_sigmas_deg,
        "joints_off": calibration.joints_off,
    }


def other_poses(estimate: Estimate) -> list[tuple[list[str], Camera]]:
    """Return each pose but the commonest, with the recordings that have it."""
    groups: dict[bytes, tuple[list[str], Camera]] = {}
    for recording, camera in estimate.poses.items():
        groups.setdefault(camera.matrix.tobytes(), ([], camera))[0].append(recording)
    return list(groups.values())


def trusted(calibration: Calibration) -> Iterator[tuple[Estimate, Camera]]:
    return ((one, one.camera) for one in calibration.cameras if one.trusted and one.camera is not None)


def entry_of(estimate: Estimate, camera: Camera) -> dict[str, Any]:
    poses = [
        {"recordings": names, "rvec": other.rvec[:, None], "tvec": other.translation[:, None]}
        for names, other in other_poses(estimate)
    ]
    measures = {key: getattr(estimate, key) for key in MEASURES}
    return opencv_entry(estimate.name, camera) | measures | {"poses": poses or None}


def cameras_text(calibration: Calibration) -> str:
    """Return the trusted cameras for `cv2.FileStorage`."""
    entries = [entry_of(*pair) for pair in trusted(calibration)]
    offsets = [{"joint": joint, "offset_deg": offset} for joint, offset in calibration.joint_offsets_deg.items()]
    return opencv_text({"unit": "m", "cameras": entries, "joint_offsets": offsets or None})


def ros_names(cameras: list[str]) -> dict[str, str]:
    """Return a name for each camera that is safe for ROS and for files, and unlike the others."""
    names = [ros_name(camera) for camera in cameras]
    distinct = len({name.lower() for name in names}) == len(names)
    return {camera: names[place] if distinct else f"{names[place]}_{place}" for place, camera in enumerate(cameras)}


def ros_texts(calibration: Calibration, base: str) -> dict[str, str]:
    """Return ROS's files by name. It has no mirrored cameras."""
    names = ros_names([estimate.name for estimate in calibration.cameras])
    cameras = {names[estimate.name]: camera for estimate, camera in trusted(calibration) if not camera.mirrored}
    texts = {f"{name}.yaml": camera_info_text(name, camera) for name, camera in cameras.items()}
    return texts | ({LAUNCH: launch_text(cameras, base)} if cameras else {})


def corrected_robot_text(calibration: Calibration, robot_file: Path, folder: Path) -> str:
    """Return a robot file, to be saved in `folder`, with the offsets added to its joints' own."""
    content = tomllib.loads(read_text(robot_file))
    if "urdf" in content:
        urdf = (robot_file.parent / content["urdf"].replace("\\", "/")).resolve()
        same_drive = urdf.anchor == folder.resolve().anchor
        content["urdf"] = Path(os.path.relpath(urdf, folder.resolve()) if same_drive else urdf).as_posix()
    for joint, offset_deg in calibration.joint_offsets_deg.items():
        entry = content.setdefault("joints", {}).setdefault(joint, {})
        offset = offset_deg if content.get("angles") == "degrees" else float(np.radians(offset_deg))
        entry["offset"] = round(entry.get("offset", 0) + offset, 5)
    return tomli_w.dumps(content)
