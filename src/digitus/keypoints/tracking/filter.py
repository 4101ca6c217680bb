"""A Kalman filter for each keypoint, which tunes itself to the motion: an interacting multiple model (IMM) filter.

Every model takes the jerk to be white noise, each of another strength. A network's error partly persists from frame
to frame, so that part is in the state too, and a point that stands still does not become ever more certain. The state
is a position, a velocity, an acceleration, and that error in sigmas. Shapes: M models, K keypoints.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

POSITION, VELOCITY, ACCELERATION, ERROR = (slice(start, start + 3) for start in range(0, 12, 3))
BACKWARDS = np.repeat([1, -1, 1, 1], 3)  # what reversing time does to a state
EYE = np.eye(3)


@dataclass(frozen=True)
class FilterConfig:
    bandwidths: tuple[float, ...] = (0.7, 1.5, 3, 5, 8, 13, 25, 70)  # of each model's motion, in radians a second
    switches: float = 2.0  # a second, from one model to a neighbour,
    leaps: float = 1e-4  # and to any
    persistent: float = 0.5  # the share of a measurement's variance that lasts,
    persistence: float = 0.3  # and for how many seconds
    tail: float = 4.0  # the degrees of freedom of the rest, which follows Student's distribution
    longest_gap: float = 1.0  # in seconds without a measurement, after which a point is lost
    surprise: float = 2.0  # sigma is widened until the measurement lies within this many
    smoothed_surprise: float = 1.3  # less, since smoothing blurs a jump into the samples before it


FILTER = FilterConfig()


class State(NamedTuple):
    """Lengths are over the keypoints' spread. A lost point is NaN."""

    mean: np.ndarray  # (K, 12)
    covariance: np.ndarray  # (K, 12, 12)


class Track(NamedTuple):
    points: np.ndarray  # (K, 3)
    velocity: np.ndarray  # (K, 3), a second
    covariance: np.ndarray  # (K, 3, 3), of the points


class Filter:
    def __init__(self, keypoints: int, spread: float, config: FilterConfig = FILTER) -> None:
        """`spread` is how far the keypoints usually are from their means, which sets the scale of their motion."""
        self.spread, self.config, count = spread, config, len(config.bandwidths)
        self.bandwidths = np.array(config.bandwidths, float)
        self.means, self.covariances = np.zeros((keypoints, count, 12)), np.tile(np.eye(12), (keypoints, count, 1, 1))
        self.odds = np.full((keypoints, count), 1 / count)
        self.unseen = np.full(keypoints, np.inf)  # seconds since the last measurement

    def step(self, seconds: float, points: np.ndarray, covariance: np.ndarray) -> Track:
        """Move on in time, and take in points (K, 3), of which those that were not measured are NaN."""
        self.predict(seconds)
        self.correct(points, covariance)
        return self.track(self.state(), points, covariance)

    def predict(self, seconds: float) -> None:
        self.unseen += seconds
        seconds = min(seconds, self.config.longest_gap)
        arriving = self.odds[:, None] * switching(len(self.bandwidths), seconds, self.config)  # (K, to, from)
        self.odds = arriving.sum(-1)
        means, covariances = mixed(arriving / self.odds[..., None], self.means, self.covariances)
        transition, jerk, drift = dynamics(seconds, self.config)
        self.means = means @ transition.T
        self.covariances = transition @ covariances @ transition.T + self.bandwidths[:, None, None] ** 5 * jerk + drift

    def correct(self, points: np.ndarray, covariance: np.ndarray) -> None:
        measured = np.isfinite(points).all(-1)
        if not measured.any():
            return
        places, root = points[measured] / self.spread, square_root(covariance[measured].astype(float)) / self.spread
        fresh = self.unseen[measured] > self.config.longest_gap
        rows, self.unseen[measured] = np.flatnonzero(measured), 0
        if fresh.any():
            self.begin(rows[fresh], places[fresh], root[fresh])
        if not fresh.all():
            self.update(rows[~fresh], places[~fresh], root[~fresh])

    def begin(self, rows: np.ndarray, places: np.ndarray, root: np.ndarray) -> None:
        covariances = np.zeros((len(rows), *self.covariances.shape[1:]))
        lasting = -np.sqrt(self.config.persistent) * root[:, None]
        covariances[..., POSITION, POSITION], covariances[..., ERROR, ERROR] = (root @ root)[:, None], EYE
        covariances[..., POSITION, ERROR] = covariances[..., ERROR, POSITION] = lasting
        covariances[..., VELOCITY, VELOCITY] = self.bandwidths[:, None, None] ** 2 * EYE
        covariances[..., ACCELERATION, ACCELERATION] = self.bandwidths[:, None, None] ** 4 * EYE
        self.means[rows], self.covariances[rows], self.odds[rows] = 0, covariances, 1 / len(self.bandwidths)
        self.means[rows, :, POSITION] = places[:, None]

    def update(self, rows: np.ndarray, places: np.ndarray, root: np.ndarray) -> None:
        means, covariances, tail = self.means[rows], self.covariances[rows], self.config.tail
        observing = np.zeros((len(rows), 1, 3, 12))
        observing[..., POSITION], observing[..., ERROR] = EYE, np.sqrt(self.config.persistent) * root[:, None]
        noise = (1 - self.config.persistent) * (root @ root)[:, None]
        innovation, shared = places[:, None] - np.matvec(observing, means), observing @ covariances
        expected = shared @ observing.mT
        miss = np.vecdot(innovation, np.linalg.solve(expected + noise, innovation[..., None])[..., 0])
        log_likelihood = -0.5 * np.linalg.slogdet(expected + noise)[1] - (tail + 3) / 2 * np.log1p(miss / tail)
        doubt = np.maximum((tail + miss) / (tail + 3), 1)[..., None, None]  # a measurement that is far off counts less
        gain = np.linalg.solve(expected + doubt * noise, shared).mT
        covariances = covariances - gain @ shared
        self.means[rows], self.covariances[rows] = means + np.matvec(gain, innovation), symmetric(covariances)
        odds = self.odds[rows] * np.exp(log_likelihood - log_likelihood.max(1, keepdims=True))
        self.odds[rows] = odds / odds.sum(1, keepdims=True)

    def state(self) -> State:
        mean, covariance = (part[:, 0] for part in mixed(self.odds[:, None], self.means, self.covariances))
        mean[self.unseen > self.config.longest_gap] = np.nan
        return State(mean, covariance)

    def track(self, state: State, points: np.ndarray, covariance: np.ndarray) -> Track:
        """Read a state. Where it contradicts the measured points, either may be right, and sigma allows for both."""
        places, own = state.mean[..., POSITION] * self.spread, state.covariance[..., POSITION, POSITION]
        own, gap = own * self.spread**2, np.nan_to_num(points - places)
        both = own + np.where(gap.any(-1)[..., None, None], covariance, self.spread**2 * EYE)
        miss = np.vecdot(gap, np.linalg.solve(both, gap[..., None])[..., 0])
        limit = self.config.surprise**2
        share = 1 / limit - 1 / np.maximum(miss, limit)
        widened = own + share[..., None, None] * gap[..., None] * gap[..., None, :]
        return Track(places, state.mean[..., VELOCITY] * self.spread, widened + 0 * places[..., None])


