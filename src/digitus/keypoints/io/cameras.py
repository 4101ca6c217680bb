"""Reading the cameras that users have: OpenCV's files, ROS `camera_info`, Anipose's TOML, and our own."""

import logging
import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from digitus.errors import InputError, reading
from digitus.files import read_text
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.paths import fold

MAX_BYTES = 1 << 20
SUFFIXES = (".yaml", ".yml", ".json", ".xml", ".toml")
LENS_MODELS = ("", "plumb_bob", "rational_polynomial", "radtan")
# Each field's spellings, in lower case and without underscores.
KEYS = {
    "name": ("name", "cameraname"),
    "matrix": ("cameramatrix", "matrix", "k", "mtx", "intrinsicmatrix"),
    "distortion": ("distortioncoefficients", "distortions", "distortion", "distcoeffs", "distcoeff", "dist", "d"),
    "model": ("distortionmodel",),
    "fisheye": ("fisheye", "fisheyemodel"),
    "size": ("size", "imagesize"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "rotation": ("rvec", "rotation", "rotationmatrix"),
    "translation": ("tvec", "translation"),
    "link": ("link",),
    "trusted": ("trusted",),
}

log = logging.getLogger(__name__)


def read_cameras(path: str | PathLike[str], names: Sequence[str]) -> dict[str, Camera]:
    """Return the cameras of a file, or of a folder of files, under those of the data's `names` that they match.

    One that is given without a pose has the identity for it, and one without a size has (0, 0).
    """
    path = Path(path)
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    given = [
        (str(entry.get("name") or key or file.stem), file, entry)
        for file in files
        if file == path or file.suffix.lower() in SUFFIXES
        for key, entry in _entries(_parse(file))
    ]
    if not given:
        raise InputError(f"{path} holds no camera_matrix. docs/calibration.md lists the files that are read.")
    cameras = {}
    for label, file, entry in given:
        name = _match(label, names) or _match(file.stem, names) if len(given) > 1 or len(names) > 1 else names[0]
        if name in cameras:
            raise InputError(f"{path} has two cameras for {name!r}. Keep one of them.")
        if name is None:
            log.warning(f"Camera {label!r} of {file} is none of the data's {', '.join(names)}, so it is not used.")
        else:
            with reading(file, f"camera {label!r}"):
                cameras[name] = _camera(entry, f"Camera {label!r} of {file}")
    if not cameras:
        raise InputError(f"No camera of {path} is named as one of {', '.join(names)}. Rename it, or its file.")
    return cameras


def _parse(file: Path) -> Any:
    with reading(file, "a camera file"):
        if file.stat().st_size > MAX_BYTES or not file.is_file():
            raise InputError(f"{file} is not a file of under 1 MB, so it describes no camera. Check the path.")
        text = read_text(file).strip()
        if file.suffix.lower() == ".toml":
            return tomllib.loads(text)
        if text.startswith("<"):
            return _from_xml(ElementTree.fromstring(text))
        # OpenCV's first line is not YAML. The base loader passes over its tags, and builds only text, lists and maps.
        text = re.sub(r"\A%YAML.*", "", text).replace("\t", " ")
        return next(yaml.load_all(text, yaml.BaseLoader), None)


def _from_xml(element: ElementTree.Element) -> Any:
    return {child.tag: _from_xml(child) for child in element} if len(element) else (element.text or "").strip()


def _entries(content: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each camera's key and fields: of the whole file, or else of its list `cameras`, or of its sections."""
    if not isinstance(content, dict):
        return
    inner = content.get("cameras", content)
    sections = inner.items() if isinstance(inner, dict) else [("", each) for each in inner]
    for key, section in [("", content), *sections]:
        if isinstance(section, dict):
            plain = {spelling.replace("_", "").lower(): value for spelling, value in section.items()}
            fields = {name: plain[key] for name, keys in KEYS.items() for key in reversed(keys) if key in plain}
            if "matrix" in fields and str(fields.get("trusted")).lower() != "false":
                yield key, fields


def _match(label: str, names: Sequence[str]) -> str | None:
    """Return the name that equals a label, or else the one name that is among its words or has it among its own."""

    def words(text: str) -> str:
        return f" {' '.join(re.findall(r'[^\W_]+', fold(text)))} "

    same = [name for name in names if words(name) == words(label)]
    near = same or [name for name in names if words(name) in words(label) or words(label) in words(name)]
    return near[0] if len(near) == 1 else None


def _numbers(value: Any, depth: int = 2) -> Iterator[float]:
    """Yield the numbers of a list, of rows, of text, or of a matrix with `data`."""
    value = value["data"] if isinstance(value, dict) else value
    if isinstance(value, list):
        if not depth or len(value) > 16:
            raise ValueError("a list is longer or deeper than any of a camera")
        yield from (number for item in value for number in _numbers(item, depth - 1))
    else:
        yield from map(float, str(value).split())


def _camera(entry: dict[str, Any], where: str) -> Camera:
    def array(key: str, counts: Sequence[int], default: Sequence[float] = ()) -> np.ndarray:
        values = list(_numbers(entry[key]) if key in entry else default)
        if len(values) not in counts or not all(map(math.isfinite, values)):
            raise InputError(f"{where}: its {key} is not {' or '.join(map(str, counts))} finite numbers. Mend it.")
        return np.array(values, float)

    matrix, terms = array("matrix", [9]).reshape(3, 3), array("distortion", [0, 1, 2, 4, 5, 8, 12, 14])
    matrix = matrix.T if matrix[2, :2].any() else matrix  # as MATLAB and Open3D store it
    if matrix[0, 0] == 0 or matrix[1, 1] <= 0 or not np.allclose(matrix[2], [0, 0, 1]):
        raise InputError(f"{where} is not calibrated: its matrix is not fx, 0, cx, 0, fy, cy, 0, 0, 1. Leave it out.")
    fisheye = str(entry.get("fisheye", "0")).lower() in ("1", "true")
    if fisheye or str(entry.get("model", "")).lower() not in LENS_MODELS or terms[5:].any():
        raise InputError(
            f"{where} has a {'fisheye' if fisheye else entry.get('model', 'rational')} lens model, and digitus takes "
            "k1, k2, p1, p2 and k3. Leave the camera out, and its lens is fitted."
        )
    width, height = (
        array("size", [2]) if "size" in entry else [array(side, [1], [0])[0] for side in ("width", "height")]
    )
    matrix[0, 1] = 0  # a skew, which OpenCV ignores too
    lens = (round(width), round(height)), matrix, np.pad(terms, (0, 5))[:5]
    if "rotation" not in entry or "translation" not in entry:
        return Camera(*lens)
    turn = array("rotation", [3, 9])
    rotation = Rotation.from_rotvec(turn) if len(turn) == 3 else Rotation.from_matrix(turn.reshape(3, 3))
    link = None if entry.get("link", "") in ("", "null") else str(entry["link"])
    return Camera(*lens, rotation.as_matrix(), array("translation", [3]), link)
