"""Corners tracked through the stretches of video in which the robot moves most."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import cv2
import numpy as np

from digitus.keypoints.calibration.bodies import Bodies
from digitus.keypoints.geometry.kinematics import transform
from digitus.keypoints.io.recording import Stream

SAMPLES = 8  # of each track
LONGEST = 36  # frames of a track; a longer one is cut into pieces
STRETCH = 90  # frames
WORKING_PIXELS = 640 * 480  # larger frames are reduced
WINDOW = 7  # pixels; a wider one takes in more of the background
LIVE = 120  # corners that are followed at once
FAINTEST = 0.03  # of the strongest corner's response
LEAST_STEP = 0.003  # of the robot's length: frames are skipped until it has moved this far
USUAL_DELAY_S = 0.15  # a frame this near the start of its log may show a moment before it
LEAST_TRAVEL = 0.012  # of the picture's diagonal
LONGER_SHARE, FEW_TRACKS = 0.5, 800  # of the tracks, which are kept; and more of them if they are few
ROUND_TRIP_PX = 0.3  # how far from its start a corner may land when it is tracked forth and back


@dataclass(frozen=True)
class Tracks:
    """A short track repeats its last sample."""

    recording: np.ndarray  # (N,)
    stretch: np.ndarray  # (N,)
    times: np.ndarray  # (N, SAMPLES)
    pixels: np.ndarray  # (N, SAMPLES, 2) in the raw frames

    def __len__(self) -> int:
        return len(self.recording)

    def __getitem__(self, rows: np.ndarray | slice) -> Tracks:
        return Tracks(*(getattr(self, part.name)[rows] for part in fields(self)))

    @property
    def used(self) -> np.ndarray:
        """Whether each sample is a new one."""
        return np.diff(self.times, prepend=-np.inf) > 0

    @property
    def travel(self) -> np.ndarray:
        return np.asarray(np.linalg.norm(np.ptp(self.pixels, axis=1), axis=-1))


class Stretch(NamedTuple):
    recording: int
    frames: np.ndarray


class Footage(NamedTuple):
    """What one camera showed."""

    tracks: Tracks  # in random order
    size: tuple[int, int]
    steady: float  # the share of the picture's detail that stands still while the robot moves
    frame_s: float  # the time between frames


def choose_stretches(streams: dict[int, Stream], bodies: Bodies, budget: int) -> list[Stretch]:
    """Choose about `budget` frames to decode, where the robot moves far, and far from where it was in the others."""
    stretches, places, travels, costs = [], [], [], []
    corners = bodies.centres[1:, None] + np.eye(3) * bodies.radii[1:, None, None]  # so that turning counts too
    for recording in list(streams)[:: max(1, len(streams) * STRETCH // (4 * budget))]:
        times, run_ups = streams[recording].times, streams[recording].run_ups()
        logged = bodies.logs[recording].times
        covered = np.flatnonzero((times > logged.min(initial=np.inf) + USUAL_DELAY_S) & (times < logged.max(initial=0)))
        pieces = np.array_split(covered, -(-len(covered) // STRETCH)) if len(covered) else []
        for frames in pieces[:: max(1, len(times) // (4 * budget))]:
            poses = bodies.poses(np.full(len(frames), recording), times[frames])[:, 1:, None]
            points = transform(poses, corners).reshape(len(frames), -1, 3)
            steps = np.nan_to_num(np.linalg.norm(np.diff(points, axis=0), axis=-1).max(1))
            marks = np.cumsum(np.r_[0, steps]) // (LEAST_STEP * bodies.length)
            if len(kept := frames[np.unique(marks, return_index=True)[1]]) > 3:
                stretches.append(Stretch(recording, kept))
                places.append(np.nanmean(points, 0).ravel())
                travels.append(np.linalg.norm(np.nanstd(points, 0)))
                costs.append(kept[-1] - kept[0] + run_ups[kept[0]] / 6)
    chosen, apart = list[int](), np.full(len(stretches), np.inf)
    worth, recordings = np.array(travels), np.array([stretch.recording for stretch in stretches])
    while len(chosen) < len(stretches) and sum(costs[place] for place in chosen) < budget:
        best = int(np.argmax(worth * (1 + np.minimum(apart / max(travels), 1))))
        chosen.append(best)
        apart = np.minimum(apart, np.linalg.norm(np.array(places) - places[best], axis=1))
        worth[recordings == recordings[best]] *= 0.7  # each recording may have its own placement of the camera
        worth[best] = -1
    return [stretches[place] for place in sorted(chosen)]


def reduced(picture: np.ndarray) -> np.ndarray:
    """Return a grey frame at the size that corners are tracked in."""
    scale = (WORKING_PIXELS / picture.size) ** 0.5
    return (
        picture
        if scale >= 1
        else cv2.resize(picture, [round(scale * side) for side in picture.shape[::-1]], interpolation=cv2.INTER_AREA)
    )


def flow(before: np.ndarray, after: np.ndarray, points: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where points (N, 2) went, by pyramidal Lucas-Kanade, and whether each finds its way back."""
    low = np.maximum(np.minimum(points, guess).min(0) - 48, 0).astype(int)
    high = (np.maximum(points, guess).max(0) + 48).astype(int)
    before, after = (picture[low[1] : high[1], low[0] : high[0]] for picture in (before, after))
    start, guess = (points - low).astype(np.float32), (guess - low).astype(np.float32)
    shared: dict[str, Any] = {"winSize": (WINDOW, WINDOW), "maxLevel": 3, "flags": cv2.OPTFLOW_USE_INITIAL_FLOW}
    ahead, found, _ = cv2.calcOpticalFlowPyrLK(before, after, start, guess.copy(), **shared)
    back, returned, _ = cv2.calcOpticalFlowPyrLK(after, before, ahead, ahead - (guess - start), **shared)
    inside = (
        (ahead + low > WINDOW / 2) & (ahead + low < high.clip(max=np.add(low, before.shape[::-1])) - 1 - WINDOW / 2)
    ).all(1)
    good = (found & returned)[:, 0] > 0
    return ahead + low, good & inside & (np.linalg.norm(back - start, axis=1) < ROUND_TRIP_PX)


