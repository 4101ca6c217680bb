"""Which of the data's x, y and z triples are keypoints. Logs hold forces, speeds and angles in that form too."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.paths import fold
from digitus.keypoints.io.recording import Log

OTHER_QUANTITY = re.compile(
    r"(force|torque|wrench|effort|moment|vel|velocity|velocities|linvel|angvel|speed|twist|omega|angular|acc|accel|"
    r"acceleration|gyro|gyroscope|imu|gravity|mag|magnetometer|quat|quaternion|rot|rotation|rotvec|rvec|ori|orient|"
    r"orientation|euler|rpy|angle|axis|normal|direction|sigma|std|var|variance|cov|err|error)s?"
)
POSITION = re.compile(r"pos|position|link|origin")
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

log = logging.getLogger(__name__)


def is_position(name: str) -> bool:
    """Go by the last telling word: `force_sensor_pos` is a position, and `tip_force` is not."""
    for word in reversed(WORD.findall(name)):
        if POSITION.fullmatch(word.lower()) or OTHER_QUANTITY.fullmatch(word.lower()):
            return bool(POSITION.fullmatch(word.lower()))
    return True


def choose_keypoints(dataset: Dataset, wanted: Sequence[str] | None = None) -> Dataset:
    """Keep the keypoints that are wanted, in that order, or else those whose names do not tell of another quantity."""
    names = dataset.keypoints
    if wanted:
        places = {fold(name): place for place, name in enumerate(names)}
        if missing := [name for name in wanted if fold(name) not in places]:
            raise InputError(f"--keypoints names {missing[0]!r}, and {dataset.source} has only {', '.join(names)}.")
        kept = list(dict.fromkeys(places[fold(name)] for name in wanted))
    else:
        kept = [place for place, name in enumerate(names) if is_position(name)]
        if others := ", ".join(name for name in names if not is_position(name)):
            if not kept:
                raise InputError(f"{dataset.source} has no positions, by their names: {others}. Give --keypoints.")
            log.warning(f"Not taken as keypoints, since they are not named as positions: {others}. See --keypoints.")
    return dataset if kept == list(range(len(names))) else only(dataset, kept)


def only(dataset: Dataset, kept: list[int]) -> Dataset:
    def cut(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else values[:, kept]

    names, robot = [dataset.keypoints[place] for place in kept], dataset.robot
    robot = robot and replace(robot, keypoints=tuple(robot.keypoints[place] for place in kept))

    def cut_log(log: Log) -> Log:
        return Log(log.times, log.angles, cut(log.points), cut(log.orientations), tuple(names), robot)

    return replace(
        dataset,
        keypoints=names,
        labels=dataset.labels[:, kept],
        orientations=cut(dataset.orientations),
        robot=robot,
        recordings=tuple(replace(one, log=cut_log(one.log)) for one in dataset.recordings),
    )
