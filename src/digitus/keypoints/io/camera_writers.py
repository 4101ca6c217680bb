"""Cameras as the text of the files that other programs load: OpenCV's YAML, and ROS's `camera_info` and launch file."""

import json
import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from digitus.keypoints.geometry.camera import Camera

MARK = "Cameras found by digitus, from the labels' frame and unit to the pixels of the original frames."
NAME_LETTERS = 500  # OpenCV refuses long strings


def opencv_entry(name: str, camera: Camera) -> dict[str, Any]:
    return {
        "name": name,
        "image_width": camera.size[0],
        "image_height": camera.size[1],
        "link": camera.link,
        "camera_matrix": camera.intrinsics,
        "distortion_coefficients": camera.distortion[None],
        "rvec": camera.rvec[:, None],
        "tvec": camera.translation[:, None],
        "rotation_matrix": camera.rotation,
        "projection_matrix": camera.matrix,
        "mirrored": int(camera.mirrored),
    }


def opencv_text(content: Mapping[str, Any]) -> str:
    """Return maps, lists, arrays, text and numbers as `cv2.FileStorage` reads them. None is left out."""
    storage = cv2.FileStorage(".yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.writeComment(MARK)

    def write(key: str, value: Any) -> None:
        if isinstance(value, dict | list):
            storage.startWriteStruct(key, cv2.FILE_NODE_MAP if isinstance(value, dict) else cv2.FILE_NODE_SEQ)
            for item in value.items() if isinstance(value, dict) else [("", each) for each in value]:
                write(*item)
            storage.endWriteStruct()
        elif isinstance(value, str):
            storage.write(key, json.dumps(value[:NAME_LETTERS], ensure_ascii=False))  # OpenCV quotes too few
        elif value is not None:
            storage.write(key, value)

    for item in content.items():
        write(*item)
    return storage.releaseAndGetString()


def ros_name(name: str) -> str:
    """ROS allows letters, digits and underscores."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:100].strip("_") or "camera"


def camera_info_text(name: str, camera: Camera) -> str:
    def matrix(values: np.ndarray) -> dict[str, Any]:
        return {"rows": len(values), "cols": values.shape[1], "data": values.ravel().tolist()}

    content = {
        "image_width": camera.size[0],
        "image_height": camera.size[1],
        "camera_name": name,
        "camera_matrix": matrix(camera.intrinsics),
        "distortion_model": "plumb_bob",
        "distortion_coefficients": matrix(camera.distortion[None]),
        "rectification_matrix": matrix(np.eye(3)),
        "projection_matrix": matrix(camera.intrinsics @ np.eye(3, 4)),
    }
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=1000)


def launch_text(cameras: Mapping[str, Camera], base: str) -> str:
    """Return a ROS 2 launch file that publishes each camera's optical frame, in `base` or in its link."""
    launch = ElementTree.Element("launch")
    for name, camera in cameras.items():
        pose = [*camera.position, *Rotation.from_matrix(camera.rotation.T).as_quat()]
        options = [
            f"--{key} {value:.7f}" for key, value in zip(["x", "y", "z", "qx", "qy", "qz", "qw"], pose, strict=True)
        ]
        args = f"{' '.join(options)} --frame-id {camera.link or base} --child-frame-id {name}_optical_frame"
        ElementTree.SubElement(launch, "node", pkg="tf2_ros", exec="static_transform_publisher", args=args)
    ElementTree.indent(launch)
    return ElementTree.tostring(launch, "unicode") + "\n"
