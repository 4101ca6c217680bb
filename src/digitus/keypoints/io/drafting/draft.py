"""Drafting robot.toml, and trying it on the log."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import tomli_w

from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.io.capture import Capture, Omissions
from digitus.keypoints.io.complaints import STRICT
from digitus.keypoints.io.drafting.joints import fractions, match_joints, servo_ranges
from digitus.keypoints.io.drafting.tips import parse_tip, propose_base, propose_tips
from digitus.keypoints.io.layouts import source_of
from digitus.keypoints.io.limits import RANGE_CURE, is_gripper, is_in_percent
from digitus.keypoints.io.logs import in_order, joint_log, require_joints
from digitus.keypoints.io.recordings import channel_names, logs_misfit, read_captures
from digitus.keypoints.io.robot_file import JointEntry, RobotFile, assemble, choices, find_channel, read_urdf
from digitus.keypoints.io.signatures import layout_of
from digitus.keypoints.io.urdf import Urdf, parse_urdf
from digitus.outputs import check_output, note_written

IDLE = 0.1  # of the liveliest tip's motion; a tip that moves less is on a limb that was not used


@dataclass(frozen=True)
class Draft:
    path: Path
    keypoints: list[str]
    joints: dict[str, str]  # the log's name for each
    guesses: list[str]


def robot(
    data: str | PathLike[str],
    out: str | PathLike[str],
    *,
    urdf: str | PathLike[str] | None = None,
    tip: Sequence[str] = (),
    base: str | None = None,
    calibration: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> Draft:
    """Write a robot.toml for a log of joints. A bag may carry its own URDF, and `calibration` is LeRobot's file."""
    path, guesses = Path(out), list[str]()
    check_output(path, [data, urdf, calibration], overwrite)
    tips = dict(map(parse_tip, tip))
    if len(tips) < len(tip):
        raise InputError(f"A name is repeated among {', '.join(tip)}. Give each --tip its own.")
    captures = open_captures(Path(data))
    model, names = read_urdf(Path(urdf)) if urdf else carried_urdf(captures, data), channel_names(captures)
    channels = match_joints(model, names, guesses)
    readings = {joint: readings_of(captures, name) for joint, name in channels.items()}
    channels = {joint: name for joint, name in channels.items() if len(readings[joint])}
    if not channels:
        raise InputError(
            f"No joint of {model.source} matches the log of {data}. {choices('', names) if names else 'It is empty.'} "
            "If it holds the keypoints' own positions, it needs no robot.toml."
        )
    if base and base not in model.links:
        raise InputError(f"{model.source} has no link {base!r}. {choices(base, model.links)}")
    if not base and (base := propose_base(model, channels)) != model.links[0]:
        guesses.append(
            f"The base is {base}, since the joints above it are not logged. The cameras must be fixed to it."
        )

    turning = {name: readings[joint] for joint, name in channels.items() if model.joints[joint].kind == "revolute"}
    reaches = [np.abs(values).max() for values in turning.values()]
    in_degrees = bool(calibration) or 2 * sum(reach > 2 * math.pi + 0.1 for reach in reaches) >= max(len(reaches), 1)
    if calibration:
        scalings = servo_ranges(Path(calibration), model, channels, readings, guesses)
    else:
        scalings = fractions(model, channels, readings, math.pi / 180 if in_degrees else 1, guesses)
        guesses += unit_guesses(turning, in_degrees)
    entries = {
        joint: JointEntry.model_validate(
            {"from": None if find_channel(joint, names) == name else name}
            | dict(zip(("scale", "offset"), (round(value, 6) for value in scalings.get(joint, (1, 0))), strict=True))
        )
        for joint, name in channels.items()
    }
    if not (keypoints := tips or propose_tips(model, channels, str(base))):
        raise InputError(f"The log of {data} moves no link against {base!r}. Give another --base, or a --tip.")
    content = RobotFile(
        urdf=Path(os.path.relpath(Path(urdf).resolve(), path.resolve().parent)).as_posix() if urdf else None,
        base=base,
        angles="degrees" if in_degrees else "radians",
        keypoints=keypoints,
        joints={joint: entry for joint, entry in entries.items() if entry.model_dump(exclude_defaults=True)},
    )

    trial = assemble(content, model, names, "digitus robot")
    require_joints(trial, names, data)
    logs = [joint_log(capture, trial) for capture in captures]
    cause = logs_misfit(trial, logs, names)
    if cause and cause.endswith(RANGE_CURE):
        raise InputError(f"The log of {data} does not fit the robot: {cause}")
    if not tips:
        points = [log.at(log.times[:: len(log.times) // 200 + 1]).labels() for log in logs]
        guesses += drop_idle_tips(content, np.concatenate(points))
    write(path, content, guesses)
    if cause:
        raise InputError(f"Wrote {path}, but the log does not fit it yet: {cause}")
    return Draft(path, list(content.keypoints), channels, guesses)


def open_captures(data: Path) -> list[Capture]:
    source, omissions = source_of(data, "train") or source_of(data, "test"), Omissions()
    if source is None or not (layout := layout_of(source)):
        raise InputError(f"{data} has no log of joints. Give a LeRobot set, folders of recordings, ROS bags or HDF5.")
    captures = read_captures(source, layout, omissions)
    omissions.tell(STRICT)
    return captures


def carried_urdf(captures: list[Capture], data: object) -> Urdf:
    for capture in captures:
        if capture.urdf:
            return parse_urdf(capture.urdf, f"The /robot_description of {capture.source}")
    raise InputError(f"{data} carries no /robot_description. Give the robot's URDF with --urdf.")


def readings_of(captures: list[Capture], name: str) -> np.ndarray:
    return np.concatenate([in_order(capture, name).values for capture in captures if name in capture.channels])


def unit_guesses(turning: dict[str, np.ndarray], in_degrees: bool) -> list[str]:
    guesses = [f"The angles are taken as {'degrees' if in_degrees else 'radians'}, by their size."] if turning else []
    if in_degrees and is_in_percent(turning):
        guesses.append(f"The log never passes ±100, so it may not be in degrees. {RANGE_CURE}")
    elif in_degrees and any(is_gripper(name) and name.endswith(".pos") for name in turning):
        guesses.append("LeRobot logs a gripper from 0 to 100, which is taken as degrees. --calibration corrects that.")
    return guesses


def drop_idle_tips(content: RobotFile, points: np.ndarray) -> list[str]:
    motions = np.nan_to_num(np.linalg.norm(np.fmax.reduce(points) - np.fmin.reduce(points), axis=-1))
    idle = [name for name, motion in zip(content.keypoints, motions, strict=True) if motion < IDLE * motions.max()]
    content.keypoints = {name: entry for name, entry in content.keypoints.items() if name not in idle}
    guesses = [f"The keypoints are the ends of the limbs: {', '.join(content.keypoints)}. --tip chooses others."]
    if shifted := [name for name, entry in content.keypoints.items() if any(entry.at)]:
        guesses.append(f"No link marks the tip of {', '.join(shifted)}, so `at` is twice the link's centre of mass.")
    return guesses + ([f"Left out, since they hardly move: {', '.join(idle)}."] if idle else [])


def write(path: Path, content: RobotFile, guesses: list[str]) -> None:
    comments = "".join(f"# Guess: {' '.join(guess.split())}\n" for guess in guesses)
    table = content.model_dump(by_alias=True, exclude_defaults=True) | {"angles": content.angles}
    with atomic(path) as scratch:
        scratch.write_text(f"{comments}\n{tomli_w.dumps(table)}".lstrip(), "utf-8")
    note_written(path)