def follow(pictures: Iterable[np.ndarray], density: float) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first frame and the path (T, 2) of each corner that was found where the picture changes.

    A `density` of 2 follows twice as many, looks for new ones twice as often, and takes fainter ones.
    """
    live, every = round(LIVE * density), round(4 / density)
    paths: list[tuple[int, list[np.ndarray]]] = []
    points, speeds, before = np.zeros((0, 2)), np.zeros((0, 2)), None
    for number, after in enumerate(pictures):
        if before is not None:
            if ((number - 1) % every == 0 or len(paths) < live // 4) and len(paths) < live:
                fresh = _detect(before, after, points, live - len(paths), FAINTEST / density**2)
                paths += [(number - 1, [point]) for point in fresh]
                apart = np.linalg.norm(fresh[:, None] - points, axis=-1)
                guesses = speeds[apart.argmin(1)] if len(points) else 0 * fresh  # each moves as its neighbour did
                points, speeds = np.vstack([points, fresh]), np.vstack([speeds, guesses])
            if paths:
                ahead, good = flow(before, after, points, points + speeds)
                for place, (start, path) in enumerate(paths):
                    if len(path) == 6 and np.abs(path[0] - path[-1]).max() < 0.5:  # on the background
                        good[place] = False
                    if good[place]:
                        path.append(ahead[place])
                    else:
                        yield start, np.array(path)
                paths = [path for path, kept in zip(paths, good, strict=True) if kept]
                points, speeds = ahead[good], (ahead - points)[good]
        before = after
    yield from ((start, np.array(path)) for start, path in paths)


def _detect(before: np.ndarray, after: np.ndarray, taken: np.ndarray, count: int, faintest: float) -> np.ndarray:
    mask = cv2.dilate((cv2.absdiff(before, after) > 14).astype(np.uint8), np.ones((3, 3)))
    apart = 5 if max(before.shape) > 400 else 3
    for x, y in taken.round().astype(int).tolist():
        cv2.circle(mask, (x, y), apart, 0, -1)
    x, y, width, height = cv2.boundingRect(mask)
    if min(width, height) < 8:
        return np.zeros((0, 2))
    box = np.s_[y : y + height, x : x + width]
    corners = cv2.goodFeaturesToTrack(before[box], count, faintest, apart, mask=mask[box], blockSize=5)
    return np.zeros((0, 2)) if corners is None else corners[:, 0] + (x, y)


def steadiness(first: np.ndarray, last: np.ndarray) -> float:
    """Return the share of a picture's corners that are in the same place in another."""
    corners = cv2.goodFeaturesToTrack(first, 150, 0.01, max(first.shape) / 25)
    if corners is None:
        return 0.0
    ahead, good = flow(first, last, corners[:, 0], corners[:, 0])
    return float(np.mean(good & (np.linalg.norm(ahead - corners[:, 0], axis=1) < 1)))