def smooth(times: np.ndarray, points: np.ndarray, covariance: np.ndarray, spread: float) -> Track:
    """Filter one recording's points (N, K, 3) in both directions, and join the two. `times` must not fall."""

    def states(direction: int, with_own_sample: bool) -> Iterator[State]:
        kalman, steps = (
            Filter(points.shape[1], spread),
            np.abs(np.diff(times[::direction], prepend=times[::direction][0])),
        )
        for seconds, some, uncertainty in zip(steps, points[::direction], covariance[::direction], strict=True):
            kalman.predict(seconds)
            before = None if with_own_sample else kalman.state()
            kalman.correct(some, uncertainty)
            yield before or kalman.state()

    reader = Filter(points.shape[1], spread, replace(FILTER, surprise=FILTER.smoothed_surprise))
    later = list(states(-1, with_own_sample=False))
    tracks = [
        reader.track(joined(past, later.pop()), some, uncertainty)
        for past, some, uncertainty in zip(states(1, with_own_sample=True), points, covariance, strict=True)
    ]
    return Track(*map(np.stack, zip(*tracks, strict=True)))


def joined(past: State, future: State) -> State:
    """Fuse what the earlier and the later samples tell. Either may have lost a point."""
    future = State(future.mean * BACKWARDS, future.covariance * BACKWARDS * BACKWARDS[:, None])
    gain = np.linalg.solve(past.covariance + future.covariance, past.covariance).mT
    mean, covariance = past.mean + np.matvec(gain, future.mean - past.mean), symmetric(gain @ future.covariance)
    # Both sides began from the same prior on the lasting error, which must count only once.
    gain = np.linalg.solve(covariance[:, ERROR, ERROR] - EYE, covariance[:, ERROR]).mT
    mean, covariance = mean - np.matvec(gain, mean[:, ERROR]), symmetric(covariance - gain @ covariance[:, ERROR])
    for side, other in ((past, future), (future, past)):
        alone = np.isnan(other.mean[:, 0])
        mean[alone], covariance[alone] = side.mean[alone], side.covariance[alone]
    return State(mean, covariance)


def mixed(shares: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and covariances of L mixtures (K, L, M) of the models' Gaussians."""
    mean = shares @ means
    apart = means[:, None] - mean[:, :, None]
    within = (shares @ covariances.reshape(*means.shape[:2], -1)).reshape(*mean.shape, -1)
    return mean, within + (shares[..., None] * apart).mT @ apart


def switching(count: int, seconds: float, config: FilterConfig) -> np.ndarray:
    """Return the chances (M, M) that the motion changes from one model's to another's."""
    rates = config.switches * (np.eye(count, k=1) + np.eye(count, k=-1)) + config.leaps
    chances = rates * min(seconds, 0.2 / config.switches) + 1e-12
    return np.asarray(chances + np.diag(1 - chances.sum(1)))


def dynamics(seconds: float, config: FilterConfig) -> tuple[np.ndarray, ...]:
    """Return a step's transition (12, 12), and the covariances that a jerk of 1 and the error's drift add."""
    t, kept = seconds, np.exp(-seconds / config.persistence)
    parts = np.zeros((3, 4, 4))
    parts[0] = [1, t, t * t / 2, 0], [0, 1, t, 0], [0, 0, 1, 0], [0, 0, 0, kept]
    parts[1, :3, :3] = [t**5 / 20, t**4 / 8, t**3 / 6], [t**4 / 8, t**3 / 3, t**2 / 2], [t**3 / 6, t**2 / 2, t]
    parts[2, 3, 3] = 1 - kept**2
    return tuple((parts[:, :, None, :, None] * EYE[:, None]).reshape(3, 12, 12))


def square_root(covariance: np.ndarray) -> np.ndarray:
    """Return the symmetric root, which turns as little as the covariance does. No axis is left wholly certain."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * np.sqrt(variances.clip(1e-6 * variances[..., -1:]))[..., None, :] @ axes.mT)


def symmetric(matrices: np.ndarray) -> np.ndarray:
    return np.asarray((matrices + matrices.mT) / 2)
