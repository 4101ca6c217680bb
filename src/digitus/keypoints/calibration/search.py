"""First guesses of a camera: its delay, what carries it, and its pose.

Hundreds of cameras all around the robot, and on each of its bodies, are improved by Gauss-Newton steps on a few tracks.
The better ones go on to more tracks. A track fits if some point of its first ray, near a body and moving with it,
projects onto the rest of it. Arrays hold their coordinates first, so that every operation runs over long rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from digitus.keypoints.calibration.bodies import Bodies
from digitus.keypoints.calibration.corners import SAMPLES, Footage, Tracks
from digitus.keypoints.geometry.kinematics import inverse, transform

MOST_DELAY_S = 0.6
FIXED_STARTS, RIDING_STARTS = 72, 12  # for each handedness, and for each body
ROUNDS = ((7, 48, 0.25, 24), (7, 128, 0.12, 6), (8, 300, 0.06, 3))  # steps, tracks, tolerance, survivors of each kind
USUAL_FOCAL = 0.8  # of the picture's width
STEP = 2e-3  # of finite differences


class Guess(NamedTuple):
    carrier: int  # the body; 0 for a fixed camera
    pose: np.ndarray  # (4, 4) from that body's frame to the camera's
    focal: float
    mirrored: bool = False
    cost: float = 0.0


class Candidates(NamedTuple):
    """C cameras. Their shifts and zooms are the steps' last four unknowns, which `Search.cameras` explains."""

    carrier: np.ndarray  # (C,)
    hand: np.ndarray  # (C,) -1 if mirrored, else 1
    rotation: np.ndarray  # (C, 3, 3)
    shift: np.ndarray  # (C, 4)

    def some(self, rows: np.ndarray) -> Candidates:
        return Candidates(*(part[rows] for part in self))

    def moved(self, step: np.ndarray) -> Candidates:
        turn = Rotation.from_rotvec(step[..., :3]).as_matrix()
        return self._replace(rotation=turn @ self.rotation, shift=self.shift + step[..., 3:])


