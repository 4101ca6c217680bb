"""From a recording's channels to a log: the joints that a robot names, or else the poses that the names show."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from digitus.errors import InputError
from digitus.keypoints.geometry.interpolation import longest_bridge
from digitus.keypoints.geometry.kinematics import Robot, path_between
from digitus.keypoints.io.capture import Capture, Channel, Omissions
from digitus.keypoints.io.labels import placeholders
from digitus.keypoints.io.recording import Log
from digitus.keypoints.io.robot_file import choices, find_channel

POSITION = re.compile(r"(?:^|[_./ ])(?:pos|position|translation|cartesian_position|pose|cartesian)$", re.IGNORECASE)
UNNAMED = "end_effector"
# What follows a keypoint's name in the names of its orientation's channels, by how the rotation is given.
ORIENTATIONS = {
    "quaternion": [
        [prefix + axis for axis in "xyzw"]
        for prefix in ("q", "quat", "r", "orientation", "rotation", "rot", "quaternion")
    ],
    "euler": [["roll", "pitch", "yaw"], ["eulerx", "eulery", "eulerz"]],
    "vector": [["wx", "wy", "wz"], ["axisangle1", "axisangle2", "axisangle3"]],
}


@dataclass(frozen=True)
class PoseChannels:
    position: list[str]
    orientation: list[str]
    form: str


def joint_channels(robot: Robot, names: Collection[str]) -> list[str | None]:
    return [find_channel(encoder.name, names) for encoder in robot.encoders]


def unlogged(robot: Robot, names: Collection[str]) -> list[str]:
    """Return the joints that the keypoints need and the log lacks."""
    needed = {joint.driver for point in robot.keypoints for joint in path_between(robot.tree, robot.base, point.link)}
    found = zip(robot.joints, joint_channels(robot, names), strict=True)
    return [joint for joint, name in found if name is None and joint in needed]


def require_joints(robot: Robot, names: Collection[str], source: object) -> None:
    for joint in unlogged(robot, names):
        name = robot.encoders[robot.joints.index(joint)].name
        raise InputError(
            f"The log of {source} has no {name!r}, which moves a keypoint. {choices(name, names)} In robot.toml, give "
            f"its name there as `from` under [joints.{joint}], or let `digitus robot` match the joints."
        )


def joint_log(capture: Capture, robot: Robot) -> Log:
    groups = [[name] if name else [] for name in joint_channels(robot, capture.channels)]
    times, columns = on_one_clock(capture, groups)
    angles = np.full((len(times), len(groups)), np.nan)
    for place, (column, encoder) in enumerate(zip(columns, robot.encoders, strict=True)):
        if column.size:
            angles[:, place] = encoder.scale * column[:, 0] + encoder.offset
    return Log(times, angles, keypoints=tuple(point.name for point in robot.keypoints), robot=robot)


def find_poses(names: Collection[str]) -> dict[str, PoseChannels]:
    """Return the channels of each thing that has `x`, `y` and `z`, by its name."""

    def squeezed(name: str) -> str:
        return re.sub(r"[_./ ]", "", name).casefold()

    spellings, poses = {squeezed(name): name for name in names}, {}
    for name in names:
        if not (match := re.fullmatch(r"(?:(.*)[_./ ])?x", name, re.IGNORECASE)):
            continue
        stem = match[1] or ""
        position = [spellings.get(squeezed(stem) + axis, "") for axis in "xyz"]
        if not all(position) or squeezed(stem) + "w" in spellings:
            continue
        owner = POSITION.sub("", stem)
        found = (
            PoseChannels(position, [spellings[squeezed(start) + end] for end in ends], form)
            for form, styles in ORIENTATIONS.items()
            for ends in styles
            for start in (stem, owner)
            if all(squeezed(start) + end in spellings for end in ends)
        )
        poses[stem if "_" in name[-2:] else owner or UNNAMED] = next(found, PoseChannels(position, [], ""))
    turns = {name for pose in poses.values() for name in pose.orientation}
    return {name: pose for name, pose in poses.items() if pose.position[0] not in turns}


def pose_log(capture: Capture, keypoints: Sequence[str], omissions: Omissions) -> Log:
    found = {name.casefold(): pose for name, pose in find_poses(capture.channels).items()}
    poses = [found.get(name.casefold(), PoseChannels([], [], "")) for name in keypoints]
    times, columns = on_one_clock(capture, [group for pose in poses for group in (pose.position, pose.orientation)])
    points, orientations = np.full((len(times), len(poses), 3), np.nan), np.full((len(times), len(poses), 4), np.nan)
    for place, (pose, position, orientation) in enumerate(zip(poses, columns[::2], columns[1::2], strict=True)):
        if position.size:
            points[:, place] = position
        if orientation.size:
            orientations[:, place] = quaternions(orientation, pose.form)
    if (missing := placeholders(points)).any():  # interpolation would smear them into their neighbours
        text = f"{capture.source} has {missing.sum():,} points such as 0, 0, 0, which are taken as missing."
        omissions.add("missing readings", text)
        points[missing] = orientations[missing] = np.nan
    return Log(times, None, points, orientations, tuple(keypoints))


def quaternions(values: np.ndarray, form: str) -> np.ndarray:
    result, known = np.full((len(values), 4), np.nan), np.isfinite(values).all(1)
    if form == "quaternion":
        known &= np.abs(np.linalg.norm(values, axis=1) - 1) < 0.1
        result[known] = values[known] / np.linalg.norm(values[known], axis=1, keepdims=True)
    elif known.any():
        turns = values[known] * (np.pi / 180 if np.abs(values[known]).max() > 4 * np.pi else 1)
        result[known] = (
            Rotation.from_euler("xyz", turns) if form == "euler" else Rotation.from_rotvec(turns)
        ).as_quat()
    return result


def on_one_clock(capture: Capture, groups: list[list[str]]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the times of these groups of channels, and each group's values (T, channels), NaN where it has none."""
    channels = {name: in_order(capture, name) for group in groups for name in group}
    clocks = {channel.times.tobytes(): channel.times for channel in channels.values()}
    times = np.unique(np.concatenate([[], *clocks.values()]))
    columns = [np.full((len(times), len(group)), np.nan) for group in groups]
    for column, group in zip(columns, groups, strict=True):
        for place, name in enumerate(group):
            column[np.searchsorted(times, channels[name].times), place] = channels[name].values
    return times, columns


def in_order(capture: Capture, name: str) -> Channel:
    """Return a channel's readings by time, one for each time."""
    times, values = capture.channels[name]
    known = np.isfinite(times) & np.isfinite(values)
    times, values = times[known], values[known]
    if (np.diff(times) > 0).all():
        return Channel(times, values)
    order = np.argsort(times, stable=True)
    back = int(np.diff(times).argmin())
    # Sorting smooths rows that were only out of order, and interleaves those of a clock that was set back.
    rough = np.abs(np.diff(values[order])).sum() > 2 * np.abs(np.diff(values)).sum()
    if rough and times[back] - times[back + 1] > longest_bridge(np.unique(times)):
        raise InputError(
            f"The clock of {capture.source} steps back from {times[back]:.3f} to {times[back + 1]:.3f} s, so its "
            "readings cannot be matched to frames. Split the recording there, or mend its times."
        )
    times, firsts, counts = np.unique(times[order], return_index=True, return_counts=True)
    # Where times were rounded, the middle of those that share one was read nearest to it.
    early, late = values[order][firsts + (counts - 1) // 2], values[order][firsts + counts // 2]
    return Channel(times, np.where(np.abs(late - early) < 0.5, (early + late) / 2, early))  # not across a wrap
