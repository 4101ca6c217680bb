"""Turn recordings of timestamped frames and joint angles into a digitus table. docs/own-rig.md explains it.

A recording is a folder with joints.csv, and a folder of frames for each <camera>_rgb and <camera>_depth.
Needs digitus and yourdfpy.
"""

import argparse
import os
import re
import sys
from pathlib import Path

import numpy as np
from yourdfpy import URDF

from digitus.errors import InputError, reading
from digitus.outputs import check_output
from digitus.tables import read_rows, write_csv

LOG = "joints.csv"
SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
FRAMES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".npy"}
NEAR = 0.025  # seconds

Tip = tuple[str, str, np.ndarray]  # a keypoint's name, its link, and its place in the link's frame


class Robot:
    """The tips' places in the frame of a base link, from the joints that lie between."""

    def __init__(self, path: Path, base: str | None, tips: list[Tip]) -> None:
        with reading(path, "a URDF"):
            self.urdf = URDF.load(str(path), load_meshes=False)
        self.base, self.tips, self.joints = base or self.urdf.base_link, tips, self.urdf.joint_map
        if unknown := {self.base, *(link for _, link, _ in tips)} - set(self.urdf.link_map):
            raise InputError(f"{path} has no link {min(unknown)!r}. Choose from {', '.join(self.urdf.link_map)}.")
        self.chains = [self.above(link) ^ self.above(self.base) for _, link, _ in tips]
        self.moving = sorted(set().union(*self.chains))
        # yourdfpy would hold a mimic of a mimic still, and scale a slide by the length of its axis.
        self.drives = {name: self.drive(name) for name in self.moving}
        for joint in map(self.joints.get, self.moving):
            if joint.type not in ("revolute", "continuous", "prismatic"):
                raise InputError(
                    f"{path}: joint {joint.name!r} is {joint.type}. Give a --base on the tips' side of it."
                )
            joint.axis = joint.axis / np.linalg.norm(joint.axis)
        for joint in self.joints.values():
            joint.mimic = None
        self.logged = sorted({driver for driver, _, _ in self.drives.values()})

    def above(self, link: str) -> set[str]:
        """Return the joints that can move, from a link up to the root."""
        joint = next((joint for joint in self.joints.values() if joint.child == link), None)
        return set() if joint is None else self.above(joint.parent) | ({joint.name} if joint.type != "fixed" else set())

    def drive(self, name: str) -> tuple[str, float, float]:
        """Return the logged joint that this one follows, with the factor and the offset."""
        if (mimic := self.joints[name].mimic) is None:
            return name, 1.0, 0.0
        driver, factor, offset = self.drive(mimic.joint)
        return driver, mimic.multiplier * factor, mimic.multiplier * offset + mimic.offset

    def locate(self, logged: dict[str, float]) -> np.ndarray:
        """Return the tips (K, 3). A tip is NaN if one of its own joints is."""
        pose = {name: factor * logged[driver] + offset for name, (driver, factor, offset) in self.drives.items()}
        self.urdf.update_cfg({name: value for name, value in pose.items() if np.isfinite(value)})
        points = np.array([self.urdf.get_transform(link, self.base)[:3] @ [*place, 1] for _, link, place in self.tips])
        points[[any(np.isnan(pose[name]) for name in chain) for chain in self.chains]] = np.nan
        return points


