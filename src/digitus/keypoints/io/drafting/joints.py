"""Which of a log's channels is which of a URDF's joints, and in what unit."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from digitus.errors import InputError, reading
from digitus.files import read_text
from digitus.keypoints.io.capture import by_numbers
from digitus.keypoints.io.limits import SERVO_STEP, is_gripper, is_in_percent
from digitus.keypoints.io.robot_file import find_channel, require_small, without_suffix
from digitus.keypoints.io.urdf import Urdf

type Scalings = dict[str, tuple[float, float]]  # by joint: the scale and the offset

FILLERS = {"k", "joint", "joints", "pos", "position", "q", "state", "states", "motor", "main", "hand"}
SYNONYMS = {"pinky": "little", "l": "left", "r": "right"}
SIDES = {"left", "right"}


def words_of(name: str) -> set[str]:
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name))
    return {SYNONYMS.get(word, word) for word in words} - FILLERS


def likeness(joint: str, channel: str) -> float:
    """Return the share of words that two names have in common, or 0 if their sides or numbers differ."""
    ours, theirs = words_of(joint), words_of(channel)
    numbers = {word for word in ours | theirs if word.isdigit()}
    for kind in (SIDES, numbers):
        if ours & kind and theirs & kind and not ours & theirs & kind:
            return 0
    return len(ours & theirs) / len(ours | theirs) if ours & theirs - SIDES - numbers else 0


def match_joints(urdf: Urdf, names: Sequence[str], guesses: list[str]) -> dict[str, str]:
    """Return the channels by joint: those of the same name, then of a like name, and else numbered ones in order."""
    joints = in_chains(urdf)
    found = {joint: name for joint in joints if (name := find_channel(joint, names))}
    free = sorted((name for name in names if name not in found.values()), key=lambda name: "rot" not in name.lower())
    scores = {(joint, name): likeness(joint, name) for joint in joints if joint not in found for name in free}
    for (joint, name), score in sorted(scores.items(), key=lambda item: -item[1]):  # a thumb rotates nearest its base
        if score >= 0.5 and joint not in found and name not in found.values():
            found[joint] = name
            if score < 1:
                guesses.append(f"{joint} is taken from {name}, whose name is like it.")
    if not found:
        series: dict[str, list[str]] = {}
        for name in sorted(names, key=by_numbers):
            if match := re.fullmatch(r"(.*?)\d+", without_suffix(name)):
                series.setdefault(match[1], []).append(name)
        found = dict(zip(joints, (x for one in sorted(series.values(), key=len)[::-1] for x in one), strict=False))
        guesses += [f"{joint} is taken from {name}, by their order alone." for joint, name in found.items()]
    return {joint: found[joint] for joint in joints if joint in found}


def in_chains(urdf: Urdf) -> list[str]:
    """Return the driven joints with each limb whole, as logs list them."""
    ordered, waiting = [], [name for name, joint in urdf.joints.items() if joint.parent == urdf.links[0]]
    while waiting:
        ordered.append(name := waiting.pop(0))
        waiting[:0] = [other for other, joint in urdf.joints.items() if joint.parent == urdf.joints[name].child]
    return [name for name in ordered if name in urdf.limits]


def fractions(
    urdf: Urdf, channels: Mapping[str, str], readings: Mapping[str, np.ndarray], unit: float, guesses: list[str]
) -> Scalings:
    """Hands and grippers often log how open they are, from 0 to 1. `unit` is the radians in the log's unit of angle."""
    scalings = {}
    for joint, name in channels.items():
        limits, values, turns = urdf.limits[joint], readings[joint], urdf.joints[joint].kind == "revolute"
        is_hand = re.search("(?i)hand|finger|grip|thumb", joint + name) and not find_channel(joint, [name])
        if limits and is_hand and values.min() > -0.05 and 0.5 < values.max() < 1.05:
            opened, closed = sorted(limits, key=abs, reverse=not turns or is_gripper(joint))
            scalings[joint] = (opened - closed) / (unit if turns else 1), closed / (unit if turns else 1)
            guesses.append(f"{name} stays within 0 to 1, so it is taken as how open {joint} is, with 1 for open.")
    return scalings


def servo_ranges(
    path: Path, urdf: Urdf, channels: Mapping[str, str], readings: Mapping[str, np.ndarray], guesses: list[str]
) -> Scalings:
    """Undo LeRobot's normalisation: each joint from -100 to 100 over its calibrated range, and a gripper from 0."""
    with reading(path, "LeRobot's calibration, with range_min and range_max for each motor"):
        require_small(path)
        motors = json.loads(read_text(path))
        spans = {name: (int(one["range_max"]) - int(one["range_min"])) * SERVO_STEP for name, one in motors.items()}
    servos = {joint: name for joint, name in channels.items() if urdf.joints[joint].kind == "revolute"}
    in_percent = is_in_percent({name: readings[joint] for joint, name in servos.items()})
    if not in_percent:
        guesses.append(f"The arm's joints are in degrees already, so {path.name} is used only for the gripper.")
    scalings = {}
    for joint, name in servos.items():
        motor = max(spans, key=lambda motor: likeness(motor, name), default="")
        if likeness(motor, name) < 0.5 or spans[motor] <= 0:
            raise InputError(f"{path} has no range for {name!r}. Give the file of the arm that was recorded.")
        if is_gripper(name):
            scalings[joint] = spans[motor] / 100, math.degrees((urdf.limits[joint] or (0, 0))[0])
            guesses.append(f"{name} is taken to be 0 at the lower limit of {joint}.")
        elif in_percent:
            scalings[joint] = spans[motor] / 200, 0
        if motors[motor].get("drive_mode"):
            guesses.append(f"{motor} is inverted in {path.name}. If {joint} turns the wrong way, negate its scale.")
    return scalings
