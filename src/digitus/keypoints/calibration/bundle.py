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
TAILS = 1.5  # degrees of freedom of the Student-t loss
JITTER = 0.6  # a sample's own error, against the drift from one sample to the next
SLIDE = 12.0  # how far a corner slides for each radian by which it is seen from another side, against that drift
HOPELESS = 4.0  # a track's weight is halved again at this many times the noise's variance
FITS = 0.05  # a track is explained if its steps are this near their projections, as a share of its travel
SHAPE_WORTH = 4.0  # corners lie to one side of their links, so all of them together count as this many
SETTLED = 0.02  # a step's squared length in sigmas
FOLDS = 10
REWEIGHINGS = 3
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
    white: np.ndarray = field(default_factory=lambda: np.zeros((0, SAMPLES, SAMPLES)))  # of each track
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
    """A view's normal equations in its unknowns and then the offsets, for each fold of either split of its tracks."""

    normal: np.ndarray  # (2, F, P, P)
    gradient: np.ndarray  # (2, F, P)
    squares: np.ndarray  # (N,) each track's whitened residual, squared, per degree of freedom, in pixels²
    strays: np.ndarray  # (N,) its point's squared distance from its body, in sigmas
    weights: np.ndarray  # (N,)
    points: np.ndarray  # (N, 3)


def difference(poses: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the turns and shifts (..., 6) that take cameras' poses from the others to these."""
    motions = poses @ inverse(others)
    return np.concatenate([Rotation.from_matrix(motions[..., :3, :3]).as_rotvec(), motions[..., :3, 3]], -1)


def freedom_of(tracks: Tracks) -> np.ndarray:
    return np.asarray(2 * tracks.used.sum(1) - 3)


def whitening(tracks: Tracks, sides: np.ndarray) -> np.ndarray:
    """Return matrices (N, S, S) that decorrelate the errors of tracks, whose rays in their bodies' frames are `sides`.

    A tracked corner drifts as a random walk, so its steps are measured much better than its places. It also slides as
    it is seen from other sides, since few corners are true points: most are where edges cross, or on a rounded outline.
    """
    number, turned = np.arange(SAMPLES), SLIDE * (sides - sides[:, :1])
    covariance = np.minimum.outer(number, number) + JITTER**2 * np.eye(SAMPLES) + turned @ turned.mT
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)) * tracks.used[..., None])