def sample_poses(
    bodies: Bodies, tracks: Tracks, late_s: float | np.ndarray, offsets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the poses (..., T, B, 4, 4) that frames show under delays (...), and the frame (N, S) of each sample."""
    keys = tracks.times + 1j * tracks.recording[:, None]
    frames, places = np.unique(keys, return_inverse=True)
    recordings, times = np.broadcast_arrays(frames.imag.astype(int), frames.real - np.asarray(late_s)[..., None])
    poses = bodies.poses(recordings.ravel(), times.ravel(), offsets)
    return poses.reshape(*times.shape, *poses.shape[1:]), places.reshape(keys.shape)


def guess_delay(bodies: Bodies, footage: Footage) -> float:
    """Return the delay at which corners speed up and slow down most as some body does. It needs no camera."""
    tracks = footage.tracks[:300]
    speeds = np.linalg.norm(np.diff(tracks.pixels, axis=1), axis=-1)
    speeds /= np.linalg.norm(speeds, axis=1, keepdims=True)
    delays, costs = np.linspace(-MOST_DELAY_S / 2, MOST_DELAY_S, 19), []
    for delay in delays:
        poses, frames = sample_poses(bodies, tracks, delay)
        steps = np.linalg.norm(np.diff(transform(poses, bodies.centres)[frames, 1:], axis=1), axis=-1)  # (N, S - 1, B)
        likeness = (speeds[..., None] * steps).sum(1) / (np.linalg.norm(steps, axis=1) + 1e-9)
        costs.append(np.log(1.005 - np.nan_to_num(likeness).max(1)).mean())
    best = int(np.argmin(costs).clip(1, len(costs) - 2))
    before, at, after = costs[best - 1 : best + 2]
    between = np.clip((before - after) / (2 * max(before + after - 2 * at, 1e-9)), -1, 1)
    return float(delays[best] + between * (delays[1] - delays[0]))


def apply(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[:, 0] * vector[0] + matrix[:, 1] * vector[1] + matrix[:, 2] * vector[2])


class Search:
    """Among fixed cameras, which watch the bodies, or among riding ones, which watch the scene."""

    def __init__(self, bodies: Bodies, footage: Footage, late_s: float, focal: float, riding: bool) -> None:
        tracks = footage.tracks[: 2 * ROUNDS[-1][1]]
        tracks = tracks[np.sort(np.argsort(-tracks.travel)[: ROUNDS[-1][1]])]  # short tracks fit any camera
        poses, frames = sample_poses(bodies, tracks, late_s)
        middle = (np.diff(tracks.times) > 0).sum(1) // 2
        samples = np.arange(len(tracks))[:, None], np.stack([0 * middle, middle, 0 * middle + SAMPLES - 1], 1)
        poses = np.where(np.isfinite(poses), poses, np.eye(4))[frames[samples], 1:]  # (N, 3, B, 4, 4)
        centres = transform(poses[:, 0], bodies.centres[1:])
        poses = inverse(poses) if riding else poses
        self.motion = np.ascontiguousarray(
            (poses[:, 1:] @ inverse(poses[:, :1]))[..., :3, :].transpose(3, 4, 1, 2, 0), "f"
        )
        self.centres = np.ascontiguousarray(centres.T, "f")  # (3, B, N); the motion is (3, 4, 2, B, N)
        self.pixels = np.ascontiguousarray(
            (tracks.pixels[samples] - (np.array(footage.size) - 1) / 2).T, "f"
        )  # (2, 3, N)
        self.travel, self.radii = tracks.travel.astype("f"), bodies.radii[1:].astype("f")
        self.riding, self.focal, self.length = riding, focal, bodies.length
        self.target = np.median(centres, (0, 1))
        self.distance = (0.5 * bodies.length + 3 * centres.std((0, 1)).max()) * focal / footage.size[0]

    def cameras(self, candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
        """Return positions and focal lengths. A fixed camera turns about the robot, and backs away as it zooms in."""
        shift, zoom = candidates.shift[..., :3], candidates.shift[..., 3]
        if self.riding:
            return 0.5 * self.length * shift, self.focal * np.exp(zoom)
        away = np.concatenate([shift[..., :2], np.exp(shift[..., 2:] + zoom[..., None])], -1) * self.distance
        return self.target - np.vecmat(away, candidates.rotation), self.focal * np.exp(zoom)

    def misses(self, candidates: Candidates, body: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the residuals (7, X, C, N) of candidates (X, C), for N tracks on these bodies (X, C, N)."""
        track = np.arange(body.shape[-1])
        position, focal = self.cameras(candidates)
        position, focal = np.moveaxis(position, -1, 0)[..., None].astype("f"), focal[..., None].astype("f")
        rotation = np.moveaxis(candidates.rotation, (-2, -1), (0, 1))[..., None].astype("f")
        x, y = self.pixels[:, :, None, None, track] / focal
        x = x * candidates.hand[:, None].astype("f")
        ray = rotation[0] * x[0] + rotation[1] * y[0] + rotation[2]
        motion, rotation = self.motion[..., body, track], rotation[:, :, None]
        far = apply(rotation, apply(motion, ray))  # where the ray's point at infinity goes
        near = apply(rotation, apply(motion, position) + motion[:, 3] - position[:, None])  # per inverse depth
        if self.riding:
            expected, spread, aside = np.float32(1 / self.length), np.float32(4 / self.length), 0 * far[:2, 0]
        else:
            centre = apply(rotation[:, :, 0], self.centres[:, body, track] - position)
            depth, radius = np.maximum(centre[2], self.radii[body]), self.radii[body]
            aside = np.stack([centre[0] - x[0] * depth, centre[1] - y[0] * depth]) / (2 * radius)
            expected, spread = 1 / depth, 2 * radius / depth**2
        scale = focal / (tolerance * self.travel[track] + 0.5)
        base = np.concatenate([far[0] - x[1:] * far[2], far[1] - y[1:] * far[2]]) * scale
        slope = np.concatenate([near[0] - x[1:] * near[2], near[1] - y[1:] * near[2]]) * scale
        inverse_depth = np.maximum((expected / spread**2 - (base * slope).sum(0)) / (spread**-2 + (slope**2).sum(0)), 0)
        ahead = np.maximum(far[2] + inverse_depth * near[2], 0.05)
        miss = (base + inverse_depth * slope) / np.concatenate([ahead, ahead])
        return np.concatenate([miss, aside, ((inverse_depth - expected) / spread)[None]])

    def assign(self, candidates: Candidates, count: int, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each track's body (C, N) and its squared residual."""
        choices = candidates.carrier[None, :] - 1 if self.riding else np.arange(len(self.radii))[:, None]
        body = np.broadcast_to(choices[..., None], (len(choices), 1 + self.riding * (choices.shape[1] - 1), count))
        one = candidates._replace(rotation=candidates.rotation[None], shift=candidates.shift[None])
        squares = np.square(self.misses(one, body, tolerance)).sum(0)
        return (body[0] if self.riding else squares.argmin(0)), squares.min(0)

    def improve(
        self, candidates: Candidates, steps: int, count: int, tolerance: float
    ) -> tuple[Candidates, np.ndarray]:
        count, prior = min(count, len(self.travel)), np.array([0, 0, 0, *[4 * self.riding] * 3, 4])
        nudges = np.vstack([np.zeros(7), STEP * np.eye(7)])[:, None]
        for step in range(steps):
            if step % 2 == 0:
                body = self.assign(candidates, count, tolerance)[0]
            misses = self.misses(candidates.moved(nudges), body[None], tolerance)
            misses *= (1 + np.square(misses[:, :1]).sum(0)) ** -0.5
            misses = misses.transpose(2, 1, 0, 3).reshape(len(body), 8, -1)
            jacobian = (misses[:, 1:] - misses[:, :1]) / STEP
            normal = (jacobian @ jacobian.mT).astype(float) + np.diag(prior + 0.01 * count)
            gradient = np.matvec(jacobian, misses[:, 0]) + prior * np.pad(candidates.shift, ((0, 0), (3, 0)))
            change = -1.5 * np.linalg.solve(normal, gradient[..., None])[..., 0]  # reweighting understeps
            candidates = candidates.moved(change / np.maximum(np.abs(change).max(1, keepdims=True) / 0.4, 1))
        costs = np.log1p(self.assign(candidates, count, tolerance)[1]).mean(1)
        return candidates, costs + candidates.shift**2 @ prior[3:] / count

    def run(self) -> list[Guess]:
        """Return the best few cameras that differ from each other."""
        carriers = np.arange(1, len(self.radii) + 1) if self.riding else np.zeros(1, int)
        turns = Rotation.create_group("T") if self.riding else Rotation.random(FIXED_STARTS, rng=0)
        carrier, hand, turn = (part.ravel() for part in np.meshgrid(carriers, [1, -1], np.arange(len(turns))))
        candidates = Candidates(carrier, hand, turns.as_matrix()[turn], np.zeros((len(turn), 4)))
        for steps, count, tolerance, survivors in ROUNDS:
            candidates, costs = self.improve(candidates, steps, count, tolerance)
            kept = _distinct(candidates, costs, survivors)
            candidates, costs = candidates.some(kept), costs[kept]
        guesses = []
        for (carrier, hand, rotation, _), position, focal, cost in zip(
            zip(*candidates, strict=True), *self.cameras(candidates), costs, strict=True
        ):
            pose = np.eye(4)
            pose[:3] = np.column_stack([rotation, -rotation @ position])
            guesses.append(Guess(int(carrier), pose, float(focal), bool(hand < 0), float(cost)))
        return guesses


def _distinct(candidates: Candidates, costs: np.ndarray, count: int) -> np.ndarray:
    """Return the rows of the best candidates, without those that have converged on a better one."""
    rotations = candidates.rotation.reshape(-1, 9)
    kind = candidates.carrier * 2 + (candidates.hand < 0)
    alike = (rotations @ rotations.T > 1 + 2 * np.cos(np.radians(10))) & (kind[:, None] == kind)
    kept = list[int]()
    for row in np.argsort(costs + 0.1 * (candidates.hand < 0)):
        if len(kept) < count and not alike[row, kept].any():
            kept.append(row)
    return np.array(kept)
