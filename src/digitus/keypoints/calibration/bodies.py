"""The rigid bodies that corners can sit on, and where the log puts them at any time.

Links that never move against each other are one body. Body 0 is the base, with the scene around it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from digitus.keypoints.geometry.kinematics import Joint, Robot, inverse, path_between, transform
from digitus.keypoints.io.recording import Log

LEAST_RANGE = 0.005  # radians or metres; a joint that moves less is as good as fixed
THICKNESS = 0.07  # of a link, as a share of the robot's length
POSED_LENGTH = 1.0  # metres: the length taken for a robot that is known only by logged poses
CAMERA_LINK = re.compile(r"cam|optical|realsense|kinect|zed|d4[0-9]5", re.IGNORECASE)
OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])  # OpenCV's axes in a ROS body frame


class Mount(NamedTuple):
    """A frame that is fixed to a body, such as where the URDF says that a camera is."""

    link: str
    body: int
    pose: np.ndarray  # (4, 4) from that frame, which for a camera has OpenCV's axes, to the body's


@dataclass(frozen=True)
class Bodies:
    logs: Sequence[Log]  # by recording
    names: list[str]  # of the link, or the logged keypoint, whose frame each body has
    parents: list[int]
    bones: list[np.ndarray]  # of each body, (n, 3) in its frame: where its joints and keypoints are
    carriers: np.ndarray  # (K,) the body of each keypoint; -1 if that is unknown
    keypoints: np.ndarray  # (K, 3) in their bodies' frames
    length: float  # of the robot, in metres
    robot: Robot | None = None
    columns: Sequence[int] = ()  # without a robot: of the bodies, among the base and the logged keypoints
    inner: Sequence[Joint] = ()  # the joints whose offsets can be told from a camera's pose or a corner's place
    mounts: Sequence[Mount] = ()
    links: Sequence[Mount] = ()  # every link, with its own axes

    def __len__(self) -> int:
        return len(self.names)

    @property
    def centres(self) -> np.ndarray:
        """Where the corners of each body are expected, (B, 3) in its frame."""
        return np.array([(bone.min(0) + bone.max(0)) / 2 for bone in self.bones])

    @property
    def radii(self) -> np.ndarray:
        """The standard deviation (B,) of the corners about those centres. The scene's is wide."""
        spans = np.array([np.linalg.norm(np.ptp(bone, axis=0)) for bone in self.bones])
        return np.r_[2 * self.length, np.hypot(spans[1:] / 4, THICKNESS * self.length)]

    @property
    def moved_by(self) -> np.ndarray:
        """Whether each inner joint moves each body, (B, J)."""
        below = np.eye(len(self))
        for body, parent in enumerate(self.parents[1:], 1):
            below[body] += below[parent]
        return below[:, [self.names.index(joint.child) for joint in self.inner]]

    def poses(self, recordings: np.ndarray, times: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
        """Return the bodies' poses (T, B, 4, 4) in the labels' frame, with these offsets of the inner joints."""
        order = np.argsort(recordings, kind="stable")
        states = [self.logs[each].at(times[recordings == each]) for each in np.unique(recordings)]
        if self.robot is None:
            poses = np.concatenate([_logged_poses(state)[:, self.columns] for state in states])
        else:
            angles = np.concatenate([np.asarray(state.angles) for state in states])
            if offsets is not None:
                angles[:, [self.robot.joints.index(str(joint.driver)) for joint in self.inner]] += offsets
            poses = self.robot.poses(angles, self.names)
        return np.asarray(poses[np.argsort(order)])

    def axes(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each inner joint's direction and a point on its axis, both (T, J, 3) in the frame of the poses."""
        children = np.nan_to_num(poses[:, [self.names.index(joint.child) for joint in self.inner]])
        axes = np.reshape([np.multiply(joint.axis, joint.multiplier) for joint in self.inner], (-1, 3))
        return np.matvec(children[..., :3, :3], axes), children[..., :3, 3]

    def landmarks(self, poses: np.ndarray) -> np.ndarray:
        """Return the keypoints whose body is known, (T, K, 3); without any, the centres of the bodies."""
        if (known := self.carriers >= 0).any():
            return transform(poses[:, self.carriers[known]], self.keypoints[known])
        return transform(poses[:, 1:], self.centres[1:])


def find_bodies(logs: Sequence[Log], robot: Robot | None, keypoints: Sequence[str]) -> Bodies | None:
    """Return None if the logs have neither angles nor orientations, or if nothing moves."""
    if robot is not None and all(log.angles is not None for log in logs):
        found = _jointed(logs, robot)
    elif logs and all(log.orientations is not None for log in logs):
        found = _posed(logs, keypoints)
    else:
        return None
    return found if len(found) > 1 else None


def _jointed(logs: Sequence[Log], robot: Robot) -> Bodies:
    angles = np.concatenate([np.asarray(log.angles) for log in logs])
    ranges = dict(zip(robot.joints, np.nanmax(angles, 0) - np.nanmin(angles, 0), strict=True))
    rest = dict(zip(robot.links, robot.poses(np.nanmedian(angles, 0)), strict=True))
    above = {joint.child: joint for joint in robot.tree}
    top = {robot.links[0]: robot.links[0]}  # the first link of each link's body
    for joint in robot.tree:
        top[joint.child] = joint.child if ranges.get(str(joint.driver), 0) > LEAST_RANGE else top[joint.parent]
    tops = list(dict.fromkeys([top[robot.base], *top.values()]))
    names, body = [robot.base, *tops[1:]], {link: tops.index(first) for link, first in top.items()}
    upstream = {0, *(body[joint.parent] for joint in path_between(robot.tree, robot.base, robot.links[0]))}
    parents = [0 if place in upstream else body[above[name].parent] for place, name in enumerate(names)]

    def local(link: str, place: int) -> np.ndarray:
        return np.asarray(inverse(rest[names[place]]) @ rest[link])

    carriers = np.array([body[point.link] for point in robot.keypoints], int)
    points = [transform(local(point.link, body[point.link]), np.array(point.at)) for point in robot.keypoints]
    bones, reach = [[np.zeros(3)] for _ in names], np.zeros(len(names))
    for place, parent in enumerate(parents[1:], 1):
        bones[parent].append(local(names[place], parent)[:3, 3])
        reach[place] = reach[parent] + np.linalg.norm(bones[parent][-1]) * (parent > 0)
    for carrier, point in zip(carriers, points, strict=True):
        bones[carrier].append(point)
    length = max(0.1, *(reach[place] + np.linalg.norm(bones[place], axis=1).max() for place in range(1, len(names))), 0)
    drivers = [joint.driver for joint in robot.tree]
    inner = [
        joint
        for place in sorted(set(parents) - upstream)
        if parents[place] and (joint := above[names[place]]).kind == "revolute" and drivers.count(joint.driver) == 1
    ]
    mounts = [
        Mount(link, body[link], local(link, body[link]) @ axes)
        for link in filter(CAMERA_LINK.search, robot.links)
        for axes in ([np.eye(4)] if "optical" in link.lower() else [OPTICAL, np.eye(4)])
    ]
    links = [Mount(link, body[link], local(link, body[link])) for link in robot.links]
    shape = [np.array(bone) for bone in bones], carriers, np.reshape(points, (-1, 3))
    return Bodies(logs, names, parents, *shape, float(length), robot, (), inner, mounts, links)


def _posed(logs: Sequence[Log], names: Sequence[str]) -> Bodies:
    """Each keypoint with an orientation is a body, unless it stays in one place on an earlier one."""
    points = np.concatenate([np.asarray(log.points) for log in logs])
    poses = np.concatenate([_logged_poses(log) for log in logs])
    columns, carriers, local = list[int](), np.full(len(names), -1), np.zeros((len(names), 3))
    oriented = np.isfinite(poses[:, 1:]).all((2, 3)).any(0)
    for keypoint in np.argsort(~oriented, kind="stable"):
        for body, column in enumerate([-1, *columns]):
            places = transform(inverse(poses[:, column + 1]), points[:, keypoint])
            places = places[np.isfinite(places).all(1)]
            if len(places) and places.std(0).max() < LEAST_RANGE / 4:
                carriers[keypoint], local[keypoint] = body, places.mean(0)
                break
        else:
            if oriented[keypoint]:
                columns.append(int(keypoint))
                carriers[keypoint] = len(columns)
    bones = [np.vstack([np.zeros(3), local[carriers == body]]) for body in range(len(columns) + 1)]
    titles = ["base", *(names[column] for column in columns)]
    return Bodies(
        logs,
        titles,
        [0] * len(titles),
        bones,
        carriers,
        local,
        POSED_LENGTH,
        columns=[0, *(column + 1 for column in columns)],
    )


def _logged_poses(log: Log) -> np.ndarray:
    """Return the base's pose and then the keypoints', (T, 1 + K, 4, 4), with NaN for rotations that are not logged."""
    return np.concatenate([np.tile(np.eye(4), (len(log.times), 1, 1, 1)), log.poses()], 1)
