"""Opening any layout of recordings as a dataset: its captures, then their logs, then the samples."""

import importlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.geometry.kinematics import Robot
from digitus.keypoints.io.capture import Capture, Omissions, require_frames
from digitus.keypoints.io.complaints import Complaints
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.limits import misfit
from digitus.keypoints.io.logs import find_poses, joint_channels, joint_log, pose_log, require_joints, unlogged
from digitus.keypoints.io.recording import Log, Recording
from digitus.keypoints.io.robot_file import NAME, read_robot
from digitus.keypoints.io.sampling import sample
from digitus.keypoints.io.signatures import Layout, is_video

FAR_APART = 0.025  # seconds between the frames of one sample, in which a hand at 100 mm/s moves 2.5 mm


def read_captures(source: Path, layout: Layout, omissions: Omissions) -> list[Capture]:
    """Return the recordings that have frames. Only now is the layout's library imported."""
    read = getattr(importlib.import_module(f"digitus.keypoints.io.{layout}"), f"read_{layout}")
    captures, frames = [], 0
    for capture in read(source.parent if is_video(source) and source.is_file() else source, omissions):
        if streams := capture.colour or capture.depth:
            captures.append(capture)
            frames += max(len(stream.times) for stream in streams.values())
            require_frames(source, frames)
        else:
            omissions.add("recordings left out", f"Recording {capture.name} of {source} has no frames.")
    if not captures:
        raise InputError(omissions.first() or f"{source} holds no recording. docs/recordings.md lists the layouts.")
    for name, count in Counter(capture.name for capture in captures).items():
        if count > 1:
            raise InputError(f"{source} has {count} recordings called {name!r}. Give each a name of its own.")
    return captures


def channel_names(captures: list[Capture]) -> list[str]:
    return list(dict.fromkeys(name for capture in captures for name in capture.channels))


def read_recordings(
    source: Path, layout: Layout, complaints: Complaints, robot_file: Path | None, kept: Robot | None, to_train: bool
) -> Dataset:
    omissions = Omissions()
    captures = read_captures(source, layout, omissions)
    names = channel_names(captures)
    if to_train and not names and not any(capture.derived for capture in captures):
        raise InputError(f"{no_labels(source, names)} {omissions.first()}".strip())
    robot = choose_robot(source, captures, names, robot_file, kept, to_train)
    if robot:
        logs = [joint_log(capture, robot) for capture in captures]
        if cause := logs_misfit(robot, logs, names):
            raise InputError(f"The log of {source} does not fit the robot: {cause}")
    else:
        captures = [
            replace(one, channels={**one.channels, **one.derived()}) if one.derived else one for one in captures
        ]
        names = channel_names(captures)
        keypoints = list({name.casefold(): name for name in reversed(find_poses(names))}.values())[::-1]
        if to_train and not keypoints:
            raise InputError(no_labels(source, names))
        logs = [pose_log(capture, keypoints, omissions) for capture in captures]
    recordings = [Recording(one.name, log, one.colour, one.depth) for one, log in zip(captures, logs, strict=True)]
    dataset = sample(source, recordings, complaints)
    note_coverage(dataset, captures, omissions, to_train)
    omissions.tell(complaints)
    return replace(
        dataset, intrinsics={name: one for capture in captures[::-1] for name, one in capture.intrinsics.items()}
    )


def logs_misfit(robot: Robot, logs: list[Log], names: list[str]) -> str | None:
    angles = np.concatenate([log.angles for log in logs if log.angles is not None])
    return misfit(robot, angles, [name or "" for name in joint_channels(robot, names)])


def choose_robot(
    source: Path, captures: list[Capture], names: list[str], given: Path | None, kept: Robot | None, to_train: bool
) -> Robot | None:
    """Take the file that was given, or else the one in the data, unless that lacks the keypoints of a run's robot."""
    found = given or robot_file_of(source)
    carried = next((capture.urdf for capture in captures if capture.urdf), None)
    robot = read_robot(found, names, carried) if found else None
    if kept and not given and not (robot and robot.base == kept.base and set(kept.keypoints) <= set(robot.keypoints)):
        return None if unlogged(kept, names) else kept
    if robot is None or (not names and not to_train):
        return None
    if not given and find_poses(names) and not any(joint_channels(robot, names)):
        return None
    require_joints(robot, names, source)
    return robot


def robot_file_of(source: Path) -> Path | None:
    """Look in the data, then above it as far as the folder that holds its `train` or `test`."""
    folder = source.absolute() if source.is_dir() else source.absolute().parent
    places = [folder, folder.parent]
    if folder.parent.name.lower() in ("train", "test"):
        places.append(folder.parent.parent)
    return next((place / NAME for place in places if (place / NAME).exists()), None)


def no_labels(source: Path, names: list[str]) -> str:
    if not names:
        return f"{source} has frames, but no log of joints or poses to label them with. See docs/recordings.md."
    return (
        f"The log of {source} has {', '.join(names[:6])}{', …' if len(names) > 6 else ''}, and no <keypoint>_x, _y and "
        f"_z. To turn joints into keypoints, run: digitus robot {source} --urdf FILE --out {NAME}. Then keep that "
        "file in the data, or give it with --robot."
    )


def note_coverage(dataset: Dataset, captures: list[Capture], omissions: Omissions, to_train: bool) -> None:
    """Say where the log or another camera has nothing at the time of a frame."""
    assert dataset.frame_numbers is not None
    end, labelled, apart = 0, dataset.labelled, dict.fromkeys(dataset.cameras, 0.0)
    for recording, capture in zip(dataset.recordings, captures, strict=True):
        moments, times = recording.lead[1].times, recording.log.times
        rows, end = slice(end, end + len(moments)), end + len(moments)
        if len(times) and not labelled[rows].any():
            text = (
                f"{capture.source} runs from {times[0]:.2f} to {times[-1]:.2f} s, and covers none of its frames, from "
                f"{moments[0]:.2f} to {moments[-1]:.2f} s. Put both on one clock, in seconds."
            )
            if times[0] <= moments[-1] and moments[0] <= times[-1]:
                text = (
                    f"{capture.source} has no whole reading of a keypoint at any frame's time. Fill its empty columns."
                )
            if to_train and not labelled.any():
                raise InputError(text)
            omissions.add("recordings without labels", text)
        elif dataset.keypoints and (bare := int(np.sum(~labelled[rows]))):
            text = f"{bare:,} of the {len(moments):,} in recording {recording.name} are outside its log or in a gap."
            omissions.add("frames without labels", text)
        for camera, stream in recording.colour.items():
            numbers = dataset.frame_numbers[rows, dataset.cameras.index(camera), 0]
            if (numbers < 0).all():
                omissions.add("cameras left out", f"Camera {camera} of recording {recording.name} is on another clock.")
            else:
                apart[camera] = max(apart[camera], np.median(np.abs(stream.times[numbers] - moments)[numbers >= 0]))
    for camera, seconds in apart.items():
        if seconds > FAR_APART:
            omissions.add(
                "cameras out of step",
                f"The frames of {camera} are up to {1000 * seconds:.0f} ms from their samples' times.",
            )
