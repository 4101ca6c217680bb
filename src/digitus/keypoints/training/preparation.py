"""The stages before training, in order: `choose_labels`, `calibrate_video`, `decode`, `synchronise` and
`find_cameras`, which is `stabilise` and `calibrate`.

Each takes what the one before gives, and may be left out or called alone. A clock thins the samples to fit its budget.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from digitus import progress
from digitus.errors import InputError
from digitus.keypoints.calibration.from_positions import calibrate_from_positions
from digitus.keypoints.calibration.handover import Session, for_stabilised, in_step, placements_of, sessions_of
from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.calibration.self_calibration import FoundCameras, likeness_of, self_calibrate
from digitus.keypoints.calibration.tracked import calibrate_recordings, can_track, in_metres
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.dataset import Dataset, find_name
from digitus.keypoints.io.keypoints import choose_keypoints
from digitus.keypoints.models.pipeline import GEOMETRIC, Pipeline
from digitus.keypoints.preprocess.cache import FEWEST, cached
from digitus.keypoints.preprocess.decoding import in_threads
from digitus.keypoints.preprocess.footage import Footage
from digitus.keypoints.preprocess.labels import likely_unit, mended_labels, require_motion
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.samples import Samples, select
from digitus.keypoints.preprocess.schedule import few_of
from digitus.keypoints.preprocess.splits import by_novelty, split, spread_out
from digitus.keypoints.preprocess.stabilisation import Stabiliser, camera_motion
from digitus.keypoints.preprocess.synchronisation import choose_delay
from digitus.keypoints.preprocess.view import View, measure_view
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.training import transfer
from digitus.keypoints.training.clock import UNTIMED, Clock
from digitus.keypoints.training.design import asked_windows, suits_voter
from digitus.keypoints.training.settings import Settings

DECODING_SHARE = 1 / 7  # of the time that is left; past it, more steps are worth more than more frames
STABILISING_SHARE = 1 / 6
MEASURED_FRAMES = 24
BACKGROUND_FRAMES, SESSION_FRAMES = 96, 20
HARMLESS = 0.98  # of the likeness, which steadying must keep
HELD_OUT_FRAMES = 128  # of video, in a timed run: more would be near-copies, which take time from each check
FULL_EFFORT_SECONDS, EFFORTS = 340, (0.2, 1)  # so that calibration takes about a tenth of a run
NOTABLE_MS = 1

log = logging.getLogger(__name__)


def choose_labels(dataset: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    """Keep the keypoints that are wanted, and settle the labels' unit unless it was given."""
    dataset = choose_keypoints(dataset, settings.keypoints)
    if "label_unit" not in settings.model_fields_set and (unit := likely_unit(dataset)) != "m":
        log.warning(f"The labels are taken to be in {unit}, by their size. If they are not, give --label-unit.")
        settings = settings.model_copy(update={"label_unit": unit})
    return dataset, settings


def calibrate_video(
    dataset: Dataset,
    settings: Settings,
    clock: Clock = UNTIMED,
    known: Mapping[str, Camera] | None = None,
    earlier: Run | None = None,
) -> tuple[Dataset, Settings, Calibration | None]:
    """Calibrate the cameras from tracked corners, if the data has video and poses, and else as far as they are `known`.

    The dataset comes back with its labels in step with each camera, and the settings without the cameras that move.
    """
    if not (settings.model in GEOMETRIC and can_track(dataset)):
        given = tuple(Estimate(name, camera) for name, camera in (known or {}).items() if camera.has_pose)
        return dataset, settings, Calibration(given) if given else None
    progress.report("Calibrating", 0)
    before = transfer.calibrated_cameras(earlier) if earlier else {}
    before = {name: camera for name, camera in before.items() if name in dataset.cameras and name not in (known or {})}
    calibration = calibrate_recordings(
        in_metres(dataset, settings.label_unit), before | dict(known or {}), effort_for(clock)
    )
    calibration = transfer.with_moves_told(calibration, before)
    progress.report("Calibrating", 1)
    if settings.delay is not None:
        calibration = replace(calibration, cameras=tuple(replace(one, late_ms=None) for one in calibration.cameras))
    for one in calibration.cameras:
        if one.contradiction:
            log.warning(f"The data contradicts what was given about camera {one.name!r}: {one.contradiction}.")
        if one.late_ms and abs(one.late_ms) >= NOTABLE_MS:
            log.info(f"Camera {one.name!r} is {one.late_ms:.0f} ms late, so its frames get the labels of that moment.")
    if joints := ", ".join(calibration.joints_off):
        log.warning(f"These joints are off their logged angles: {joints}. digitus calibrate can correct the labels.")
    fixed = any(one.camera and not one.link for one in calibration.cameras)
    if fixed and not settings.views and (carried := {one.name: one.link for one in calibration.cameras if one.link}):
        for name, link in carried.items():
            log.info(
                f"Camera {name!r} rides on {link!r}, so it cannot tell where that is, and the model leaves it out."
            )
        settings = settings.model_copy(update={"views": tuple(name for name in dataset.cameras if name not in carried)})
    return in_step(dataset, calibration), settings, calibration