def track(stream: Stream, stretch: Stretch, number: int, density: float = 1.0) -> Footage:
    """Track one stretch, which is given this number."""
    raw_frames = stream.frames(stretch.frames, grey=True)
    opening = next(raw_frames)
    size, first = (opening.shape[1], opening.shape[0]), reduced(opening)
    middle = first

    def pictures() -> Iterator[np.ndarray]:
        nonlocal middle
        yield first
        for place, frame in enumerate(itertools.takewhile(lambda frame: frame.shape == opening.shape, raw_frames)):
            picture = reduced(frame)
            middle = picture if place <= len(stretch.frames) // 2 else middle
            yield picture

    frames, pixels = [], []
    least = LEAST_TRAVEL * np.hypot(*first.shape)
    for start, path in follow(pictures(), density):
        if len(path) > 3 and np.ptp(path, axis=0).max() > least:
            for piece in np.array_split(np.arange(len(path)), -(-len(path) // LONGEST)):
                kept = np.linspace(0, max(len(piece), SAMPLES) - 1, SAMPLES).round().astype(int)
                kept = piece[kept.clip(max=len(piece) - 1)]
                if np.ptp(path[kept], axis=0).max() > least:
                    frames.append(start + kept)
                    pixels.append(path[kept])
    raw = (np.reshape(pixels, (-1, SAMPLES, 2)) + 0.5) * np.divide(size, first.shape[::-1]) - 0.5
    times = stream.times[stretch.frames[np.array(frames, int).reshape(-1, SAMPLES)]]
    tracks = Tracks(np.full(len(raw), stretch.recording), np.full(len(raw), number), times, raw)
    steady = steadiness(first, middle)
    return Footage(tracks, size, steady, float(np.median(np.diff(stream.times))))


def join(parts: list[Footage]) -> Footage:
    """Join stretches, and keep the longer tracks of each: a short one tells little, and what it tells is biased.

    Stretches at another size than the commonest are of another lens mode, and are left out.
    """
    sizes = [part.size for part in parts]
    parts = [part for part in parts if part.size == max(sizes, key=sizes.count)]
    tracks = Tracks(*(np.concatenate([getattr(part.tracks, each.name) for part in parts]) for each in fields(Tracks)))
    steady, frame_s = np.median([(part.steady, part.frame_s) for part in parts], axis=0)
    share = max(LONGER_SHARE, min(1, FEW_TRACKS / max(len(tracks), 1)))
    ranks = np.concatenate([np.argsort(np.argsort(-part.tracks.travel)) / max(len(part.tracks), 1) for part in parts])
    return Footage(
        tracks[np.random.default_rng(0).permutation(np.flatnonzero(ranks < share))], parts[0].size, steady, frame_s
    )
