"""Forward kinematics: from a robot's joint angles to the poses of its links, and to its keypoints."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

type Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Joint:
    """A joint as a URDF describes it. Its value is `multiplier × driver + offset`, in radians or metres."""

    parent: str
    child: str
    xyz: Vector = (0, 0, 0)
    rpy: Vector = (0, 0, 0)
    kind: Literal["fixed", "revolute", "prismatic"] = "fixed"
    axis: Vector = (1, 0, 0)  # of unit length
    driver: str | None = None  # the logged joint that moves it: itself, or the one that it mimics
    multiplier: float = 1.0
    offset: float = 0.0

    def transform(self, driver: np.ndarray) -> np.ndarray:
        """Return the child's poses (..., 4, 4) in the parent's frame."""
        step = (self.multiplier * driver + self.offset)[..., None] * self.axis * (self.kind != "fixed")
        origin = Rotation.from_euler("xyz", self.rpy).as_matrix()
        pose = np.tile(np.eye(4), (*driver.shape, 1, 1))
        pose[..., :3, :3] = origin @ Rotation.from_rotvec(step).as_matrix() if self.kind == "revolute" else origin
        pose[..., :3, 3] = self.xyz + step @ origin.T * (self.kind == "prismatic")
        return pose


@dataclass(frozen=True)
class Keypoint:
    name: str
    link: str
    at: Vector = (0, 0, 0)  # in the link's frame, in metres


@dataclass(frozen=True)
class Robot:
    """A kinematic tree, and its keypoints. It is plain data, so that a run can keep it."""

    tree: tuple[Joint, ...]  # each after the joint that carries its parent
    base: str  # the link that labels are in
    joints: tuple[str, ...]  # those that are logged, in the order of `angles`
    limits: tuple[tuple[float, float] | None, ...]  # of those; None for a joint that turns freely
    keypoints: tuple[Keypoint, ...]

    @functools.cached_property
    def links(self) -> list[str]:
        return [self.tree[0].parent, *(joint.child for joint in self.tree)]

    def poses(self, angles: np.ndarray) -> np.ndarray:
        """Return every link's pose (..., L, 4, 4) in the base's frame, for angles (..., J)."""
        rest = np.zeros(angles.shape[:-1])
        poses = {self.links[0]: np.tile(np.eye(4), (*rest.shape, 1, 1))}
        for joint in self.tree:
            driver = rest if joint.driver is None else angles[..., self.joints.index(joint.driver)]
            poses[joint.child] = poses[joint.parent] @ joint.transform(driver)
        return np.asarray(inverse(poses[self.base])[..., None, :, :] @ np.stack(list(poses.values()), -3))

    def points(self, angles: np.ndarray) -> np.ndarray:
        """Return the keypoints (..., K, 3) in the base's frame."""
        carriers = self.poses(angles)[..., [self.links.index(point.link) for point in self.keypoints], :, :]
        return transform(carriers, np.array([point.at for point in self.keypoints]))


def transform(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Move points (..., 3) by rigid poses (..., 4, 4)."""
    return np.asarray(np.matvec(poses[..., :3, :3], points) + poses[..., :3, 3])


def inverse(poses: np.ndarray) -> np.ndarray:
    """Invert rigid poses (..., 4, 4)."""
    undone = poses.copy()
    undone[..., :3, :3] = poses[..., :3, :3].mT
    undone[..., :3, 3] = -np.matvec(undone[..., :3, :3], poses[..., :3, 3])
    return undone