def effort_for(clock: Clock) -> float:
    return float(np.clip(clock.budget / FULL_EFFORT_SECONDS, *EFFORTS))


def decode(dataset: Dataset, settings: Settings, clock: Clock = UNTIMED, earlier: Run | None = None) -> Samples:
    """Split the data, measure the views on the training frames, and decode as much as there is time for."""
    parts = list(split(dataset, at_random=settings.split == "random"))
    require_motion(dataset)
    if dataset.recordings and clock.timed:
        parts[1] = spread_out(parts[1], HELD_OUT_FRAMES)
    shrinks = {view.name: view.shrink for view in earlier.pipeline.config.views} if earlier else {}
    preprocessor = Preprocessor(measure_views(dataset, parts[0], settings, shrinks))
    labels = mended_labels(dataset, None)
    # Each part by novelty, and the parts in step, so that stopping anywhere leaves enough of both.
    order = np.concatenate([rows[by_novelty(labels[rows])] for rows in parts])
    order = order[np.argsort(np.concatenate([np.arange(len(rows)) / len(rows) for rows in parts]), stable=True)]
    decoded = cached(dataset, preprocessor, order, clock.after(DECODING_SHARE))
    ready = decoded.rows[decoded.present.any(1).numpy()]
    train, held_out = (rows[np.isin(rows, ready)] for rows in parts)
    if not (len(train) and len(held_out)):
        raise InputError(f"{dataset.source} has too few samples with both a frame and a label to train on.")
    if clock.timed and not np.isin(order, decoded.rows).all():
        warn_of_thinning("Decoding", len(order), len(train) + len(held_out))
    return select(dataset, preprocessor, decoded, np.concatenate([train, held_out]), len(train))


def synchronise(samples: Samples, settings: Settings) -> Samples:
    """Put the labels in step with the frames. The result's `delay` is how late they were."""
    dataset, preprocessor = samples.dataset, samples.preprocessor
    if (
        settings.delay == 0
        or dataset.delays
        or not (delay := choose_delay(dataset, samples, preprocessor.sizes, settings.delay))
    ):
        return samples
    shifted = select(dataset, preprocessor, samples.decoded, samples.rows, samples.training, samples.motion, delay)
    return replace(shifted, stabiliser=samples.stabiliser)


