"""The benchmark sets: where they are, and what digitus and the rivals are each given."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from processes import output_of
from unpack import unpack

from digitus.keypoints.calibration.tracked import calibrate_recordings
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.io.predictions import read_labels

HERE = Path(__file__).parent
RIGS = {path.stem: json.loads(path.read_text()) for path in sorted((HERE / "rigs").glob("*.json"))}
ROBOTS = {"franka": {"left": 0.0, "right": 0.0}, "g1": {"cam_high": 3.4}}  # frames by which each fixed camera is late
MOVING = ("kitchen", "hands")  # real tables that no fixed camera explains
NAMES = [*ROBOTS, *MOVING, *RIGS]
UNITS = {"hands": "mm"}  # of the labels; elsewhere metres
EVERY_FRAME = ("franka", "planar")  # are so short that the rivals get all; elsewhere a third of the frames is plenty


class Set(NamedTuple):
    name: str
    data: Path  # as it was recorded, for digitus
    table: Path  # for the rivals. Its test part is what all are scored on


def add_places(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("work", type=Path, help="a folder for the rendered rigs (up to 5 GB each), tables and results")
    parser.add_argument("--real", type=Path, help="the folder that holds franka, g1, kitchen, hands and course")
    parser.add_argument("--hand", type=Path, help="right_hand.xml of MuJoCo Menagerie's wonik_allegro")
    parser.add_argument("--arm", type=Path, help="so101_new_calib.xml of TheRobotStudio/SO-ARM100")


def is_arm(name: str) -> bool:
    return "parts" in RIGS.get(name, {})


def locate(name: str, places: argparse.Namespace) -> Path:
    """Return a set's folder, rendering it if it is a rig that is not there yet."""
    if name not in RIGS:
        return (places.real or sys.exit(f"{name} needs --real")) / name
    rig, folder = HERE / "rigs" / f"{name}.json", places.work / name
    if is_arm(name) and not (folder / "truth.json").exists():
        arm = places.arm or sys.exit(f"Rendering {name} needs --arm")
        output_of(sys.executable, HERE / "arm.py", rig, folder, "--arm", arm, "--tables")
    if not is_arm(name) and not (folder / "true_cameras.json").exists():
        hand = places.hand or sys.exit(f"Rendering {name} needs --hand")
        output_of(sys.executable, HERE / "render.py", rig, folder, "--hand", hand)
    return folder


def prepare(name: str, places: argparse.Namespace) -> Set:
    """Return a set, unpacking it into WORK/tables if it is made of recordings and is not there yet."""
    folder, table = locate(name, places), places.work / "tables" / name
    if is_arm(name):
        late = {one["name"]: one.get("late_frames", 0) for one in RIGS[name]["cameras"] if "link" not in one}
        data, exact = folder / "lerobot", folder / "test.csv"
    elif name in ROBOTS:
        data, late, exact = folder, ROBOTS[name], None
    else:
        return Set(name, folder, folder)
    if not (table / "train.csv").exists():
        unpack(data, table, late, 1 if name in EVERY_FRAME else 3, exact)
    return Set(name, data, table)


def cameras_for_rival(one: Set, work: Path) -> Path:
    """Return the file of cameras that `pose_tool.py` is given: the true ones, or on a real robot ours."""
    if not (path := work / "tables" / f"{one.name}-cameras.json").exists():
        cameras = calibrated_cameras(one) if one.name in ROBOTS else true_cameras(one)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(cameras, default=np.ndarray.tolist))
    return path


def true_cameras(one: Set) -> dict:
    if not is_arm(one.name):
        matrices = json.loads((one.data / "true_cameras.json").read_text())
        return {f"cam{view}": {"matrix": matrix} for view, matrix in enumerate(matrices)}
    return {
        camera["name"]: {
            "matrix": camera["camera_matrix"] @ np.column_stack([camera["rotation"], camera["tvec"]]),
            "camera_matrix": camera["camera_matrix"],
            "distortion": camera["distortion"],
        }
        for camera in json.loads((one.data.parent / "truth.json").read_text())["cameras"]
        if "link" not in camera
    }


def calibrated_cameras(one: Set) -> dict:
    """Calibrate on both parts, so that the rival also knows where a camera stood during the test recordings."""
    parts = {part: open_dataset(one.data, part) for part in ("train", "test")}
    both = [replace(each, name=f"{part}/{each.name}") for part, data in parts.items() for each in data.recordings]
    calibration = calibrate_recordings(replace(parts["train"], recordings=tuple(both)))
    return {
        estimate.name: {
            "matrix": estimate.camera.matrix,
            "camera_matrix": estimate.camera.intrinsics,
            "distortion": estimate.camera.distortion,
            "moved": {recording: camera.matrix for recording, camera in estimate.poses.items()},
        }
        for estimate in calibration.cameras
        if estimate.name in ROBOTS[one.name] and estimate.camera
    }


def test_part(folder: Path) -> tuple[Dataset, np.ndarray]:
    """Return a set's test part and its labels, which a rig in the course's layout keeps aside."""
    dataset, aside = open_dataset(folder, "test"), folder / "test_labels.csv"
    if not aside.exists():
        return dataset, dataset.labels
    dataset = replace(dataset, keypoints=open_dataset(folder, "train").keypoints)
    return dataset, read_labels(aside, dataset.ids, dataset.keypoints)


def confidently_wrong(ok: np.ndarray, error_mm: np.ndarray, sigma_mm: np.ndarray) -> np.ndarray:
    """Tell which points are ok, and further off than both 5 mm and five sigma."""
    return ok & (np.linalg.norm(error_mm, axis=-1) > np.maximum(5, 5 * sigma_mm.max(-1)))


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))
