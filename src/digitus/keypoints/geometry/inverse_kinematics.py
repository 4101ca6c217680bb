"""Inverse kinematics: the joint angles that best explain measured keypoints, each weighted by its covariance.

Keypoints seldom determine every joint. A Gaussian prior from the training postures decides the rest, and each joint's
sigma tells how far it rests on that prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from digitus.keypoints.geometry.kinematics import Robot

STARTS = 3  # of the known postures, the nearest that a search begins from
MOST_STEPS = 30
SETTLED = 0.01  # a fall of the cost, in squared sigmas, that is not worth another step
NUDGE = 1e-6  # for finite differences
PRIOR_WIDENING, LEAST_PRIOR_SIGMA = 2.0, 0.02  # so that postures beyond those of training can be reached
CHUNK = 256  # samples at a time, which bounds the memory


@dataclass(frozen=True)
class Posture:
    """Leading axes are those of the points. A sample with no point has NaN."""

    robot: Robot
    angles: np.ndarray  # (J,), in the order of `robot.joints`
    sigma: np.ndarray  # (J,)
    misfit: np.ndarray  # (), the sum of the points' squared misses, in sigmas

    def by_name(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.robot.joints, np.moveaxis(values, -1, 0), strict=True))

    @property
    def orientations(self) -> np.ndarray:
        """The rotation (K, 3, 3) of each keypoint's link, in the labels' frame."""
        return self.robot.poses(self.angles, [point.link for point in self.robot.keypoints])[..., :3, :3]


class InverseKinematics:
    def __init__(self, robot: Robot, keypoints: Sequence[str], postures: np.ndarray | None = None) -> None:
        """`keypoints` names the points that will be given. Without `postures` (P, J), the joints' limits stand in."""
        known = {point.name: point for point in robot.keypoints}
        self.robot = replace(robot, keypoints=tuple(known[name] for name in keypoints))
        self.low, self.high = np.array([limits or (-np.inf, np.inf) for limits in robot.limits]).reshape(-1, 2).T
        if postures is None or not len(postures):
            low, high = (np.nan_to_num(ends, neginf=-np.pi, posinf=np.pi) for ends in (self.low, self.high))
            postures = np.random.default_rng(0).uniform(low, high, (512, len(low)))
        self.low, self.high = np.minimum(self.low, postures.min(0)), np.maximum(self.high, postures.max(0))
        self.postures, self.posture_points, self.mean = postures, self.robot.points(postures), postures.mean(0)
        moves, self.eye = PRIOR_WIDENING * (postures - self.mean), np.eye(len(self.mean))
        self.prior = np.linalg.inv(moves.T @ moves / len(moves) + LEAST_PRIOR_SIGMA**2 * self.eye)

    def solve(self, points: np.ndarray, covariance: np.ndarray, start: np.ndarray | None = None) -> Posture:
        """Fit points (..., K, 3), in metres, of which any may be NaN. The angles `start` (J,) are tried first."""
        batch, points = points.shape[:-2], points.reshape(-1, *points.shape[-2:]).astype(float)
        known = np.isfinite(points).all(-1)
        covariance = np.where(known[..., None, None], covariance.reshape(*points.shape, 3), np.eye(3))
        variances, axes = np.linalg.eigh(covariance)
        whiten = axes.mT * (known[..., None] / np.sqrt(variances.clip(1e-6 * variances[..., -1:])))[..., None]
        parts = [
            self.search(np.nan_to_num(points[row : row + CHUNK]), whiten[row : row + CHUNK], start)
            for row in range(0, len(points), CHUNK)
        ]
        angles, sigma, misfit = map(np.concatenate, zip(*parts, strict=True))
        for values in (angles, sigma, misfit):
            values[~known.any(1)] = np.nan
        return Posture(self.robot, angles.reshape(*batch, -1), sigma.reshape(*batch, -1), misfit.reshape(batch))

    def search(self, points: np.ndarray, whiten: np.ndarray, start: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Run Levenberg-Marquardt from several starts at once, and return the best one's angles, sigma and misfit."""
        points, whiten = points[:, None], whiten[:, None]  # the second axis is that of the starts
        misses = np.square(np.matvec(whiten, self.posture_points - points)).sum(-1)
        angles = self.postures[np.log1p(misses).sum(-1).argsort(1)[:, :STARTS]]
        if start is not None and np.isfinite(start).all():
            angles[:, -1] = start
        fit = [angles, *self.linearise(angles, points, whiten)]
        damping, rows = np.full(angles.shape[:2], 1e-4), np.arange(len(points))
        for _ in range(MOST_STEPS):
            angles, cost, gradient, curvature, _ = fit
            free = ~(((angles <= self.low) & (gradient > 0)) | ((angles >= self.high) & (gradient < 0)))
            curvature = curvature * (free[..., None] * free[..., None, :] | (self.eye > 0))
            step = np.linalg.solve(curvature * (1 + damping[..., None, None] * self.eye), (gradient * free)[..., None])
            hope = np.vecdot(step[..., 0], gradient)  # by which the cost would fall, if it were quadratic
            if (cost - hope > cost.min(1, keepdims=True) - SETTLED).all():
                break
            tried = (angles - step[..., 0]).clip(self.low, self.high)
            trial = [tried, *self.linearise(tried, points, whiten)]
            better = trial[1] < cost
            for kept, new in zip(fit, trial, strict=True):
                kept[better] = new[better]
            damping *= np.where(better, 0.1, 10)
        angles, _, _, curvature, misfit = (values[rows, fit[1].argmin(1)] for values in fit)
        return angles, np.sqrt(np.linalg.inv(curvature).diagonal(0, -2, -1)), misfit

    def linearise(self, angles: np.ndarray, points: np.ndarray, whiten: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the cost at some angles, half of its gradient and of its curvature, and the points' share of it."""
        nudges = NUDGE * np.eye(len(self.eye) + 1, len(self.eye), -1)
        reached = self.robot.points(angles[..., None, :] + nudges)  # (N, S, 1 + J, K, 3)
        misses = np.matvec(whiten[:, :, None], reached - points[:, :, None]).reshape(*reached.shape[:3], -1)
        miss, slopes = misses[:, :, 0], (misses[:, :, 1:] - misses[:, :, :1]) / NUDGE
        pull, misfit = (angles - self.mean) @ self.prior, np.vecdot(miss, miss)
        cost = misfit + np.vecdot(pull, angles - self.mean)
        return cost, np.matvec(slopes, miss) + pull, slopes @ slopes.mT + self.prior, misfit
