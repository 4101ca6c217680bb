"""Poses as channels: those of their own topics, or the ends of the tree of transforms in /tf."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from digitus.keypoints.geometry.interpolation import Series
from digitus.keypoints.geometry.kinematics import inverse
from digitus.keypoints.io.capture import SENSOR, Channel
from digitus.keypoints.io.logs import quaternions
from digitus.keypoints.io.ros.clocks import Clock, Track
from digitus.keypoints.io.ros.messages import parse, stamp_of
from digitus.keypoints.io.ros.storage import Topic

AXES = ("x", "y", "z", "qx", "qy", "qz", "qw")
STILL = 0.001  # metres


def numbers_of(thing: Any) -> list[float]:
    """Return the position and quaternion in any message of a pose, a point or a transform."""
    while inner := getattr(thing, "pose", None) or getattr(thing, "transform", None) or getattr(thing, "point", None):
        thing = inner
    place = getattr(thing, "position", None) or getattr(thing, "translation", thing)
    turn = getattr(thing, "orientation", None) or getattr(thing, "rotation", None)
    return [place.x, place.y, place.z, *((turn.x, turn.y, turn.z, turn.w) if turn else 4 * [np.nan])]


def pose_channels(name: str, times: np.ndarray, numbers: np.ndarray) -> dict[str, Channel]:
    name = re.sub(r"\W+", "_", name).strip("_")
    return {f"{name}_{axis}": Channel(times, column) for axis, column in zip(AXES, numbers.T, strict=True)}


def as_matrices(numbers: np.ndarray) -> np.ndarray:
    poses, turns = np.tile(np.eye(4), (len(numbers), 1, 1)), quaternions(numbers[:, 3:], "quaternion")
    poses[:, :3, :3], poses[:, :3, 3] = np.nan, numbers[:, :3]
    if (known := np.isfinite(turns).all(1)).any():
        poses[known, :3, :3] = Rotation.from_quat(turns[known]).as_matrix()
    return poses


def moved(carriers: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return poses (T, 7) in the frame in which their own has the poses (T, 4, 4)."""
    result, turns = np.full(numbers.shape, np.nan), carriers[:, :3, :3] @ as_matrices(numbers)[:, :3, :3]
    result[:, :3] = np.matvec(carriers[:, :3, :3], numbers[:, :3]) + carriers[:, :3, 3]
    if (known := np.isfinite(turns).all((1, 2))).any():
        result[known, 3:] = Rotation.from_matrix(turns[known]).as_quat()
    return result


class Edge(NamedTuple):
    parent: str
    times: np.ndarray  # empty for one that never changes
    numbers: np.ndarray  # (T, 7)

    def at(self, times: np.ndarray) -> np.ndarray:
        if not len(self.times):
            return as_matrices(self.numbers[-1:]).repeat(len(times), 0)
        places = Series(self.times, self.numbers[:, :3], "numbers")
        turns = Series(self.times, quaternions(self.numbers[:, 3:], "quaternion"), "quaternions")
        return as_matrices(np.column_stack([places(times), turns(times)]))


class Transforms:
    """The tree of frames in /tf and /tf_static."""

    def __init__(self, messages: Iterable[tuple[Topic, int, bytes]], clock: Clock) -> None:
        tracks: dict[tuple[str, str], Track] = {}
        for topic, received, content in messages:
            for one in parse(topic, content).transforms:
                ends = one.child_frame_id.lstrip("/"), one.header.frame_id.lstrip("/")
                if ends not in tracks:
                    tracks[ends] = Track(topic.name)
                tracks[ends].add(stamp_of(one), received, numbers_of(one))
        self.edges: dict[str, Edge] = {}
        for (child, parent), track in sorted(tracks.items(), key=lambda item: -len(item[1])):
            if child not in self.edges and child not in self.above(parent):  # one parent each, and no loop
                numbers, times = track.values, np.empty(0)
                if not track.topic.endswith("_static") and (numbers != numbers[0]).any():
                    times, firsts = np.unique(clock.times(track), return_index=True)
                    numbers = numbers[firsts]
                self.edges[child] = Edge(parent, times, numbers)

    def above(self, frame: str) -> list[str]:
        """Return a frame and its ancestors."""
        chain = [frame]
        while chain[-1] in self.edges:
            chain.append(self.edges[chain[-1]].parent)
        return chain

    def between(self, frame: str, base: str, times: np.ndarray) -> np.ndarray | None:
        """Return a frame's poses (T, 4, 4) in another's, or None if the tree does not join them."""
        chains = self.above(frame), self.above(base)
        if not (shared := set(chains[0]) & set(chains[1])):
            return None
        poses = [np.tile(np.eye(4), (len(times), 1, 1)) for _ in chains]
        for side, chain in enumerate(chains):
            for child in chain[: -len(shared)]:
                poses[side] = self.edges[child].at(times) @ poses[side]
        return np.asarray(inverse(poses[1]) @ poses[0])

    def tips(self) -> dict[str, Channel]:
        """Return the poses of the tree's ends that move, in base_link if there is one, and else in the root."""
        moving = [child for child, edge in self.edges.items() if len(edge.times)]
        chains = [self.above(child)[1:] for child in moving]
        roots = [chain[-1] for chain in chains]
        base = "base_link" if any("base_link" in one for one in chains) else max(roots, key=roots.count, default="")
        body = [child for child in sorted(self.edges) if not any(map(SENSOR.search, self.above(child)))]
        channels, seen = dict[str, Channel](), list[np.ndarray]()
        for end in (end for end in body if not any(self.edges[child].parent == end for child in body)):
            chain = self.above(end)
            if base not in chain[1:]:
                continue
            times = max((self.edges[child].times for child in chain[: chain.index(base)]), key=len)
            if not len(times) or (poses := self.between(end, base, times)) is None:
                continue
            numbers = moved(poses, np.tile([0.0, 0, 0, 0, 0, 0, 1], (len(times), 1)))
            places = numbers[np.isfinite(numbers).all(1), :3]
            is_new = not any(one.shape == places.shape and np.allclose(one, places, 0, STILL) for one in seen)
            if len(places) and np.ptp(places, axis=0).max() > STILL and is_new:
                channels |= pose_channels(end, times, numbers)
                seen.append(places)
        return channels