def inverse_root(covariance: np.ndarray) -> np.ndarray:
    """Return the inverse Cholesky factors of (N, 2, 2) matrices, in closed form for speed."""
    (xx, xy), (_, yy) = covariance.T
    rest = (yy - xy**2 / xx) ** -0.5
    return np.stack([xx**-0.5, 0 * xx, -xy / xx * rest, rest], 1).reshape(-1, 2, 2)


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
    rays, freedom = camera.undistort(view.tracks.pixels), freedom_of(view.tracks)
    white = whitening(view.tracks, np.zeros((1, SAMPLES, 3)))
    scale = np.exp(view.values[FOCAL]) / view.noise
    for body, (centre, radius) in enumerate(zip(bodies.centres, bodies.radii, strict=True)):
        point, seen = locate(poses[frames, body], rays, centre, radius, np.array(body == 0), scale / 2)
        squares = np.square(white @ (seen[..., :2] / seen[..., 2:].clip(1e-4) - rays) * scale).sum((1, 2))
        stray = np.square((point - centre) / radius).sum(1)
        costs.append((TAILS + freedom) * np.log(TAILS + squares) + stray + 1e9 * (body == view.carrier))
    best, rays = np.nan_to_num(costs, nan=1e8).argmin(0), np.pad(rays, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    sides = np.vecmat(rays / np.linalg.norm(rays, axis=-1, keepdims=True), poses[frames, best[:, None], :3, :3])
    return replace(view, body=best, white=whitening(view.tracks, np.nan_to_num(sides)))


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


def settle(view: View, bodies: Bodies, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each track's point, its whitened squared residual, and a matrix (N, 2, 2) that weighs its errors.

    A corner on an edge, or where two parts overlap, slides one way and is still true the other way. So each track has
    its own covariance in the picture, which is estimated from its residuals as under a matrix Student-t loss.
    """
    tracks, centres, radii = view.tracks, bodies.centres[view.body], bodies.radii[view.body]
    rays, scale = view.camera().undistort(tracks.pixels), np.exp(view.values[FOCAL]) / view.noise / 2
    points = np.nan_to_num(locate(motion, rays, centres, radii, view.body == 0, scale)[0])
    pixels, by_point, _ = project(view, transform(motion, points[:, None]))
    stack = np.concatenate([by_point @ motion[..., :3, :3], (pixels - tracks.pixels)[..., None]], -1)
    count, white, freedom = len(points), view.white, freedom_of(tracks)
    stack = (white @ np.nan_to_num(stack).reshape(count, SAMPLES, -1)).reshape(stack.shape) / view.noise
    firmness, weighing = radii[:, None] ** -2.0, np.tile(np.eye(2), (count, 1, 1))
    for _ in range(REWEIGHINGS):
        weighed = (weighing[:, None] @ stack).reshape(count, -1, 4)
        products = weighed[..., :3].mT @ weighed
        normal, gradient = products[..., :3] + firmness[..., None] * np.eye(3), products[..., 3]
        change = -np.linalg.solve(normal, (gradient + firmness * (points - centres))[..., None])[..., 0]
        misses = stack[..., 3] + np.matvec(stack[..., :3], change[:, None])
        scatter = misses.mT @ misses
        weighing = inverse_root((2 * scatter + TAILS * np.eye(2)) / (TAILS + freedom)[:, None, None])
    return points + change, np.linalg.trace(scatter), weighing


def jacobians(
    view: View, bodies: Bodies, poses: list[np.ndarray], frames: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return the tracks' Jacobians and residuals side by side, (N, S, 2, 3 + OWN + 6 + J + 1).

    `poses` are the bodies' in the camera's frame, at the view's delay and at half a frame more and less.
    """
    (now, before, after), body = poses, view.body
    motion = now[frames, body[:, None]]
    seen = transform(motion, points[:, None])
    pixels, by_point, by_lens = project(view, seen)
    lag = transform(((before - after) / view.frame_s)[frames, body[:, None]], points[:, None])
    turns, moved_by = by_pose(by_point, seen), bodies.moved_by
    joints = turns @ by_offsets(bodies, now)[frames] * (moved_by[body] - moved_by[view.carrier])[:, None, None]
    columns = [by_point @ motion[..., :3, :3], by_lens, by_point @ np.nan_to_num(lag)[..., None], turns, joints]
    stack = np.concatenate([*columns, (pixels - view.tracks.pixels)[..., None]], -1)
    stack[(seen[..., 2] < 1e-3).any(1)] = np.nan
    return stack


def seen_poses(view: View, bodies: Bodies, offsets: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the poses that `jacobians` takes, and the frame (N, S) of each sample."""
    poses, frames = sample_poses(
        bodies, view.tracks, view.values[LATE] + np.array([0, 0.5, -0.5]) * view.frame_s, offsets
    )
    return [view.seen(each, frames) for each in poses], frames


def linearise(view: View, bodies: Bodies, offsets: np.ndarray) -> Equations:
    poses, frames = seen_poses(view, bodies, offsets)
    points, squares, weighing = settle(view, bodies, poses[0][frames, view.body[:, None]])
    stack = jacobians(view, bodies, poses, frames, points)
    count, white, freedom = len(points), view.white, freedom_of(view.tracks)
    lost = ~np.isfinite(stack[..., -1]).all((1, 2))  # behind the camera, or in a gap of the log
    stack[lost], squares[lost] = 0, 1e6
    stack = (white @ stack.reshape(count, SAMPLES, -1)).reshape(stack.shape)
    stack = (weighing[:, None] / view.noise @ stack).reshape(count, 2 * SAMPLES, -1)
    products = stack.mT @ stack
    firmness, away = bodies.radii[view.body, None] ** -2.0, points - bodies.centres[view.body]
    strays = (firmness * np.square(away)).sum(1)
    squares /= freedom
    # However large the noise is taken to be, a track that misses by much of its travel is on something else.
    relative = squares * np.square(view.noise / (FITS / 2 * view.tracks.travel))
    weights = 1 / ((1 + np.square(strays / 12)) * (1 + np.square(squares / HOPELESS)) * (1 + np.square(relative)))

    firmness = firmness * min(1, SHAPE_WORTH * view.redundancy / max(weights.sum(), 1))
    products[:, :3, :3] += firmness[..., None] * np.eye(3)
    products[:, :3, -1] += firmness * away
    mixed = products[:, :3, 3:]
    reduced = products[:, 3:-1, 3:] - mixed[..., :-1].mT @ (np.linalg.inv(products[:, :3, :3]) @ mixed)

    fold, placements = folds(view, points)
    shares = (fold[:, None] == np.arange(len(placements))[:, None]) * weights / view.redundancy
    sums = (shares @ reduced.reshape(count, -1)).reshape(2, len(placements), *reduced.shape[1:])
    width = OWN + 6 * len(view.poses)
    columns = [
        np.r_[:OWN, OWN + 6 * placement + np.arange(6), width : width + len(offsets)] for placement in placements
    ]
    spread = np.eye(width + len(offsets))[np.array(columns)]  # (F, own columns, all)
    squares *= view.noise**2
    return Equations(
        spread.mT @ sums[..., :-1] @ spread, np.vecmat(sums[..., -1], spread), squares, strays, weights, points
    )


def folds(view: View, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each track's folds (2, N) and each fold's placement.

    Tracks share errors in two ways, and are split in both: by recording and time, and by their place on the robot.
    """
    tracks, fold, placements = view.tracks, np.zeros((2, len(view.tracks)), int), list[int]()
    of = view.placements[tracks.recording]
    for placement in np.unique(of):
        rows = np.flatnonzero(of == placement)
        count = min(FOLDS, len(rows))
        for way, keys in enumerate([(tracks.times.mean(1), tracks.recording), (points.sum(1), view.body)]):
            order = rows[np.lexsort([key[rows] for key in keys])]
            fold[way, order] = len(placements) + np.arange(len(rows)) * count // len(rows)
        placements += [placement] * count
    return fold, np.array(placements)


def explained(view: View, equations: Equations) -> np.ndarray:
    return np.asarray((np.sqrt(equations.squares) < FITS * view.tracks.travel) & (equations.strays < 16))


def reweigh(view: View, equations: Equations) -> View:
    """Estimate the noise from the tracks that are explained, and among them from the better ones."""
    near = equations.squares[explained(view, equations)]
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
            normal[np.ix_(columns, columns)] += equations.normal[0].sum(0)
            gradient[columns] += equations.gradient[0].sum(0)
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
            lens = [0.15, 0.1, view.size[0] / 10, view.size[1] / 10, 0.2, 0.2, max(0.05, view.frame_s)]
            limits = np.concatenate([lens, np.tile(reach, len(view.poses))])
            own = step[columns[: len(limits)]]
            self.views[place] = view.moved(own / max(1, np.abs(own / limits).max()))
        self.offsets = self.offsets + step[len(step) - len(self.offsets) :].clip(-0.05, 0.05)
