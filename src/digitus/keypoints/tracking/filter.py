"""A Kalman filter for each keypoint, which tunes itself to the motion: an interacting multiple model (IMM) filter.

In every model, white noise in the jerk drives a velocity that swings and dies away, each at another pace. Most of a
network's error persists from frame to frame, so that part is in the state too, and a point that stands still does not
become ever more certain. The state is a position, a velocity, an acceleration, and that error in sigmas.

The health checks widen sigma for what may be wrong, and often nothing is. So each keypoint is filtered twice. The
*hopeful* filter tries a doubtful measurement both as it is stated and as a sound one, and gives the points. The *wary*
one takes it as stated, and gives their sigma. Shapes: M models, H hypotheses, and K keypoints, which a state has twice.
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
    switches: float = 6.0  # a second, from one model to a neighbour,
    leaps: float = 1e-4  # and to any
    persistent: float = 0.7  # the share of a measurement's variance that lasts,
    persistence: float = 0.3  # and for how many seconds
    tail: float = 4.0  # the degrees of freedom of the rest, which follows Student's distribution
    needless_doubt: float = 0.5  # the chance that a measurement which is not ok is in fact as good as one that is
    longest_gap: float = 1.0  # in seconds without a measurement, after which a point is lost
    surprise: float = 2.0  # sigma is widened until the measurement lies within this many


FILTER = FilterConfig()
# Smoothing has no lag to keep down by quick switches. It blurs a jump into the samples before it, so it widens sooner.
SMOOTHING = replace(FILTER, switches=2.0, surprise=1.3)


class State(NamedTuple):
    """The hopeful filter's keypoints, then the wary one's. Lengths are over their spread. A lost point is NaN."""

    mean: np.ndarray  # (2 K, 12)
    covariance: np.ndarray  # (2 K, 12, 12)


class Track(NamedTuple):
    points: np.ndarray  # (K, 3)
    velocity: np.ndarray  # (K, 3), a second
    covariance: np.ndarray  # (K, 3, 3), of the points


class Filter:
    def __init__(
        self, keypoints: int, spread: float, max_sigma: np.ndarray | float = np.inf, config: FilterConfig = FILTER
    ) -> None:
        """`spread` is how far the keypoints usually are from their means, which sets the scale of their motion.

        `max_sigma` (K,) is the most that a measurement has when nothing is in doubt.
        """
        self.spread, self.config, count = spread, config, len(config.bandwidths)
        self.max_sigma = np.append(np.broadcast_to(max_sigma, keypoints) / spread, np.full(keypoints, np.inf))
        self.bandwidths, rows = np.array(config.bandwidths, float), 2 * keypoints
        self.means, self.covariances = np.zeros((rows, count, 12)), np.tile(np.eye(12), (rows, count, 1, 1))
        self.odds = np.full((rows, count), 1 / count)
        self.unseen = np.full(rows, np.inf)  # seconds since the last measurement

    def step(self, seconds: float, points: np.ndarray, covariance: np.ndarray) -> Track:
        """Move on in time, and take in points (K, 3), of which those that were not measured are NaN."""
        self.predict(seconds)
        return self.take(points, covariance)

    def take(self, points: np.ndarray, covariance: np.ndarray) -> Track:
        self.correct(points, covariance)
        return self.track(self.state(), points, covariance)

    def predict(self, seconds: float) -> None:
        self.unseen += seconds
        seconds = min(seconds, self.config.longest_gap)
        arriving = self.odds[:, None] * switching(len(self.bandwidths), seconds, self.config)  # (K, to, from)
        self.odds = arriving.sum(-1)
        means, covariances = mixed(arriving / self.odds[..., None], self.means, self.covariances)
        transitions, noises = dynamics(seconds, self.config)
        self.means, self.covariances = (
            np.matvec(transitions, means),
            transitions @ covariances @ transitions.mT + noises,
        )

    def correct(self, points: np.ndarray, covariance: np.ndarray) -> None:
        points, covariance = np.concatenate([points, points]), np.concatenate([covariance, covariance])
        measured = np.isfinite(points).all(-1)
        if not measured.any():
            return
        rows, fresh = np.flatnonzero(measured), self.unseen[measured] > self.config.longest_gap
        places, self.unseen[rows] = points[rows] / self.spread, 0
        roots = square_roots(covariance[rows].astype(float) / self.spread**2, self.max_sigma[rows])
        if fresh.any():
            self.begin(rows[fresh], places[fresh], roots[fresh, 0])
        if not fresh.all():
            self.update(rows[~fresh], places[~fresh], roots[~fresh])

    def begin(self, rows: np.ndarray, places: np.ndarray, root: np.ndarray) -> None:
        covariances = np.zeros((len(rows), *self.covariances.shape[1:]))
        lasting = -np.sqrt(self.config.persistent) * root[:, None]
        covariances[..., POSITION, POSITION], covariances[..., ERROR, ERROR] = (root @ root)[:, None], EYE
        covariances[..., POSITION, ERROR] = covariances[..., ERROR, POSITION] = lasting
        covariances[..., VELOCITY, VELOCITY] = self.bandwidths[:, None, None] ** 2 * EYE
        covariances[..., ACCELERATION, ACCELERATION] = self.bandwidths[:, None, None] ** 4 * EYE
        self.means[rows], self.covariances[rows], self.odds[rows] = 0, covariances, 1 / len(self.bandwidths)
        self.means[rows, :, POSITION] = places[:, None]

    def update(self, rows: np.ndarray, places: np.ndarray, roots: np.ndarray) -> None:
        """Update every model under each of H roots (K, H, 3, 3), and weigh the results by how well they fit."""
        means, covariances, tail = self.means[rows, None], self.covariances[rows, None], self.config.tail
        observing = np.zeros((*roots.shape[:2], 1, 3, 12))
        observing[..., POSITION], observing[..., ERROR] = EYE, np.sqrt(self.config.persistent) * roots[:, :, None]
        noise = (1 - self.config.persistent) * (roots @ roots)[:, :, None]
        innovation, shared = places[:, None, None] - np.matvec(observing, means), observing @ covariances
        expected = shared @ observing.mT
        miss = np.vecdot(innovation, np.linalg.solve(expected + noise, innovation[..., None])[..., 0])
        log_likelihood = -0.5 * np.linalg.slogdet(expected + noise)[1] - (tail + 3) / 2 * np.log1p(miss / tail)
        doubt = np.maximum((tail + miss) / (tail + 3), 1)[..., None, None]  # a measurement that is far off counts less
        gain = np.linalg.solve(expected + doubt * noise, shared).mT
        means, covariances = means + np.matvec(gain, innovation), covariances - gain @ shared
        chances = np.array([1 - self.config.needless_doubt, self.config.needless_doubt])[: roots.shape[1], None]
        fits = chances * np.exp(log_likelihood - log_likelihood.max((1, 2), keepdims=True)) + 1e-100  # (K, H, M)
        shares = fits / fits.sum(1, keepdims=True)
        means, covariances = mixed(shares.mT[:, :, None], means.swapaxes(1, 2), covariances.swapaxes(1, 2))
        self.means[rows], self.covariances[rows] = means[:, :, 0], symmetric(covariances[:, :, 0])
        odds = self.odds[rows] * fits.sum(1)
        self.odds[rows] = odds / odds.sum(1, keepdims=True)

    def state(self) -> State:
        mean, covariance = (part[:, 0] for part in mixed(self.odds[:, None], self.means, self.covariances))
        mean[self.unseen > self.config.longest_gap] = np.nan
        return State(mean, covariance)

    def expected(self) -> np.ndarray:
        return self.read(self.state())[0].points

    def read(self, state: State) -> tuple[Track, Track]:
        """Return the hopeful track and the wary one."""
        mean = state.mean.reshape(2, -1, 12) * self.spread
        covariance = state.covariance[:, POSITION, POSITION].reshape(2, -1, 3, 3) * self.spread**2
        hopeful, wary = map(Track, mean[..., POSITION], mean[..., VELOCITY], covariance, strict=True)
        return hopeful, wary

    def track(self, state: State, points: np.ndarray, covariance: np.ndarray) -> Track:
        """Read a state. Where it contradicts the measured points, either may be right, and sigma allows for both."""
        (places, velocity, _), wary = self.read(state)
        own = wary.covariance + outer(np.nan_to_num(places - wary.points)) / self.config.surprise**2
        gap = np.nan_to_num(points - places)
        both = own + np.where(gap.any(-1)[..., None, None], covariance, self.spread**2 * EYE)
        miss = np.vecdot(gap, np.linalg.solve(both, gap[..., None])[..., 0])
        limit = self.config.surprise**2
        share = 1 / limit - 1 / np.maximum(miss, limit)
        widened = own + share[..., None, None] * outer(gap)
        return Track(places, velocity, widened + 0 * places[..., None])


def smooth(
    times: np.ndarray, points: np.ndarray, covariance: np.ndarray, spread: float, max_sigma: np.ndarray | float = np.inf
) -> Track:
    """Filter one recording's points (N, K, 3) in both directions, and join the two. `times` must not fall."""

    def states(direction: int, with_own_sample: bool) -> Iterator[State]:
        kalman, steps = (
            Filter(points.shape[1], spread, max_sigma, SMOOTHING),
            np.abs(np.diff(times[::direction], prepend=times[::direction][0])),
        )
        for seconds, some, uncertainty in zip(steps, points[::direction], covariance[::direction], strict=True):
            kalman.predict(seconds)
            before = None if with_own_sample else kalman.state()
            kalman.correct(some, uncertainty)
            yield before or kalman.state()

    reader = Filter(points.shape[1], spread, max_sigma, SMOOTHING)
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
    """Return the means and covariances of L mixtures (..., L, M) of M Gaussians."""
    mean = shares @ means
    apart = means[..., None, :, :] - mean[..., None, :]
    within = (shares @ covariances.reshape(*means.shape[:-1], -1)).reshape(*mean.shape, -1)
    return mean, within + (shares[..., None] * apart).mT @ apart


