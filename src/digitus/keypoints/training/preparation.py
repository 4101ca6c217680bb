"""From a dataset to samples: split, decoded, in step and steadied, as far as the time allows."""

import logging
import time

import numpy as np
import torch
from torch import Tensor

from digitus import progress
from digitus.errors import InputError
from digitus.keypoints.diagnostics.canvases import Projector
from digitus.keypoints.io.dataset import Dataset, find_name
from digitus.keypoints.models.pipeline import TRIANGULATOR, Pipeline, steady
from digitus.keypoints.preprocess.cache import FEWEST, Entry, cached
from digitus.keypoints.preprocess.decoding import in_threads
from digitus.keypoints.preprocess.intake import Intake
from digitus.keypoints.preprocess.samples import Samples, select
from digitus.keypoints.preprocess.splits import by_novelty, split, spread_out
from digitus.keypoints.preprocess.stabilisation import Steadier
from digitus.keypoints.preprocess.synchronisation import choose_delay
from digitus.keypoints.preprocess.view import View, measure_view
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.settings import Settings

DECODING_SHARE = 1 / 7  # of the time that is left; past it, more steps are worth more than more frames
STEADYING_SHARE = 1 / 6
MEASURED_FRAMES = 24
BACKGROUND_FRAMES = 96

log = logging.getLogger(__name__)


def decode(dataset: Dataset, settings: Settings, clock: Clock) -> tuple[Intake, Entry, list[np.ndarray]]:
    """Split the data, measure the views on the training frames, and decode as much as there is time for."""
    parts = list(split(dataset, at_random=settings.split == "random"))
    intake = Intake(measure_views(dataset, parts[0], settings))
    # Each part by novelty, and the parts in step, so that stopping anywhere leaves enough of both.
    order = np.concatenate([rows[by_novelty(dataset.labels[rows])] for rows in parts])
    order = order[np.argsort(np.concatenate([np.arange(len(rows)) / len(rows) for rows in parts]), stable=True)]
    return intake, cached(dataset, intake, order, clock.after(DECODING_SHARE)), parts


def prepare(dataset: Dataset, settings: Settings, clock: Clock) -> tuple[Intake, Steadier | None, Samples]:
    """Make the samples for a new run. A time budget may thin them."""
    intake, decoded, parts = decode(dataset, settings, clock)
    ready = decoded.rows[decoded.present.any(1).numpy()]
    train, held_out = (rows[np.isin(rows, ready)] for rows in parts)
    if not (len(train) and len(held_out)):
        raise InputError(f"{dataset.source} has too few samples with both a frame and a label to train on.")
    samples = select(dataset, decoded, np.concatenate([train, held_out]), len(train))
    if settings.delay != 0 and (delay := choose_delay(dataset, samples, intake.sizes, settings.delay)):
        samples = select(dataset, decoded, samples.rows, len(train), delay=delay)
    steadier = None
    if settings.steady:
        order = np.concatenate([np.arange(len(train), len(samples.rows)), by_novelty(dataset.labels[train])])
        steadier, kept = steady_samples(intake, samples, order, clock.after(STEADYING_SHARE))
        samples = select(
            dataset, decoded, samples.rows[kept], len(kept) - len(held_out), samples.motion[kept], samples.delay
        )
    wanted = sum(map(len, parts))
    if clock.timed and (not np.isin(np.concatenate(parts), decoded.rows).all() or samples.training < len(train)):
        log.warning(
            f"Preparing all {wanted} samples would take too much of the time, so they are thinned to "
            f"{len(samples.rows)}, near-duplicates first. Another run goes on from what is cached."
        )
    return intake, steadier, samples


def measure_views(dataset: Dataset, rows: np.ndarray, settings: Settings) -> list[View]:
    chosen = {find_name(name, dataset.cameras, "--views") for name in settings.views or dataset.cameras}
    may_crop = settings.model == TRIANGULATOR and settings.crop == "auto" and not settings.center_crop
    poses = dataset.labels[rows].reshape(len(rows), -1, 3)
    reach = np.concatenate([np.fmax.reduce(poses, 1), np.fmax.reduce(-poses, 1)], 1)
    furthest = rows[reach.argmax(0)]  # along each axis, which a crop must have room for
    views = []
    for place in sorted(chosen):
        camera = dataset.cameras[place]
        kinds = {kind: rows[dataset.recorded[rows, place, axis]] for axis, kind in enumerate(("rgb", "depth"))}
        if not any(map(len, kinds.values())):
            raise InputError(f"{dataset.source}: camera {camera!r} has no training frames. Remove its columns.")
        unwanted = {kind: None for kind in kinds if settings.inputs not in ("both", kind)}
        some = {row for kind in kinds.keys() - unwanted for row in spread_out(kinds[kind], MEASURED_FRAMES)}
        if some:
            frames = (dataset.read(row, [camera])[0]._replace(**unwanted) for row in sorted({*some, *furthest}))  # type: ignore[arg-type]
            views.append(measure_view(camera, list(frames), may_crop))
    if not views:
        raise InputError(f"--inputs is {settings.inputs}, and no camera that is used has it. Give --inputs both.")
    return views


def steady_samples(
    intake: Intake, samples: Samples, order: np.ndarray, deadline: float
) -> tuple[Steadier | None, np.ndarray]:
    """Learn the backgrounds, if any is static, and fill in the samples' motion. Also return the places to keep."""
    steadier, note, kept = Steadier(intake.sizes), samples.note("steadying"), order
    if noted := note.read():
        samples.motion.copy_(noted.pop("motion"))
        steadier.load_state_dict(noted)
    else:
        steadier.fit(*backgrounds(samples))
        if steadier.enabled.any():
            kept = measure_motion(steadier, samples, order, deadline)
        if len(kept) == len(order):
            note.write(steadier.state_dict() | {"motion": samples.motion})
    return steadier if steadier.enabled.any() else None, np.sort(kept)


def backgrounds(samples: Samples) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pictures that the steadier learns from, who is present in them, and their labels."""
    pictures, _, present, labels = samples.take(spread_out(torch.arange(samples.training), BACKGROUND_FRAMES))
    return pictures.cpu(), present.cpu(), labels.cpu()


def sharpen_steadying(pipeline: Pipeline, samples: Samples) -> None:
    """Tell the steadier of the lenses that training has found. The pipeline is left on the CPU."""
    projector, lenses = Projector.of(pipeline.cpu()), torch.full((len(pipeline.blueprint.views), 3, 3), torch.nan)
    if pipeline.steadier is None:
        return
    for place, view in enumerate(projector.views):
        if pipeline.steadier.enabled[place] and (pinhole := projector.pinhole(place)) and pinhole.credible:
            lenses[place] = view.to_raw.inverse() @ torch.from_numpy(pinhole.intrinsics).float()
    if lenses.isfinite().any():
        pipeline.steadier.learn_lenses(*backgrounds(samples)[:2], lenses)


def measure_motion(steadier: Steadier, samples: Samples, order: np.ndarray, deadline: float) -> np.ndarray:
    """Fill in the samples' motion in this order, and return the places for which there was time."""
    done, least = 0, len(samples.rows) - samples.training + FEWEST
    for motion in in_threads(lambda places: steady(steadier, samples.take(torch.from_numpy(places))[0])[0], order):
        samples.motion[order[done : done + len(motion)]] = motion
        done += len(motion)
        if done >= least and time.monotonic() > deadline:
            break
        progress.report("Steadying", done / len(order))
    return order[:done]