def stabilise(
    samples: Samples, settings: Settings, clock: Clock = UNTIMED, calibration: Calibration | None = None
) -> Samples:
    """Learn the backgrounds, if any is static, and measure how each frame has moved against its own."""
    if not settings.steady:
        return samples
    dataset, count, training = samples.dataset, len(samples.rows), samples.training
    sessions, kept = sessions_of(samples, calibration, settings.label_unit), np.arange(count)
    stabiliser = Stabiliser(samples.preprocessor.sizes, max(1, *map(len, sessions)))
    note = samples.note("stabiliser", *(one.places for own in sessions for one in own))
    samples, deadline = replace(samples, motion=samples.motion.clone()), clock.after(STABILISING_SHARE)
    if noted := note.read():
        samples.motion.copy_(noted.pop("motion"))
        stabiliser.load_state_dict(noted)
    else:
        if stabiliser.later:
            learn_sessions(stabiliser, samples, sessions)
        else:
            stabiliser.fit(*backgrounds(samples))
        for view, own in enumerate(sessions):
            if len(own) == 1 and stabiliser.enabled[view] and steadying_harms(stabiliser, samples, view, own[0].camera):
                stabiliser.enabled[view] = False
        if stabiliser.enabled.any() or stabiliser.later:
            order = np.concatenate([kept[training:], by_novelty(dataset.labels[samples.rows[:training]])])
            kept = np.sort(measure_motion(stabiliser, samples, order, deadline))
        if len(kept) == count:
            note.write(stabiliser.state_dict() | {"motion": samples.motion})
    if len(kept) < count:
        warn_of_thinning("Stabilising", count, len(kept))
        rows, motion, training = (
            samples.rows[kept],
            samples.motion[torch.from_numpy(kept)],
            training - count + len(kept),
        )
        samples = select(dataset, samples.preprocessor, samples.decoded, rows, training, motion, samples.delay)
    return replace(samples, stabiliser=stabiliser if stabiliser.enabled.any() or stabiliser.later else None)


def learn_sessions(stabiliser: Stabiliser, samples: Samples, sessions: list[list[Session]]) -> None:
    """Fit a background to each session. All samples of a view that is not calibrated are of its first."""
    for number, one in enumerate(stabiliser.sessions()):
        member = torch.zeros_like(samples.present)
        for view, own in enumerate(sessions):
            if number < max(len(own), 1):
                places = torch.tensor(own[number].places) if own else samples.present[:, view].nonzero()[:, 0]
                member[spread_out(places, SESSION_FRAMES), view] = True
                stabiliser.offsets[number, view] = own[number].offset if own else torch.eye(3)
        pictures, _, _, labels = samples.take(places := member.any(1).nonzero()[:, 0])
        one.fit(pictures, member[places], labels)


def steadying_harms(stabiliser: Stabiliser, samples: Samples, view: int, camera: Camera) -> bool:
    """Tell whether the keypoints look less alike in steadied frames, as when a robot sways with its head camera."""
    still, motion = Footage.of(samples, view, BACKGROUND_FRAMES), samples.motion.clone()
    motion[still.places] = torch.cat([stabiliser(samples.take(some)[0])[0] for some in still.places.split(16)])
    steadied = replace(still, samples=replace(samples, motion=motion))
    return likeness_of(camera, steadied) < HARMLESS * likeness_of(camera, still)


def calibrate(samples: Samples, settings: Settings, calibration: Calibration | None = None) -> FoundCameras:
    """Return each view's camera: the one that the `calibration` has, or else the one that likeness finds."""
    sessions = sessions_of(samples, calibration, settings.label_unit)
    placements = [placements_of(samples, view, own) for view, own in enumerate(sessions)]
    known = [for_stabilised(samples, view, some) for view, some in enumerate(placements)]
    placements = [some if camera else [] for some, camera in zip(placements, known, strict=True)]
    triangulating, windows = settings.model in GEOMETRIC, asked_windows(samples.preprocessor.views, settings)
    searched = [triangulating or window is None for window in windows]  # a regressor needs a camera only to crop by
    carried = {one.name for one in calibration.cameras if one.link} if calibration else set()
    searched = [
        one and view.name not in carried for one, view in zip(searched, samples.preprocessor.views, strict=True)
    ]
    found = self_calibrate(samples, known, searched, may_follow=triangulating and settings.crop == "auto")
    return replace(found, placements=placements, calibration=calibration)