def switching(count: int, seconds: float, config: FilterConfig) -> np.ndarray:
    """Return the chances (M, M) that the motion changes from one model's to another's."""
    rates = config.switches * (np.eye(count, k=1) + np.eye(count, k=-1)) + config.leaps
    chances = rates * min(seconds, 0.2 / config.switches) + 1e-12
    return np.asarray(chances + np.diag(1 - chances.sum(1)))


def dynamics(seconds: float, config: FilterConfig) -> tuple[np.ndarray, np.ndarray]:
    """Return each model's transition over a step (M, 12, 12), and the covariance that the step adds."""
    t, kept, bandwidths = seconds, np.exp(-seconds / config.persistence), np.array(config.bandwidths)
    half_step = np.zeros((len(bandwidths), 3, 3))
    half_step[:, 0, 1] = half_step[:, 1, 2] = t / 2
    half_step[:, 2, 1], half_step[:, 2, 2] = -(bandwidths**2) * t / 2, -bandwidths * t / 2
    jerk = np.array([[t**5 / 20, t**4 / 8, t**3 / 6], [t**4 / 8, t**3 / 3, t**2 / 2], [t**3 / 6, t**2 / 2, t]])
    parts = np.zeros((2, len(bandwidths), 4, 4))
    parts[0, :, :3, :3] = np.linalg.solve(EYE - half_step, EYE + half_step)  # the trapezoidal rule, which is stable
    parts[1, :, :3, :3] = bandwidths[:, None, None] ** 5 * jerk
    parts[0, :, 3, 3], parts[1, :, 3, 3] = kept, 1 - kept**2
    transitions, noises = (parts[..., None, :, None] * EYE[:, None]).reshape(2, -1, 12, 12)
    return transitions, noises


def square_roots(covariance: np.ndarray, max_sigma: np.ndarray) -> np.ndarray:
    """Return the roots (K, H, 3, 3) of covariances as they are, and if any is beyond `max_sigma` (K,), also within it.

    They are symmetric, so they turn as little as the covariance does. No axis is left wholly certain.
    """
    variances, axes = np.linalg.eigh(covariance)
    sigmas = np.sqrt(variances.clip(1e-6 * variances[..., -1:]))[:, None]
    if (sigmas > (limits := max_sigma[:, None, None])).any():
        sigmas = np.concatenate([sigmas, np.minimum(sigmas, limits)], 1)
    return np.asarray(axes[:, None] * sigmas[..., None, :] @ axes[:, None].mT)


def outer(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors[..., None] * vectors[..., None, :])


def symmetric(matrices: np.ndarray) -> np.ndarray:
    return np.asarray((matrices + matrices.mT) / 2)
