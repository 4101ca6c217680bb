"""Whether a fixed camera was moved between recordings, going by the background of their first frames."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from digitus.keypoints.calibration.corners import reduced
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.recording import Stream

SAME_PX = 0.6  # a background that shifts less has not moved
NEAR = 0.015  # of the diagonal: a camera whose background shifts less has crept on its mount, which only turns it
LEAST_MATCHES = 15
LOOKS = 24  # recordings that are looked at; those between two of them only if the two differ
MOST_BACKGROUNDS = 48


class Placements(NamedTuple):
    backgrounds: list[np.ndarray]  # each that differs from the others, in grey
    shown: np.ndarray  # the background of each recording
    groups: np.ndarray  # the placement of each background

    @property
    def of(self) -> np.ndarray:
        """The placement of each recording."""
        return np.asarray(self.groups[self.shown])


def find_placements(streams: dict[int, Stream], recordings: int) -> Placements:
    """Group the recordings that have the same background."""
    numbers, backgrounds = list(streams), list[np.ndarray]()
    found: dict[int, int] = {}

    def look(place: int) -> int:
        if place not in found:
            picture = _unlit(reduced(next(streams[numbers[place]].frames([0], grey=True))))
            newest = range(len(backgrounds) - 1, -1, -1)
            same = next((each for each in newest if _shift(backgrounds[each], picture) < SAME_PX), len(backgrounds))
            found[place] = min(same, MOST_BACKGROUNDS)
            if same == len(backgrounds) <= MOST_BACKGROUNDS:
                backgrounds.append(picture)
        return found[place]

    of = np.zeros(recordings, int)

    def fill(first: int, last: int) -> None:
        if look(first) == look(last):
            of[numbers[first : last + 1]] = look(first)
        elif last - first == 1:
            of[[numbers[first], numbers[last]]] = look(first), look(last)
        else:
            fill(first, (first + last) // 2)
            fill((first + last) // 2, last)

    marks = np.linspace(0, len(numbers) - 1, LOOKS).round().astype(int)
    for first, last in itertools.pairwise(marks):
        fill(first, last)
    groups = np.arange(len(backgrounds))
    for later, background in enumerate(backgrounds):
        near = NEAR * np.hypot(*background.shape)
        earlier = (each for each in range(later - 1, -1, -1) if _shift(backgrounds[each], background) < near)
        groups[later] = groups[next(earlier, later)]
    return Placements(backgrounds, of, np.unique(groups, return_inverse=True)[1])


def _unlit(picture: np.ndarray) -> np.ndarray:
    """Divide a picture by its surroundings, so that a change of light does not pass for a shift."""
    return cv2.divide(picture.astype("f") + 8, cv2.blur(picture, (21, 21)).astype("f") + 8, scale=128, dtype=cv2.CV_8U)


def _follow(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return corners of one picture and where they are in the other, (2, N, 2), if that is nearby."""
    corners = cv2.goodFeaturesToTrack(before, 120, 0.01, max(before.shape) / 30)
    if corners is None or before.shape != after.shape:
        return np.zeros((2, 0, 2))
    ahead, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, corners.copy(), winSize=(13, 13), maxLevel=2)
    return np.stack([corners, ahead])[:, found[:, 0] > 0, 0]


def _match(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return matching SIFT features (2, N, 2), however far they moved."""
    sift = cv2.SIFT.create(600, contrastThreshold=0.02)
    (spots, looks), (others, other_looks) = (sift.detectAndCompute(picture, None) for picture in (before, after))
    pairs = cv2.BFMatcher().knnMatch(looks, other_looks, 2) if min(len(spots), len(others)) > 1 else []
    matches = [(spots[a.queryIdx].pt, others[a.trainIdx].pt) for a, b in pairs if a.distance < 0.8 * b.distance]
    return np.reshape(matches, (-1, 2, 2)).swapaxes(0, 1)


def _shift(before: np.ndarray, after: np.ndarray) -> float:
    """Return how far the background has moved, in pixels. Most corners may be on the robot, or on things it moves."""
    corners, ahead = _follow(before, after)
    return float(np.quantile(np.linalg.norm(ahead - corners, axis=1), 0.3)) if len(corners) else np.inf


def turn_between(before: np.ndarray, after: np.ndarray, camera: Camera, near: bool) -> np.ndarray | None:
    """Return the rotation of a camera that best explains how its background moved, if the two can be matched."""
    pixels = (_follow if near else _match)(before, after)
    if pixels.shape[1] < LEAST_MATCHES:
        return None
    zoom = np.divide(camera.size, before.shape[::-1])
    rays = np.pad(camera.undistort((pixels + 0.5) * zoom - 0.5), ((0, 0), (0, 0), (0, 1)), constant_values=1)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    tolerance = (0.5 if near else 3) * zoom[1] / camera.intrinsics[1, 1]
    pairs = np.random.default_rng(0).integers(len(rays[0]), size=(200, 2))  # RANSAC: two rays fix a rotation
    left, _, right = np.linalg.svd(rays[1, pairs].mT @ rays[0, pairs])
    left[..., 2] *= np.linalg.det(left @ right)[:, None]
    agree = np.linalg.norm(rays[0] @ (left @ right).mT - rays[1], axis=-1) < tolerance
    inliers = agree[agree.sum(1).argmax()]
    if inliers.sum() < LEAST_MATCHES:
        return None
    turn = Rotation.align_vectors(rays[1, inliers], rays[0, inliers])[0]
    return np.eye(3) if near and turn.magnitude() < tolerance else np.asarray(turn.as_matrix())
