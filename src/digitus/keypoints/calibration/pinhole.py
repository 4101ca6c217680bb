"""The ordinary pinhole camera that is nearest to a projective one.

A 3×4 matrix factors exactly into intrinsics and a pose, but not usefully. Its intrinsics have a skew, which OpenCV
ignores, and with little perspective the factors are ill-conditioned. So a camera without skew is fitted instead.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.optimize import least_squares
from torch import Tensor

from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.preprocess.view import View

REACH = 1.5  # of the points that are fitted, from the labels' centre, in their spreads
FARTHEST = 1000  # spreads; where a camera with no perspective is put
PULL = 0.2  # pixels of error that are worth moving the principal point by the picture's size, to its middle
CLEARLY = 0.3  # pixels, by which a mirror must explain the matrix better before it is believed


@dataclass(frozen=True, kw_only=True)
class Pinhole(Camera):
    """A camera that was fitted to a projection matrix."""

    error_px: float  # root mean square, from the matrix's own pixels
    perspective_px: float  # how far perspective moves those pixels

    @property
    def credible(self) -> bool:
        """Whether there is enough perspective, and of a real camera's kind, to tell where the camera is."""
        return self.perspective_px >= max(1, 10 * self.error_px)


def normalised_projection(camera: Camera, view: View, centre: Tensor, scale: Tensor) -> Tensor:
    """Return a camera as a model holds it (3, 4): from centred and scaled labels to the reduced, undistorted picture.

    The labels' centre has a projective depth of 1.
    """
    projection = view.to_raw.double().inverse() @ torch.from_numpy(camera.matrix) @ to_labels(centre, scale)
    return (projection / projection[2, 3]).float()


def raw_projection(projection: Tensor, view: View, centre: Tensor, scale: Tensor) -> np.ndarray:
    """Undo `normalised_projection`, giving the matrix (3, 4) from labels to the raw frame's pixels."""
    return (view.to_raw.double() @ projection.detach().double() @ to_labels(centre, scale).inverse()).numpy()


def to_labels(centre: Tensor, scale: Tensor) -> Tensor:
    similarity = torch.eye(4, dtype=torch.float64)
    similarity[:3] = torch.cat([scale * torch.eye(3), centre[:, None]], 1)
    return similarity


def fit_pinhole(matrix: np.ndarray, size: tuple[int, int], centre: np.ndarray, spread: float) -> Pinhole:
    """Fit a camera (3, 4), whose frames are `size` wide and high, over the space about the labels' centre."""
    local = np.column_stack([matrix[:, :3] * spread, matrix @ [*centre, 1]])
    local /= local[2, 3]
    points = REACH * (np.indices((5, 5, 5)).reshape(3, -1).T / 2 - 1)
    points = points[points @ local[2, :3] > -0.5]  # not those at the lens or behind it
    lifted = points @ local[:, :3].T + local[:, 3]
    pixels, middle = lifted[:, :2] / lifted[:, 2:], (np.array(size) - 1) / 2
    weights = np.where((np.abs(pixels - middle) < middle + 1).all(1, keepdims=True), 1, 0.05)
    weights /= np.linalg.norm(weights)
    slopes = local[:2, :3] - local[:2, 3:] * local[2, :3]  # of the pixel, at the centre

    def unpack(free: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]:
        """Return the rotation, pixels a spread, the centre's pixel, the principal point, and 1 / distance."""
        return cv2.Rodrigues(free[:3])[0], free[3:5], free[5:7], free[7:9], math.hypot(free[9], 1 / FARTHEST)

    def misses(free: np.ndarray) -> np.ndarray:
        rotation, zoom, spot, principal, inverse_distance = unpack(free)
        turned = points @ rotation.T
        depth = np.maximum(1 + inverse_distance * turned[:, 2:], 0.01)
        seen = principal + (zoom * turned[:, :2] + spot - principal) / depth
        return np.concatenate([((seen - pixels) * weights).ravel(), PULL * (principal - middle) / max(size)])

    def fitted(hand: int) -> np.ndarray:
        left, _, right = np.linalg.svd(slopes * [[hand], [1]], full_matrices=False)
        rotation = np.vstack([left @ right, np.cross(*left @ right)])
        zoom, inverse_distance = np.linalg.norm(slopes, axis=1) * [hand, 1], max(local[2, :3] @ rotation[2], 0.01)
        start = np.concatenate([cv2.Rodrigues(rotation)[0][:, 0], zoom, local[:2, 3], middle, [inverse_distance]])
        return np.asarray(least_squares(misses, start, method="lm", x_scale="jac", ftol=1e-5, max_nfev=300).x)

    best = min(map(fitted, (1, -1)), key=lambda free: np.linalg.norm(misses(free)) + CLEARLY * (free[3] < 0))
    rotation, zoom, spot, principal, inverse_distance = unpack(best)
    intrinsics = np.diag([*zoom / inverse_distance, 1])
    intrinsics[:2, 2] = principal
    translation = spread * np.array([*(spot - principal) / zoom, 1 / inverse_distance]) - rotation @ centre
    perspective = np.linalg.norm((points @ slopes.T + local[:2, 3] - pixels) * weights)
    error = float(np.linalg.norm(misses(best)[:-2]))
    return Pinhole(
        size, intrinsics, rotation=rotation, translation=translation, error_px=error, perspective_px=float(perspective)
    )