def list_frames(folder: Path, unit: str) -> tuple[np.ndarray, list[Path]]:
    """Return the times and paths of a folder's frames, in order. The time is the last number in a frame's name."""
    frames: dict[float, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in FRAMES:
            if not (numbers := re.findall(r"\d+(?:\.\d+)?", path.stem)):
                raise InputError(f"{path} has no time in its name. Rename or remove it.")
            if (first := frames.setdefault(float(numbers[-1]) * SECONDS[unit], path)) != path:
                raise InputError(f"{first} and {path.name} have the same time. End each name with its timestamp.")
    if len(frames) < 2:
        raise InputError(f"{folder} holds {len(frames)} frames. Remove the folder, or restore its frames.")
    return np.array(sorted(frames)), [frames[time] for time in sorted(frames)]


def around(times: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the places in `times` just before and after each wanted time, which are one if it is met or outside."""
    return (np.searchsorted(times, wanted, "right") - 1).clip(0), np.searchsorted(times, wanted).clip(0, len(times) - 1)


def joints_at(wanted: np.ndarray, path: Path, robot: Robot, options: argparse.Namespace) -> dict[str, np.ndarray]:
    """Interpolate each joint to the wanted times, in radians or metres. It is NaN outside the log and in its gaps."""
    log = read_rows(path, lambda row: "time" in row, "a header with a column called time")
    if missing := [name for name in robot.logged if log.header.count(name) != 1]:
        raise InputError(f"{path} needs one column for each of the joints {missing}. Name them as the URDF does.")
    numbers, joints = log.numbers([log.header.index(name) for name in ("time", *robot.logged)]), {}
    for column, name in enumerate(robot.logged, 1):
        known = numbers[np.isfinite(numbers[:, [0, column]]).all(1)]  # an arm and a hand may take turns in the rows
        if not len(known):
            raise InputError(f"{path} has no reading of {name!r}. Fill its column.")
        times, firsts = np.unique(known[:, 0] * SECONDS[options.log_time_unit or options.time_unit], return_index=True)
        joint, values = robot.joints[name], known[firsts, column]
        turns = joint.type != "prismatic"
        values = np.radians(values) if turns and options.degrees else values
        if joint.type != "continuous" and joint.limit and joint.limit.upper != joint.limit.lower:
            lower, upper = joint.limit.lower or 0, joint.limit.upper or 0
            if np.mean(np.abs(values - (lower + upper) / 2) > upper - lower) > 0.1:
                fix = "Is it in degrees, without --degrees?" if turns else "Log it in metres."
                raise InputError(f"{path}: {name!r} goes far past its limits of {lower:g} to {upper:g}. {fix}")
        before, after = around(times, wanted)
        span, change = times[after] - times[before], values[after] - values[before]
        change = (change + np.pi) % (2 * np.pi) - np.pi if turns else change  # the short way, where an angle wraps
        covered = (times[0] <= wanted) & (wanted <= times[-1]) & (span <= options.max_gap)
        joints[name] = np.where(covered, values[before] + change * (wanted - times[before]) / span.clip(1e-12), np.nan)
    return joints


def read_recording(folder: Path, robot: Robot, options: argparse.Namespace) -> list[dict[str, object]]:
    """Return a row for each frame of the leading camera, and say how the rest fitted."""
    places = [place for place in sorted(folder.glob("[!.]*/")) if place.name.lower().endswith(("_rgb", "_depth"))]
    streams = {place.name: list_frames(place, options.time_unit) for place in places if place.is_dir()}
    lead = options.lead or max(streams, key=lambda name: len(streams[name][0]), default="<camera>_rgb")
    if lead not in streams:
        raise InputError(f"{folder} has no folder {lead}. Give a recording: {LOG}, and a folder for each camera.")
    moments, leaders = streams[lead]
    if not 2e-4 <= (period := np.median(np.diff(moments))) <= 3600:
        pace = "fast" if period < 1 else "slow"
        raise InputError(f"{folder / lead} runs at {1 / period:.3g} Hz, too {pace} for a camera. Check --time-unit.")
    joints = joints_at(moments, folder / LOG, robot, options)
    labels = np.array([robot.locate({name: joints[name][row] for name in joints}) for row in range(len(moments))])
    if not (labelled := np.isfinite(labels).any((1, 2)).sum()):
        raise InputError(
            f"{folder / LOG} covers none of the frames, which run from {moments[0]:.1f} to {moments[-1]:.1f} s. "
            "Both must be on one clock. Check --time-unit, --log-time-unit and --max-gap."
        )
    print(f"{folder}: {len(moments)} rows at {1 / period:.3g} Hz, {labelled} of them labelled")
    group = folder.resolve().name
    rows: list[dict[str, object]] = [
        {"id": f"{group}/{path.stem}", "group": group, "time": round(moment - moments[0], 6)}
        for moment, path in zip(moments, leaders, strict=True)
    ]
    for name, (times, paths) in streams.items():
        before, after = around(times, moments)
        nearest = np.where(moments - times[before] <= times[after] - moments, before, after)
        apart = np.abs(times[nearest] - moments)
        near = apart <= (min(period / 2, NEAR) if options.tolerance is None else options.tolerance)
        start = Path(os.path.relpath((folder / name).resolve(), options.out.resolve().parent))
        for row, frame, fits in zip(rows, nearest, near, strict=True):
            row[name] = (start / paths[frame].name).as_posix() if fits else ""
        print(f"  {name}: in {near.sum()} rows, up to {1000 * apart[near].max(initial=0):.1f} ms from the row's time")
    for row, points in zip(rows, labels.round(7), strict=True):
        for (name, _, _), point in zip(robot.tips, points, strict=True):
            row.update(zip((f"{name}_{axis}" for axis in "xyz"), point, strict=True))
    return rows


def make_table(options: argparse.Namespace) -> None:
    check_output(options.out, [options.urdf, *(folder / LOG for folder in options.recordings)], options.overwrite)
    if options.out.exists() and not options.overwrite:
        raise InputError(f"{options.out} exists. Choose another --out, or pass --overwrite.")
    for names in ([folder.resolve().name for folder in options.recordings], [name for name, _, _ in options.tip]):
        if len(set(names)) < len(names):
            raise InputError(f"A name is repeated among {names}. Give each its own.")
    robot = Robot(options.urdf, options.base, options.tip)
    rows = [row for folder in options.recordings for row in read_recording(folder, robot, options)]
    header = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(options.out, header, ([row.get(column, "") for column in header] for row in rows))
    print(f"Wrote {options.out}, in metres, in the frame of {robot.base}")


def tip(text: str) -> Tip:
    name, link, place = re.fullmatch(r"(?:([^=]+)=)?(.*?)(?:@(.*))?", text).groups()
    return name or link, link, np.array((place or "0,0,0").split(","), float).reshape(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("recordings", nargs="+", type=Path, metavar="RECORDING", help="each becomes a group")
    add("--urdf", type=Path, required=True)
    add("--tip", type=tip, action="append", required=True, metavar="NAME=LINK[@X,Y,Z]", help="a keypoint; repeatable")
    add("--base", metavar="LINK", help="a link that is fixed to the cameras; by default, the root")
    add("--time-unit", choices=SECONDS, required=True, help="of the timestamps")
    add("--log-time-unit", choices=SECONDS, help="of the log's, if they differ from the frames'")
    add("--degrees", action="store_true", help="the log's angles are in degrees; its slides stay in metres")
    add("--lead", metavar="FOLDER", help="whose frames are the rows; by default, the one with the most")
    add("--tolerance", type=float, metavar="SECONDS", help="how far a frame may be from its row's time")
    add("--max-gap", type=float, default=0.1, metavar="SECONDS", help="the longest gap in the log to interpolate over")
    add("--out", type=Path, required=True, help="the table to write")
    add("--overwrite", action="store_true")
    try:
        make_table(parser.parse_args())
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
