"""Self-calibration from recordings: track corners, guess each camera, adjust all together, and say how sure that is.

`docs/calibration.md` describes the method.
"""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from digitus import progress
from digitus.keypoints.calibration.bodies import Bodies, find_bodies
from digitus.keypoints.calibration.bundle import Bundle
from digitus.keypoints.calibration.corners import WORKING_PIXELS, Footage, choose_stretches, join, track
from digitus.keypoints.calibration.first_fit import FirstFit, first_fit
from digitus.keypoints.calibration.placements import find_placements
from digitus.keypoints.calibration.priors import at_size, hold_usual, on_body, use_given
from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.calibration.trust import UNSEEN, conclude
from digitus.keypoints.calibration.uncertainty import covariance, weigh_views
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.recording import Recording, Stream

FRAMES = 6000  # that are decoded at full effort, over all cameras, if they are 640×480
TRACKS = 4000  # of each camera that are adjusted at full effort
STEADY = 0.25  # with less of its picture still, a camera's background cannot show whether it was moved
OFFSET_SIGMA = np.radians(2)
THREADS = 8


def can_track(dataset: Dataset) -> bool:
    """Whether the data has what `calibrate_recordings` needs: colour video, and joint angles or a logged pose."""
    return any(recording.colour for recording in dataset.recordings) and bodies_of(dataset) is not None


def bodies_of(dataset: Dataset) -> Bodies | None:
    return find_bodies([recording.log for recording in dataset.recordings], dataset.robot, dataset.keypoints)


def in_metres(dataset: Dataset, label_unit: str) -> Dataset:
    if (scale := MILLIMETRES[label_unit] / 1000) == 1 or dataset.robot is not None:
        return dataset
    recordings = tuple(
        replace(one, log=replace(one.log, points=one.log.labels() * scale)) for one in dataset.recordings
    )
    return replace(dataset, labels=dataset.labels * scale, recordings=recordings)


def calibrate_recordings(
    dataset: Dataset, known: Mapping[str, Camera] | None = None, effort: float = 1.0, fixed_only: bool = False
) -> Calibration:
    """Find the cameras of `dataset.recordings`, whose logs are `in_metres`, and the robot's joint offsets.

    `known` has lenses or whole cameras by name, beside those that the data states. `effort` scales the frames that are
    tracked and the tracks that are adjusted. With `fixed_only`, a camera needs a still background to be found.
    """
    if (bodies := bodies_of(dataset)) is None:
        advice = "Nothing moves in a log of joint angles or of poses. Record the robot as it moves."
        return Calibration(tuple(Estimate(name, advice=advice) for name in dataset.cameras))
    known = {name: on_body(name, camera, bodies) for name, camera in (dataset.intrinsics | dict(known or {})).items()}
    with ThreadPoolExecutor(min(THREADS, os.process_cpu_count() or 1)) as pool, threadpool_limits(1, "blas"):
        footage = film(dataset.recordings, dataset.cameras, bodies, effort, pool)
        return solve(dataset.recordings, dataset.cameras, bodies, footage, known, effort, pool, fixed_only)


def streams_of(recordings: Sequence[Recording], camera: str) -> dict[int, Stream]:
    streams = {number: recording.colour.get(camera) for number, recording in enumerate(recordings)}
    return {number: stream for number, stream in streams.items() if stream is not None and len(stream.times) > 3}


def film(
    recordings: Sequence[Recording], cameras: Sequence[str], bodies: Bodies, effort: float, pool: Executor
) -> dict[str, Footage]:
    """Track each camera's share of the frames. One in whose recordings the robot never moves is left out."""
    streams = {name: found for name in cameras if (found := streams_of(recordings, name))}
    jobs = {}
    for name, own in streams.items():
        height, width = next(next(iter(own.values())).frames([0], grey=True)).shape
        cost = 0.4 + 0.6 * height * width / WORKING_PIXELS
        budget = max(300, round(effort * FRAMES / cost / min(len(streams), 4)))
        stretches = choose_stretches(own, bodies, budget)
        density = float(np.clip(budget / (1 + sum(len(each.frames) for each in stretches)), 1, 2))  # of short data
        jobs[name] = [
            pool.submit(track, own[one.recording], one, place, density) for place, one in enumerate(stretches)
        ]
    for done, _ in enumerate(as_completed(waiting := [job for own in jobs.values() for job in own]), 1):
        progress.report("Tracking corners", done / len(waiting))
    return {name: join([job.result() for job in own]) for name, own in jobs.items() if own}


def solve(
    recordings: Sequence[Recording],
    cameras: Sequence[str],
    bodies: Bodies,
    footage: Mapping[str, Footage],
    known: Mapping[str, Camera],
    effort: float,
    pool: Executor,
    fixed_only: bool,
) -> Calibration:
    known = {name: at_size(name, known[name], footage[name].size) if name in footage else known[name] for name in known}

    def guess(name: str) -> FirstFit | None:
        steady = footage[name].steady > STEADY
        placements = find_placements(streams_of(recordings, name), len(recordings)) if steady else None
        some = footage[name]._replace(tracks=footage[name].tracks[: round(TRACKS * max(effort, 0.25))])
        return first_fit(bodies, some, placements, len(recordings), known.get(name), fixed_only)

    fits = {name: fit for name, fit in zip(footage, pool.map(guess, footage), strict=True) if fit is not None}
    joints = len(bodies.inner)
    bundle = Bundle(bodies, [fit.view for fit in fits.values()], np.zeros(joints), np.full(joints, OFFSET_SIGMA))
    estimates = {name: _unfound(name, known.get(name)) for name in cameras}
    if not fits:
        return Calibration(tuple(estimates.values()))
    for _ in range(2):
        bundle.adjust(5, pool)
        weigh_views(bundle)
    spread = covariance(bundle, bundle.sigmas)
    contradictions = [
        use_given(bundle, place, known.get(name), spread[np.ix_(columns, columns)])
        for place, (name, columns) in enumerate(zip(fits, bundle.columns, strict=True))
    ]
    bundle.adjust(4, pool, assigned=True)
    free, spread = bundle.departure, covariance(bundle, bundle.sigmas)
    hold_usual(bundle, spread)
    bundle.adjust(4, pool, assigned=True)
    spread += np.outer(bundle.departure - free, bundle.departure - free)  # the usual values may be wrong after all

    names = [recording.name for recording in recordings]
    for place, ((name, fit), columns) in enumerate(zip(fits.items(), bundle.columns, strict=True)):
        estimate = conclude(name, bundle, place, spread[np.ix_(columns, columns)], names, bool(fit.rivals))
        estimates[name] = replace(estimate, contradiction=contradictions[place])
    drivers = [str(joint.driver) for joint in bodies.inner]
    offsets, sigmas = (
        np.degrees(bundle.offsets).tolist(),
        np.degrees(np.sqrt(spread.diagonal()[len(spread) - joints :])).tolist(),
    )
    return Calibration(
        tuple(estimates.values()), dict(zip(drivers, offsets, strict=True)), dict(zip(drivers, sigmas, strict=True))
    )


def _unfound(name: str, given: Camera | None) -> Estimate:
    if given is not None and given.has_pose:
        return Estimate(name, given, advice=f"The given camera could not be checked. {UNSEEN}")
    return Estimate(name, advice=UNSEEN)
