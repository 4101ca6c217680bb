"""Bundle adjustment: the cameras and joint offsets under which each track is one point that sits still on a body.

Each step places every track's point by a closed form, linearises the reprojection error in raw pixels, and eliminates
the points by the Schur complement. A Student-t loss on whole tracks limits the effect of those that slipped.
"""

import itertools
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from digitus.keypoints.calibration.bodies import Bodies
from digitus.keypoints.calibration.corners import SAMPLES, Tracks
from digitus.keypoints.calibration.search import sample_poses
from digitus.keypoints.geometry.camera import Camera, distort
from digitus.keypoints.geometry.kinematics import inverse, transform

# A view's unknowns are these, and then a turn and a shift in the camera's frame for each of its placements.
FOCAL, ASPECT, CX, CY, K1, K2, LATE = range(7)
OWN = 7
TAILS = 3.0  # degrees of freedom of the Student-t loss
JITTER = 0.3  # a sample's own error, against the drift from one sample to the next
SHAPE_WORTH = 4.0  # corners lie to one side of their links, so all of them together count as this many
SETTLED = 0.02  # a step's squared length in sigmas
FOLDS = 12
LEAST_NOISE_PX = 0.02


class Prior(NamedTuple):
    mean: np.ndarray
    sigma: np.ndarray


