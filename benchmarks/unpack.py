"""Turn recordings into tables of still pictures whose labels have no delay, for the rivals and for scoring.

    python benchmarks/unpack.py DATA OUT --cameras left=2.4 right=1.3 --stride 3

DATA has train/ and test/, each a LeRobot v2 set or folders of videos with a log.csv. Only the cameras named are kept,
each with the frames by which its pictures are late. A row is a frame of the first camera, the others' frames that are
nearest to the moment that it shows, and the labels of that moment. It shares no code with digitus.
"""

import argparse
import json
import logging
import tomllib
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
import yourdfpy

AXES = ("_x", "_y", "_z")

logging.getLogger("yourdfpy").setLevel(logging.ERROR)  # it warns of the mimics that `kinematics` then mends


def kinematics(robot_file: Path, states: pd.DataFrame) -> pd.DataFrame:
    """Return the keypoints' coordinates for each row of logged joints."""
    robot = tomllib.loads(robot_file.read_text())
    urdf = yourdfpy.URDF.load(robot_file.parent / robot["urdf"], load_meshes=False)
    for mimic in (joint.mimic for joint in urdf.robot.joints if joint.mimic):  # yourdfpy takes a mimic's mimic as 0
        while leader := urdf.joint_map[mimic.joint].mimic:
            mimic.offset += mimic.multiplier * leader.offset
            mimic.joint, mimic.multiplier = leader.joint, mimic.multiplier * leader.multiplier
    joints = robot.get("joints") or {name.removesuffix(".pos"): {"from": name} for name in states}
    angles = pd.DataFrame({n: states[j["from"]] * j.get("scale", 1) + j.get("offset", 0) for n, j in joints.items()})
    keypoints, points = robot["keypoints"], []
    for pose in (np.radians(angles) if robot.get("angles") == "degrees" else angles).to_dict("records"):
        urdf.update_cfg(pose)
        links = [urdf.get_transform(point["link"], robot.get("base")) for point in keypoints.values()]
        offsets = [[*point.get("at", [0, 0, 0]), 1] for point in keypoints.values()]
        points.append(np.einsum("kij,kj->ki", links, offsets)[:, :3].ravel())
    return pd.DataFrame(points, columns=[name + axis for name in keypoints for axis in AXES])


def recordings(part: Path) -> Iterator[tuple[str, dict[str, Path], pd.DataFrame]]:
    """Yield each one's name, its videos by camera, and its log."""
    if not (part / "meta").exists():
        for folder in sorted(part.iterdir()):
            yield folder.name, {video.stem: video for video in folder.iterdir()}, pd.read_csv(folder / "log.csv")
        return
    names = np.ravel(json.loads((part / "meta/info.json").read_text())["features"]["observation.state"]["names"])
    for episode, file in enumerate(sorted(part.glob("data/*/*.parquet"))):
        log = pd.read_parquet(file)
        states = pd.DataFrame(np.stack(log["observation.state"]), columns=names.tolist())
        videos = {video.parent.name.split(".")[-1]: video for video in part.glob(f"videos/*/*/{file.stem}.mp4")}
        yield str(episode), videos, kinematics(part.parent / "robot.toml", states).assign(time=log.timestamp)


def unpack_part(part: Path, out: Path, late: dict[str, float], stride: int) -> pd.DataFrame:
    """Write a part's pictures under `out`, and return its table."""
    rows, lead = {}, next(iter(late.values()))
    for name, videos, log in recordings(part):
        for camera in late:
            (out / part.name / camera).mkdir(parents=True, exist_ok=True)
            with av.open(str(videos[camera])) as file:
                rate = float(file.streams.video[0].average_rate)
                for number, frame in enumerate(file.decode(video=0), start=round(lead - late[camera])):
                    if number % stride == 0 and 0 <= (time := (number - lead) / rate) <= log.time.max():
                        path = f"{part.name}/{camera}/{name}_{number}.jpg"
                        cv2.imwrite(str(out / path), frame.to_ndarray(format="bgr24"))
                        labels = {c: np.interp(time, log.time, log[c]) for c in log if c.endswith(AXES)}
                        row = rows.setdefault(f"{name}/{number}", {"group": name, "time": time} | labels)
                        row[f"{camera}_rgb"] = path
    return pd.DataFrame.from_dict(rows, orient="index").dropna()


def unpack(data: Path, out: Path, late: dict[str, float], stride: int, exact: Path | None = None) -> None:
    """Write both parts. `exact` is a simulator's table, whose rows and labels the test part then has."""
    for part in ("test", "train"):
        table = unpack_part(data / part, out, late, stride)
        if exact and part == "test":
            truth = pd.read_csv(exact, index_col="id")
            table = table[table.index.isin(truth.index)].assign(**{c: truth[c] for c in truth if c.endswith(AXES)})
        table.round(6).to_csv(out / f"{part}.csv", index_label="id")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--cameras", nargs="+", required=True, metavar="NAME=FRAMES")
    parser.add_argument("--stride", type=int, default=1, help="keep one frame in this many")
    parser.add_argument("--exact", type=Path, help="a simulator's table of exact test labels")
    options = parser.parse_args()
    delays = {name: float(frames or 0) for name, _, frames in (word.partition("=") for word in options.cameras)}
    unpack(options.data, options.out, delays, options.stride, options.exact)