def find_cameras(
    samples: Samples, settings: Settings, clock: Clock = UNTIMED, calibration: Calibration | None = None
) -> tuple[Samples, FoundCameras]:
    """Stabilise and calibrate. If likeness determines no camera, as on a gripper, try again by tracking corners."""
    steadied = stabilise(samples, settings, clock, calibration)
    found, views = calibrate(steadied, settings, calibration), samples.preprocessor.views
    settled = calibration or found.framing or any(found.is_determined(*one) for one in enumerate(v.name for v in views))
    if settled or not suits_voter(samples, settings):
        return steadied, found
    if (rough := calibrate_from_positions(samples, settings.label_unit, effort_for(clock))) is None:
        return steadied, found
    steadied = stabilise(samples, settings, clock, rough)
    return steadied, calibrate(steadied, settings, rough)


def warn_of_thinning(work: str, wanted: int, kept: int) -> None:
    log.warning(
        f"{work} all {wanted} samples would take too much of the time, so they are thinned to {kept}, "
        "near-duplicates first. Another run goes on from what is cached."
    )


def measure_views(dataset: Dataset, rows: np.ndarray, settings: Settings, shrinks: Mapping[str, int]) -> list[View]:
    chosen = {find_name(name, dataset.cameras, "--views") for name in settings.views or dataset.cameras}
    may_crop = settings.model in GEOMETRIC and settings.crop == "auto" and not settings.center_crop
    poses = mended_labels(dataset, None)[rows]
    reach = np.concatenate([np.fmax.reduce(poses, 1), np.fmax.reduce(-poses, 1)], 1)
    furthest = rows[reach.argmax(0)]  # along each axis, which a crop must have room for
    views = []
    for place in sorted(chosen):
        camera = dataset.cameras[place]
        kinds = {kind: rows[dataset.recorded[rows, place, axis]] for axis, kind in enumerate(("rgb", "depth"))}
        if not any(map(len, kinds.values())):
            raise InputError(f"{dataset.source}: camera {camera!r} has no training frames. Remove its columns.")
        unwanted = {kind: None for kind in kinds if settings.inputs not in ("both", kind)}
        some = {row for kind in kinds.keys() - unwanted for row in few_of(dataset, kinds[kind], MEASURED_FRAMES)}
        if some:
            frames = (dataset.read(row, [camera])[0]._replace(**unwanted) for row in sorted({*some, *furthest}))  # type: ignore[arg-type]
            views.append(measure_view(camera, list(frames), may_crop, shrinks.get(camera, 1)))
    if not views:
        raise InputError(f"--inputs is {settings.inputs}, and no camera that is used has it. Give --inputs both.")
    return views


def backgrounds(samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pictures that the stabiliser learns from, who is present in them, and their labels."""
    pictures, _, present, labels = samples.take(spread_out(torch.arange(samples.training), BACKGROUND_FRAMES))
    return pictures.cpu(), present.cpu(), labels.cpu()


def refine_stabiliser(pipeline: Pipeline, samples: Samples) -> None:
    """Tell the stabiliser of the lenses that training has found. The pipeline is left on the CPU."""
    views, lenses = pipeline.cpu().config.views, torch.full((len(pipeline.config.views), 3, 3), torch.nan)
    if pipeline.stabiliser is None or pipeline.config.voter:  # whose cameras hold for the motion as it was measured
        return
    for place, (view, camera) in enumerate(zip(views, pipeline.cameras(), strict=True)):
        if pipeline.stabiliser.enabled[place] and camera and camera.credible:
            lenses[place] = view.to_raw.inverse() @ torch.from_numpy(camera.intrinsics).float()
    if lenses.isfinite().any():
        pipeline.stabiliser.learn_lenses(*backgrounds(samples)[:2], lenses)


def measure_motion(stabiliser: Stabiliser, samples: Samples, order: np.ndarray, deadline: float) -> np.ndarray:
    """Fill in the samples' motion in this order, and return the places for which there was time."""
    done, least = 0, len(samples.rows) - samples.training + FEWEST
    for motion in in_threads(
        lambda places: camera_motion(stabiliser, samples.take(torch.from_numpy(places))[0])[0], order
    ):
        samples.motion[order[done : done + len(motion)]] = motion
        done += len(motion)
        if done >= least and time.monotonic() > deadline:
            break
        progress.report("Stabilising", done / len(order))
    return order[:done]