@dataclass
class View:
    """A camera under adjustment."""

    tracks: Tracks
    size: tuple[int, int]
    frame_s: float
    carrier: int
    mirrored: bool
    values: np.ndarray  # (OWN,): the logarithms of fx and of fy / fx, cx, cy, k1, k2, and the delay in seconds
    poses: np.ndarray  # (G, 4, 4) from the carrier's frame to the camera's, for each placement
    placements: np.ndarray  # by recording
    creep: np.ndarray  # (R, 4, 4) by recording: the small turn from its placement's pose that its background shows
    prior: Prior  # of the values
    pose_prior: Prior  # poses (G, 4, 4), and sigmas (G, 6)
    higher_terms: np.ndarray = field(default_factory=lambda: np.zeros(3))  # p1, p2 and k3, which can only be given
    body: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # of each track
    noise: float = 1.0  # pixels of drift from one sample to the next
    redundancy: float = 1.0  # how many tracks tell as much as one independent one would

    def camera(self, placement: int = 0, link: str | None = None) -> Camera:
        focal, aspect, cx, cy, k1, k2, _ = self.values
        fx, fy = np.exp(focal) * (-1 if self.mirrored else 1), np.exp(focal + aspect)
        intrinsics, pose = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), self.poses[placement]
        return Camera(self.size, intrinsics, np.r_[k1, k2, self.higher_terms], pose[:3, :3], pose[:3, 3], link)

    def moved(self, step: np.ndarray) -> View:
        motions = np.tile(np.eye(4), (len(self.poses), 1, 1))
        motions[:, :3, :3] = Rotation.from_rotvec(step[OWN:].reshape(-1, 6)[:, :3]).as_matrix()
        motions[:, :3, 3] = step[OWN:].reshape(-1, 6)[:, 3:]
        return replace(self, values=self.values + step[:OWN], poses=motions @ self.poses)

    @property
    def departure(self) -> np.ndarray:
        """How far the unknowns are from their priors' means."""
        return np.r_[self.values - self.prior.mean, difference(self.poses, self.pose_prior.mean).ravel()]

    @property
    def sigmas(self) -> np.ndarray:
        return np.r_[self.prior.sigma, self.pose_prior.sigma.ravel()]

    def seen(self, poses: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Take the bodies' poses (T, B, 4, 4) into the camera's frame."""
        recording = np.zeros(len(poses), int)
        recording[frames] = self.tracks.recording[:, None]
        return np.asarray(
            ((self.creep @ self.poses[self.placements])[recording] @ inverse(poses[:, self.carrier]))[:, None] @ poses
        )


class Equations(NamedTuple):
    """A view's normal equations in its unknowns and then the offsets, for each fold of its recordings."""

    normal: np.ndarray  # (F, P, P)
    gradient: np.ndarray  # (F, P)
    squares: np.ndarray  # (N,) each track's whitened residual, squared, per degree of freedom, in pixels²
    strays: np.ndarray  # (N,) its point's squared distance from its body, in sigmas
    weights: np.ndarray  # (N,)
    points: np.ndarray  # (N, 3)


def difference(poses: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the turns and shifts (..., 6) that take cameras' poses from the others to these."""
    motions = poses @ inverse(others)
    return np.concatenate([Rotation.from_matrix(motions[..., :3, :3]).as_rotvec(), motions[..., :3, 3]], -1)


def whitening(tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices (N, S, S) that decorrelate the tracks' errors, and the tracks' degrees of freedom.

    A tracked corner drifts as a random walk, so its steps are measured much better than its places.
    """
    number = np.arange(SAMPLES)
    factor = np.linalg.inv(np.linalg.cholesky(np.minimum.outer(number, number) + JITTER**2 * np.eye(SAMPLES)))
    used = np.diff(tracks.times, prepend=-np.inf) > 0
    return factor * used[..., None], 2 * used.sum(1) - 3


def locate(
    motion: np.ndarray, rays: np.ndarray, centre: np.ndarray, radius: np.ndarray, scene: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point (N, 3) on each track's first ray that best explains the rest, and where it is seen (N, S, 3).

    `motion` (N, S, 4, 4) takes the point's body to the camera, and `scale` turns the rays' errors into sigmas.
    """
    first = inverse(motion[:, 0])
    direction, origin = (
        np.matvec(first[:, :3, :3], np.pad(rays[:, 0], ((0, 0), (0, 1)), constant_values=1)),
        first[:, :3, 3],
    )
    far, near = np.matvec(motion[..., :3, :3], direction[:, None]), transform(motion, origin[:, None])
    depth = np.where(scene, radius / 2, np.maximum(transform(motion[:, 0], centre)[:, 2], radius))
    base, slope = ((part[..., :2] - rays * part[..., 2:]).reshape(len(rays), -1) * scale for part in (far, near))
    firmness = (depth**2 / radius / 2) ** 2
    inverse_depth = (firmness / depth - np.vecdot(base, slope)) / (firmness + np.vecdot(slope, slope))
    inverse_depth = np.maximum(inverse_depth, 0.05 / depth)[:, None]
    return origin + direction / inverse_depth, far / inverse_depth[..., None] + near


def assign(view: View, bodies: Bodies, offsets: np.ndarray) -> View:
    """Put each track on the body that explains it best."""
    poses, frames = sample_poses(bodies, view.tracks, view.values[LATE], offsets)
    poses, camera, costs = view.seen(poses, frames), view.camera(), []
    rays, (white, freedom) = camera.undistort(view.tracks.pixels), whitening(view.tracks)
    scale = np.exp(view.values[FOCAL]) / view.noise
    for body, (centre, radius) in enumerate(zip(bodies.centres, bodies.radii, strict=True)):
        point, seen = locate(poses[frames, body], rays, centre, radius, np.array(body == 0), scale / 2)
        squares = np.square(white @ (seen[..., :2] / seen[..., 2:].clip(1e-4) - rays) * scale).sum((1, 2))
        stray = np.square((point - centre) / radius).sum(1)
        costs.append((TAILS + freedom) * np.log(TAILS + squares) + stray + 1e9 * (body == view.carrier))
    return replace(view, body=np.nan_to_num(costs, nan=1e8).argmin(0))


def project(view: View, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pixels of points (..., 3) in the camera's frame, and their Jacobians in the points and the lens."""
    camera = view.camera()
    focal, (k1, k2, _, _, k3) = camera.intrinsics.diagonal()[:2], camera.distortion
    depth = seen[..., 2:].clip(1e-4)
    flat = (seen[..., :2] / depth).clip(-4, 4)
    offset = np.stack(distort(flat[..., 0], flat[..., 1], camera.distortion), -1) * focal
    r2 = np.square(flat).sum(-1, keepdims=True)
    radial, slope = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), 2 * k1 + r2 * (4 * k2 + 6 * k3 * r2)
    by_point = np.empty((*flat.shape, 3))  # without the tangential terms, which would change a step by a thousandth
    by_point[..., :2] = radial[..., None] * np.eye(2) + (slope * flat)[..., None] * flat[..., None, :]
    by_point[..., 2] = -(radial + slope * r2) * flat
    by_point *= (focal / depth)[..., None]
    by_lens = np.zeros((*flat.shape, 6))
    by_lens[..., FOCAL], by_lens[..., 1, ASPECT] = offset, offset[..., 1]
    by_lens[..., 0, CX] = by_lens[..., 1, CY] = 1
    by_lens[..., K1], by_lens[..., K2] = focal * flat * r2, focal * flat * r2**2
    return offset + camera.intrinsics[:2, 2], by_point, by_lens


def by_pose(by_point: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return the Jacobian (..., 2, 6) of pixels in the camera's turn and shift."""
    return np.concatenate([np.cross(seen[..., None, :], by_point), by_point], -1)


def by_offsets(bodies: Bodies, poses: np.ndarray) -> np.ndarray:
    """Return each inner joint's twist (T, 6, J) in the frame of the poses, in the order of `by_pose`."""
    direction, origin = bodies.axes(poses)
    return np.concatenate([direction, np.cross(origin, direction)], -1).mT


def residuals(
    view: View, bodies: Bodies, offsets: np.ndarray, points: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tracks' points, and their Jacobians and residuals side by side, (N, S, 2, 3 + OWN + 6 + J + 1)."""
    tracks, body, late = view.tracks, view.body, view.values[LATE]
    poses, frames = sample_poses(bodies, tracks, late + np.array([0, 0.5, -0.5]) * view.frame_s, offsets)
    now, before, after = (view.seen(each, frames) for each in poses)
    motion = now[frames, body[:, None]]
    if points is None:
        rays, scale = view.camera().undistort(tracks.pixels), np.exp(view.values[FOCAL]) / view.noise / 2
        points = locate(motion, rays, bodies.centres[body], bodies.radii[body], body == 0, scale)[0]
    seen = transform(motion, points[:, None])
    pixels, by_point, by_lens = project(view, seen)
    lag = transform(((before - after) / view.frame_s)[frames, body[:, None]], points[:, None])
    turns, moved_by = by_pose(by_point, seen), bodies.moved_by
    joints = turns @ by_offsets(bodies, now)[frames] * (moved_by[body] - moved_by[view.carrier])[:, None, None]
    columns = [by_point @ motion[..., :3, :3], by_lens, by_point @ lag[..., None], turns, joints]
    stack = np.concatenate([*columns, (pixels - tracks.pixels)[..., None]], -1)
    stack[(seen[..., 2] < 1e-3).any(1)] = np.nan
    return points, stack


def linearise(view: View, bodies: Bodies, offsets: np.ndarray) -> Equations:
    points, stack = residuals(view, bodies, offsets)
    count, (white, freedom) = len(points), whitening(view.tracks)
    lost = ~np.isfinite(stack[..., [3 + LATE, -1]]).all((1, 2, 3))  # behind the camera, or in a gap of the log
    stack[lost], points[lost] = 0, 0
    stack = (white @ stack.reshape(count, SAMPLES, -1)).reshape(count, 2 * SAMPLES, -1) / view.noise
    products = stack.mT @ stack
    firmness, away = bodies.radii[view.body, None] ** -2.0, points - bodies.centres[view.body]

    # How well each track fits, with its point held near its body.
    normal, gradient = products[:, :3, :3] + firmness[..., None] * np.eye(3), products[:, :3, -1] + firmness * away
    change = -np.linalg.solve(normal, gradient[..., None])[..., 0]
    squares = np.square(stack[..., -1] + np.matvec(stack[..., :3], change)).sum(1) + 1e6 * lost
    strays = (firmness * np.square(away + change)).sum(1)
    weights = (
        (TAILS + freedom) / (TAILS + squares) / (1 + np.square(strays / 12)) / (1 + np.square(squares / freedom / 16))
    )

    firmness = firmness * min(1, SHAPE_WORTH * view.redundancy / max(weights.sum(), 1))
    products[:, :3, :3] += firmness[..., None] * np.eye(3)
    products[:, :3, -1] += firmness * away
    mixed = products[:, :3, 3:]
    reduced = products[:, 3:-1, 3:] - mixed[..., :-1].mT @ (np.linalg.inv(products[:, :3, :3]) @ mixed)

    fold, placements = folds(view)
    shares = (fold == np.arange(len(placements))[:, None]) * weights / view.redundancy
    sums = (shares @ reduced.reshape(count, -1)).reshape(len(placements), *reduced.shape[1:])
    width = OWN + 6 * len(view.poses)
    columns = [
        np.r_[:OWN, OWN + 6 * placement + np.arange(6), width : width + len(offsets)] for placement in placements
    ]
    spread = np.eye(width + len(offsets))[np.array(columns)]  # (F, own columns, all)
    squares *= view.noise**2 / freedom
    return Equations(
        spread.mT @ sums[..., :-1] @ spread, np.vecmat(sums[..., -1], spread), squares, strays, weights, points + change
    )


def folds(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Return each track's fold and each fold's placement. Folds are recordings or, if those are few, spans of time."""
    recording, fold, placements = view.tracks.recording, np.zeros(len(view.tracks), int), list[int]()
    for placement in np.unique(view.placements[recording]):
        rows = np.flatnonzero(view.placements[recording] == placement)
        names, parts = np.unique(recording[rows], return_inverse=True)
        if len(names) < FOLDS // 2:
            order = np.lexsort((view.tracks.times[rows].mean(1), recording[rows]))
            parts = np.argsort(order) * min(FOLDS * 2 // 3, len(rows)) // len(rows)
        fold[rows] = len(placements) + parts % FOLDS
        placements += [placement] * min(FOLDS, parts.max() + 1)
    return fold, np.array(placements)


def reweigh(view: View, equations: Equations) -> View:
    """Estimate the noise from the tracks that lie on the robot, and among them from the better ones."""
    near = equations.squares[equations.strays < 12]
    noise = np.sqrt(np.quantile(near, 0.35)) if len(near) > 10 else view.noise
    return replace(view, noise=float(np.clip(noise, LEAST_NOISE_PX, 0.01 * max(view.size))))


@dataclass
class Bundle:
    """All views, and the joint offsets that they share."""

    bodies: Bodies
    views: list[View]
    offsets: np.ndarray  # (J,) radians
    offset_sigmas: np.ndarray  # of their priors, whose means are zero
    equations: list[Equations] = field(default_factory=list)

    @property
    def columns(self) -> list[np.ndarray]:
        """Where each view's unknowns, and then the offsets, are among all unknowns."""
        ends = np.cumsum([0, *(OWN + 6 * len(view.poses) for view in self.views)])
        return [np.r_[start:end, ends[-1] : ends[-1] + len(self.offsets)] for start, end in itertools.pairwise(ends)]

    @property
    def sigmas(self) -> np.ndarray:
        return np.concatenate([*(view.sigmas for view in self.views), self.offset_sigmas])

    @property
    def departure(self) -> np.ndarray:
        return np.concatenate([*(view.departure for view in self.views), self.offsets])

    def system(self, sigmas: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal matrix and the gradient of all unknowns, with priors of these sigmas."""
        firmness = (self.sigmas if sigmas is None else sigmas) ** -2.0
        normal, gradient = np.diag(firmness), firmness * self.departure
        for equations, columns in zip(self.equations, self.columns, strict=True):
            normal[np.ix_(columns, columns)] += equations.normal.sum(0)
            gradient[columns] += equations.gradient.sum(0)
        return normal, gradient

    def adjust(self, steps: int, pool: Executor | None = None, assigned: bool = False) -> None:
        """Linearise up to this many times, with a Gauss-Newton step between. Bodies are chosen at every fifth."""
        each = map if pool is None else pool.map
        for number in range(steps):
            if number % 5 == 0 and not assigned:
                self.views = list(each(lambda view: assign(view, self.bodies, self.offsets), self.views))
            self.equations = list(each(lambda view: linearise(view, self.bodies, self.offsets), self.views))
            normal, gradient = self.system()
            step = -np.linalg.solve(normal, gradient)
            if number == steps - 1 or (number > 0 and -step @ gradient < SETTLED * len(self.views)):
                break
            self.views = [reweigh(*pair) for pair in zip(self.views, self.equations, strict=True)]
            self.move(step)

    def move(self, step: np.ndarray) -> None:
        """Apply a step, cut short where the linearisation would not hold."""
        reach = np.r_[[0.15] * 3, [0.2 * self.bodies.length] * 3]
        for place, (view, columns) in enumerate(zip(self.views, self.columns, strict=True)):
            limits = np.r_[
                0.15, 0.1, *np.divide(view.size, 10), 0.2, 0.2, max(0.05, view.frame_s), np.tile(reach, len(view.poses))
            ]
            own = step[columns[: len(limits)]]
            self.views[place] = view.moved(own / max(1, np.abs(own / limits).max()))
        self.offsets = self.offsets + step[len(step) - len(self.offsets) :].clip(-0.05, 0.05)
