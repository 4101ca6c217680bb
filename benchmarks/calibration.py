"""Measure `digitus calibrate` against the truth of simulated arms, beside a board, and against itself on real robots.

    python benchmarks/calibration.py SIMULATED --real REAL [--sets arm franka] [--effort 1] [--no-board]

SIMULATED has a folder for each rig, as arm.py writes it. `brief` is the first ten seconds of `arm`, in two recordings.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from charuco import GRIPPER, calibrate_with_board
from scipy.spatial.transform import Rotation

from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.calibration.tracked import calibrate_recordings
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.kinematics import inverse
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset

JOINTS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
SETS = ["arm", "arm2", "arm3", "stereo", "planar", "brief", "franka", "g1"]
FPS = 30
BOARD_SEEDS = 5


def timed(name: str, dataset: Dataset, effort: float) -> Calibration:
    wall, cpu = time.perf_counter(), time.process_time()
    found = calibrate_recordings(dataset, effort=effort)
    print(f"{name}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} CPU s", flush=True)
    return found


def apart(one: Camera, other: Camera) -> tuple[float, float]:
    """Return millimetres and degrees."""
    turn = Rotation.from_matrix(one.rotation @ other.rotation.T).magnitude()
    return float(1000 * np.linalg.norm(one.position - other.position)), float(np.degrees(turn))


def first_seconds(dataset: Dataset, seconds: float, count: int) -> Dataset:
    def cut(clip: object) -> object:
        kept = clip.times < seconds / count
        return replace(clip, numbers=clip.numbers[kept], times=clip.times[kept])

    some = dataset.recordings[:count]
    recordings = (replace(one, colour={name: cut(clip) for name, clip in one.colour.items()}) for one in some)
    return replace(dataset, recordings=tuple(recordings))


def simulated(name: str, folder: Path, effort: float, board: bool) -> None:
    dataset, truth = open_dataset(folder / "lerobot", "train"), json.loads((folder / "truth.json").read_text())
    found = timed(name, first_seconds(dataset, 10, 2) if name == "brief" else dataset, effort)
    robot, angles = dataset.robot, dataset.angles[::5]
    offsets = np.radians([truth["joint_offset_deg"][JOINTS.index(joint)] for joint in robot.joints])

    def errors(camera: Camera, true: Camera, corrections: np.ndarray) -> list[float]:
        """Return millimetres, degrees, and the RMS pixels from the projected labels to the true keypoints."""
        pixels = []
        for one, added in ((camera, corrections), (true, offsets)):
            carrier = inverse(robot.poses(angles + added, [one.link or robot.base]))
            pixels.append(
                one.project(np.matvec(carrier[..., :3, :3], robot.points(angles + added)) + carrier[..., :3, 3])
            )
        shown = ((pixels[1] > 0) & (pixels[1] < true.size)).all(-1)
        return [*apart(camera, true), float(np.sqrt(np.square(pixels[0] - pixels[1]).sum(-1)[shown].mean()))]

    for entry in truth["cameras"]:
        estimate = found[entry["name"]]
        if (camera := estimate.camera) is None:
            print(f"  {estimate.name:6} not found")
            continue
        arrays = (np.array(entry[key]) for key in ("camera_matrix", "distortion", "rotation", "tvec"))
        true = Camera(camera.size, *arrays, GRIPPER if "link" in entry else None)
        mm, degrees, pixels = errors(camera, true, found.offsets(robot.joints))
        sigmas = max(mm / estimate.position_sigma_mm, degrees / estimate.rotation_sigma_deg)
        late = estimate.late_ms * FPS / 1000 - entry.get("late_frames", 0)
        print(
            f"  {estimate.name:6} {'trusted' if estimate.trusted else 'not trusted':11} on {camera.link}: {mm:.1f} mm, "
            f"{degrees:.2f}°, {pixels:.2f} px, {sigmas:.1f} sigma; delay {late:+.3f} frames off"
        )
        if board and name not in ("brief", "planar"):
            trials = [calibrate_with_board(true, robot, angles, offsets, seed) for seed in range(BOARD_SEEDS)]
            if all(trials):
                methods = np.nanmedian([[errors(one, true, 0 * offsets) for one in trial] for trial in trials], 0)
                print("         board: {:.1f} mm, {:.2f}°, {:.2f} px".format(*methods[np.nanargmin(methods[:, 0])]))
            else:
                print("         board: it was detected in fewer than 20 poses")
    for joint, offset in found.joint_offsets_deg.items():
        error = offset - truth["joint_offset_deg"][JOINTS.index(joint)]
        print(f"  {joint}: {offset:+.2f}°, which is {error:+.2f}° off; sigma {found.joint_sigmas_deg[joint]:.2f}°")


def halves(name: str, folder: Path, effort: float) -> None:
    """Calibrate two parts of a real set apart, between which the cameras stood still."""
    dataset = open_dataset(folder, "train")
    if name == "franka":
        episodes = {one.name: one for one in dataset.recordings + open_dataset(folder, "test").recordings}
        parts = [tuple(episodes[f"e{number:02}"] for number in numbers) for numbers in ((6, 7, 8), (9, 10, 11))]
    else:
        parts = [dataset.recordings[:9], dataset.recordings[9:]]
    found = [timed(f"{name}, half", replace(dataset, recordings=part), effort) for part in parts]
    for one, other in zip(*(each.cameras for each in found), strict=True):
        if one.camera is None or other.camera is None:
            print(f"  {one.name:8} not found in both halves")
        else:
            print(
                "  {:8} halves {:.1f} mm and {:.2f}° apart; sigmas {:.1f} and {:.1f} mm; trusted: {}, {}".format(
                    one.name,
                    *apart(one.camera, other.camera),
                    one.position_sigma_mm,
                    other.position_sigma_mm,
                    one.trusted,
                    other.trusted,
                )
            )
    whole = timed(name, dataset, effort)
    for estimate in (one for one in whole.cameras if one.camera):
        turns = {one.name: round(apart(estimate.during(one.name), estimate.camera)[1], 1) for one in dataset.recordings}
        print(
            f"  {estimate.name:8} trusted: {estimate.trusted}, at {np.round(1000 * estimate.camera.position)} mm, "
            f"sigma {estimate.position_sigma_mm:.1f} mm, fx {estimate.camera.intrinsics[0, 0]:.0f}, "
            f"{estimate.late_ms:.0f} ms late{f', turned by {turns}' if estimate.poses else ''}"
        )
        if name == "g1":
            nominal = dataset.robot.poses(dataset.angles[0], ["d435_link"])[0]
            rotation = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]) @ nominal[:3, :3].T
            head = replace(estimate.camera, rotation=rotation, translation=-rotation @ nominal[:3, 3])
            print("           {:.1f} mm and {:.2f}° from the URDF's d435_link".format(*apart(estimate.camera, head)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("simulated", type=Path)
    parser.add_argument("--real", type=Path, help="the folder with franka and g1")
    parser.add_argument("--sets", nargs="+", choices=SETS)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--no-board", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.sets or SETS[: None if arguments.real else -2]:
        if name in SETS[-2:]:
            halves(name, arguments.real / name, arguments.effort)
        else:
            folder = arguments.simulated / ("arm" if name == "brief" else name)
            simulated(name, folder, arguments.effort, not arguments.no_board)


if __name__ == "__main__":
    main()
