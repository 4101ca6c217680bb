"""Forward kinematics: from a robot's joint angles to the poses of its links, and to its keypoints."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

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
        if self.kind == "fixed":
            return np.broadcast_to(self.origin, (*driver.shape, 4, 4))
        value, (once, twice) = (self.multiplier * driver + self.offset)[..., None, None], self.generators
        if self.kind == "prismatic":
            return np.asarray(self.origin + value * once)
        return np.asarray(self.origin + np.sin(value) * once + (1 - np.cos(value)) * twice)  # Rodrigues' formula

    @functools.cached_property
    def generators(self) -> tuple[np.ndarray, np.ndarray]:
        """The first and second derivatives of the child's pose (4, 4), where the joint's value is 0."""
        twist = np.zeros((4, 4))
        if self.kind == "prismatic":
            twist[:3, 3] = self.axis
        else:
            twist[:3, :3] = np.cross(np.eye(3), self.axis)
        return self.origin @ twist, self.origin @ twist @ twist

    @functools.cached_property
    def origin(self) -> np.ndarray:
        """The child's pose (4, 4) where the joint's value is 0."""
        pose = np.eye(4)
        for cross, angle in zip(np.cross(np.eye(3), np.eye(3)[:, None]), self.rpy, strict=True):
            pose[:3, :3] = (np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross) @ pose[:3, :3]
        pose[:3, 3] = self.xyz
        return pose


@dataclass(frozen=True)
class Encoder:
    """Where a log has a joint. The joint's value is `scale × logged + offset`, in radians or metres."""

    name: str
    scale: float = 1.0
    offset: float = 0.0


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
    encoders: tuple[Encoder, ...] = ()  # of `joints`

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> Robot:
        """Undo `dataclasses.asdict`, and JSON's lists."""

        def each[T](kind: type[T], key: str) -> tuple[T, ...]:
            return tuple(
                kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in entry.items()})
                for entry in stored[key]
            )

        limits = tuple(ends and tuple(ends) for ends in stored["limits"])
        parts = each(Keypoint, "keypoints"), each(Encoder, "encoders")
        return Robot(each(Joint, "tree"), stored["base"], tuple(stored["joints"]), limits, *parts)

    @functools.cached_property
    def links(self) -> list[str]:
        return [self.tree[0].parent, *(joint.child for joint in self.tree)]

    def poses(self, angles: np.ndarray, links: Sequence[str] | None = None) -> np.ndarray:
        """Return the poses (..., L, 4, 4) of these links, or of all, in the base's frame, for angles (..., J).

        An angle of NaN spoils only the links that it moves against the base.
        """
        rest = np.zeros(angles.shape[:-1])
        poses = {self.base: np.tile(np.eye(4), (*rest.shape, 1, 1))}
        for link in self.links if links is None else links:
            for joint in path_between(self.tree, self.base, link):
                if joint.parent not in poses or joint.child not in poses:
                    step = joint.transform(
                        rest if joint.driver is None else angles[..., self.joints.index(joint.driver)]
                    )
                    if joint.parent in poses:
                        poses[joint.child] = poses[joint.parent] @ step
                    else:
                        poses[joint.parent] = poses[joint.child] @ inverse(step)
        return np.stack([poses[link] for link in (self.links if links is None else links)], -3)

    def points(self, angles: np.ndarray) -> np.ndarray:
        """Return the keypoints (..., K, 3) in the base's frame."""
        carriers = self.poses(angles, [point.link for point in self.keypoints])
        return transform(carriers, np.array([point.at for point in self.keypoints]))


def path_between(tree: Sequence[Joint], start: str, end: str) -> list[Joint]:
    """Return the joints that are passed on the way from one link to another."""
    carriers = {joint.child: joint for joint in tree}
    up: list[Joint] = []
    down: list[Joint] = []
    for link, chain in ((start, up), (end, down)):
        while link in carriers:
            chain.append(carriers[link])
            link = chain[-1].parent
    while up and down and up[-1] is down[-1]:
        del up[-1], down[-1]
    return up + down[::-1]


def transform(poses: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Move points (..., 3) by rigid poses (..., 4, 4)."""
    return np.asarray(np.matvec(poses[..., :3, :3], points) + poses[..., :3, 3])


def inverse(poses: np.ndarray) -> np.ndarray:
    """Invert rigid poses (..., 4, 4)."""
    undone = poses.copy()
    undone[..., :3, :3] = poses[..., :3, :3].mT
    undone[..., :3, 3] = -np.matvec(undone[..., :3, :3], poses[..., :3, 3])
    return undone
