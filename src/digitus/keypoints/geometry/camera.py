"""The pinhole camera with lens distortion, in OpenCV's conventions."""

from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-9)  # OpenCV's default stops pixels short


@dataclass(frozen=True)
class Camera:
    """A point is at `rotation @ point + translation` for the camera, which looks along z.

    Points are in the labels' frame, or in that of the `link` that carries the camera. Pixel (0, 0) is the centre of a
    raw frame's top left pixel.
    """

    size: tuple[int, int]  # width and height
    intrinsics: np.ndarray  # (3, 3), without skew; the first focal length is negative for a mirrored view
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(5))  # k1, k2, p1, p2, k3
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))  # never a reflection
    translation: np.ndarray = field(default_factory=lambda: np.zeros(3))
    link: str | None = None  # None for a fixed camera

    @property
    def position(self) -> np.ndarray:
        return np.asarray(-self.rotation.T @ self.translation)

    @property
    def pose(self) -> np.ndarray:
        """The rotation and the translation as one matrix (4, 4)."""
        return np.vstack([np.column_stack([self.rotation, self.translation]), [0, 0, 0, 1]])

    @property
    def has_pose(self) -> bool:
        """False for a lens that was given by itself."""
        return not np.array_equal(self.pose, np.eye(4))

    def at(self, pose: np.ndarray) -> Camera:
        return replace(self, rotation=pose[:3, :3], translation=pose[:3, 3])

    @property
    def rvec(self) -> np.ndarray:
        return np.asarray(cv2.Rodrigues(self.rotation)[0][:, 0])

    @property
    def mirrored(self) -> bool:
        return bool(self.intrinsics[0, 0] < 0)

    @property
    def matrix(self) -> np.ndarray:
        """The projection (3, 4) to the pixels of an undistorted frame."""
        return np.asarray(self.intrinsics @ np.column_stack([self.rotation, self.translation]))

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return the pixels (..., 2) of points (..., 3), with NaN for those behind the camera."""
        seen = points @ self.rotation.T + self.translation
        x, y = np.moveaxis(seen[..., :2] / np.where(seen[..., 2:] > 0, seen[..., 2:], np.nan), -1, 0)
        bent = np.stack(distort(x, y, self.distortion), -1)
        return np.asarray(bent * self.intrinsics.diagonal()[:2] + self.intrinsics[:2, 2])

    def undistort(self, pixels: np.ndarray) -> np.ndarray:
        """Return where the rays of pixels (..., 2) cross the plane z = 1 in the camera's frame, (..., 2)."""
        flat = np.asarray(pixels, float).reshape(-1, 1, 2)
        return cv2.undistortPoints(flat, self.intrinsics, self.distortion, criteria=CONVERGED).reshape(pixels.shape)


def distort[T](x: T, y: T, coefficients: Any) -> tuple[T, T]:
    """Apply the Brown-Conrady lens model to points of the plane z = 1, which may be arrays or tensors."""
    (k1, k2, p1, p2, k3), (u, v) = coefficients, list[Any]((x, y))
    squared = u * u + v * v
    radial = 1 + squared * (k1 + squared * (k2 + squared * k3))
    return u * radial + 2 * p1 * u * v + p2 * (squared + 2 * u * u), v * radial + 2 * p2 * u * v + p1 * (
        squared + 2 * v * v
    )
