"""The physical camera that is nearest to a projective one, and how well the labels determine it.

A 3×4 matrix factors exactly into intrinsics and a pose, but not usefully. Its intrinsics have a skew, which OpenCV
ignores, and with little perspective the factors are ill-conditioned. So a camera without skew is fitted instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from torch import Tensor

from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.preprocess.view import View

FARTHEST = 1000  # spreads; where a camera with no perspective is put
CUBE = 1.5 * (np.indices((5, 5, 5)).reshape(3, -1).T / 2 - 1)  # in spreads, for want of the labels themselves


@dataclass(frozen=True)
class PinholeConfig:
    principal_sigma: float = 0.05  # of the picture's size: how far from its middle a principal point usually is
    aspect_sigma: float = 0.3  # in logs; resized frames have pixels that are not square
    least_noise_px: float = 0.1  # that a search leaves in each of a camera's unknowns, even if no misfit shows it
    mirror_sigmas: float = 3.0  # by which a mirror must explain the matrix better before it is believed
    credible_share: float = 0.15  # the largest sigma of a camera's position, against its distance


PINHOLE = PinholeConfig()


@dataclass(frozen=True, kw_only=True)
class Pinhole(Camera):
    """A camera that was fitted to a projection matrix."""

    error_px: float  # root mean square, from the matrix's own pixels
    perspective_px: float  # how far perspective moves those pixels
    position_sigma: float  # in the labels' unit
    rotation_sigma_deg: float
    credible: bool  # whether there is enough perspective, and of a real camera's kind, to tell where the camera is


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


@dataclass(frozen=True)
class Fit:
    """The pixels that a camera is to give. A camera's unknowns (..., 10) are a rotation vector, its pixels to a spread,
    the centre's pixel, the principal point, and 1 / distance. These stay well conditioned however far away it is.
    """

    points: np.ndarray  # (P, 3), in spreads from the labels' centre
    pixels: np.ndarray  # (P, 2)
    weights: np.ndarray  # (P, 1), whose squares sum to 1
    size: np.ndarray
    noise_px: float  # in each unknown. Errors of a search are smooth, so more points do not average them away

    def misses(self, free: np.ndarray) -> np.ndarray:
        zoom, spot, principal = (free[..., None, start : start + 2] for start in (3, 5, 7))
        turned = self.points @ Rotation.from_rotvec(free[..., :3]).as_matrix().mT
        depth = np.maximum(1 + free[..., None, 9:] * turned[..., 2:], 0.01)
        seen = principal + (zoom * turned[..., :2] + spot - principal) / depth
        return np.asarray(((seen - self.pixels) * self.weights).reshape(*free.shape[:-1], -1))

    def residuals(self, free: np.ndarray) -> np.ndarray:
        """Return the misses, and how unusual the lens is, all in sigmas."""
        aside = (free[..., 7:9] - (self.size - 1) / 2) / (PINHOLE.principal_sigma * self.size.max())
        aspect = np.diff(np.log(np.abs(free[..., 3:5]) + 1e-9)) / PINHOLE.aspect_sigma
        unusual = 2 * np.arcsinh(np.concatenate([aside, aspect], -1) / 2)  # with long tails, for frames that are crops
        return np.concatenate([self.misses(free) / self.noise_px, unusual], -1)

    def solve(self, start: np.ndarray) -> np.ndarray:
        def residuals(free: np.ndarray) -> np.ndarray:
            return self.residuals(ahead(free))

        slopes = partial(jacobian, residuals)
        return ahead(least_squares(residuals, start, slopes, method="lm", x_scale="jac", ftol=1e-4, max_nfev=40).x)


def ahead(free: np.ndarray) -> np.ndarray:
    """Keep the distance positive and finite."""
    return np.concatenate([free[..., :9], np.hypot(free[..., 9:], 1 / FARTHEST)], -1)


def jacobian(function: Callable[[np.ndarray], np.ndarray], free: np.ndarray) -> np.ndarray:
    steps = 1e-7 * np.maximum(np.abs(free), 1)
    values = function(np.vstack([free, free + np.diag(steps)]))
    return np.asarray((values[1:] - values[0]).T / steps)


def translation_of(free: np.ndarray) -> np.ndarray:
    return np.concatenate([(free[..., 5:7] - free[..., 7:9]) / free[..., 3:5], 1 / free[..., 9:]], -1)


def sigmas_of(free: np.ndarray, fit: Fit) -> tuple[float, float]:
    """Return the sigmas of a camera's position, in spreads, and of its rotation, in radians."""

    def pose(nearby: np.ndarray) -> np.ndarray:
        back = Rotation.from_rotvec(nearby[:, :3]).inv()
        return np.hstack([back.apply(translation_of(nearby)), (Rotation.from_rotvec(free[:3]) * back).as_rotvec()])

    _, strengths, directions = np.linalg.svd(jacobian(fit.residuals, free), full_matrices=False)
    spread = jacobian(pose, free) @ directions.T / np.maximum(strengths, 1e-12)
    return float(np.linalg.norm(spread[:3])), float(np.linalg.norm(spread[3:]))


def fit_pinhole(
    matrix: np.ndarray, size: tuple[int, int], centre: np.ndarray, spread: float, points: np.ndarray = CUBE
) -> Pinhole:
    """Fit a camera (3, 4), whose frames are `size` wide and high, at points (P, 3) in spreads from the centre."""
    local = np.column_stack([matrix[:, :3] * spread, matrix @ [*centre, 1]])
    local /= local[2, 3]
    points = points[points @ local[2, :3] > -0.5]  # not those at the lens or behind it
    lifted = points @ local[:, :3].T + local[:, 3]
    pixels, middle = lifted[:, :2] / lifted[:, 2:], (np.array(size) - 1) / 2
    weights = np.where((np.abs(pixels - middle) < middle + 1).all(1, keepdims=True), 1, 0.05)
    fit = Fit(points, pixels, weights / np.linalg.norm(weights), np.array(size), PINHOLE.least_noise_px)
    slopes = local[:2, :3] - local[:2, 3:] * local[2, :3]  # of the pixel, at the centre

    def start(slopes: np.ndarray, hand: int) -> np.ndarray:
        left, _, right = np.linalg.svd(slopes * [[hand], [1]], full_matrices=False)
        rotation = np.vstack([left @ right, np.cross(*left @ right)])
        zoom, inverse_distance = np.linalg.norm(slopes, axis=1) * [hand, 1], max(local[2, :3] @ rotation[2], 0.01)
        return np.array([*Rotation.from_matrix(rotation).as_rotvec(), *zoom, *local[:2, 3], *middle, inverse_distance])

    # Labels in a plane look the same from either side of it, and the matrix may have taken the wrong one.
    thinnest = np.linalg.eigh(points.T @ points)[1][:, :1]
    behind = slopes - 2 * slopes @ thinnest @ thinnest.T
    upright = [fit.solve(start(side, 1)) for side in (slopes, behind)]
    plain, mirrored = min(upright, key=lambda free: np.linalg.norm(fit.residuals(free))), fit.solve(start(slopes, -1))
    errors = [float(np.linalg.norm(fit.misses(free))) for free in (plain, mirrored)]
    # A matrix has three more unknowns than a lens leaves free, so what no camera explains shows the search's error.
    fit = replace(fit, noise_px=math.hypot(fit.noise_px, min(errors)))
    best = mirrored if errors[0] > math.hypot(errors[1], PINHOLE.mirror_sigmas * fit.noise_px) else plain

    rotation, (position_sigma, rotation_sigma) = Rotation.from_rotvec(best[:3]).as_matrix(), sigmas_of(best, fit)
    intrinsics = np.diag([*best[3:5] / best[9], 1])
    intrinsics[:2, 2] = best[7:9]
    return Pinhole(
        size,
        intrinsics,
        rotation=rotation,
        translation=spread * translation_of(best) - rotation @ centre,
        error_px=float(np.linalg.norm(fit.misses(best))),
        perspective_px=float(np.linalg.norm((points @ slopes.T + local[:2, 3] - pixels) * fit.weights)),
        position_sigma=spread * position_sigma,
        rotation_sigma_deg=math.degrees(rotation_sigma),
        credible=bool(position_sigma * best[9] < PINHOLE.credible_share),
    )
