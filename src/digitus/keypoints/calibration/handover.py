"""What training needs of a calibration: labels in step with each camera, and cameras for stabilised frames."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.calibration.pinhole import fit_pinhole, raw_projection
from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.geometry.warps import grid, lift, project, whole_picture
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.sampling import with_delays
from digitus.keypoints.preprocess.samples import Samples

SAME_PLACE = 0.012  # of a picture's diagonal: poses that differ by less are one, and the stabiliser undoes the rest
MOST_SESSIONS = 12  # of a camera, each of which costs every frame a registration
FITTED_POINTS = 1000


class Placement(NamedTuple):
    """Where a camera stood in some recordings."""

    camera: Camera  # from the labels' frame and unit to the raw frames' pixels
    motion: Tensor  # (3, 3), as the stabiliser usually finds it in those recordings


def in_step(dataset: Dataset, calibration: Calibration | None) -> Dataset:
    """Pair each camera's frames with the log at the time that they show, if their delays were measured."""
    estimates = calibration.cameras if calibration and dataset.recordings else ()
    delays = {one.name: one.late_ms / 1000 for one in estimates if one.late_ms and one.name in dataset.cameras}
    return with_delays(dataset, delays) if delays else dataset


def in_unit(camera: Camera, label_unit: str) -> Camera:
    """Return a calibrated camera, which is in metres, for points in another unit."""
    return replace(camera, translation=camera.translation * 1000 / MILLIMETRES[label_unit])


class Session(NamedTuple):
    """The samples in which one view's camera stood at one place, or had only crept from it."""

    camera: Camera  # from the labels' frame and unit to the raw frames' pixels
    exact: list[int]  # the places of the samples that this pose was found for
    places: list[int]  # and of all
    offset: Tensor  # (3, 3), from the keypoints' reduced pixels in the view's first session to those in this one


def sessions_of(samples: Samples, calibration: Calibration | None, label_unit: str) -> list[list[Session]]:
    """Return each view's sessions, with the longest in training first. Only a fixed, calibrated camera has any."""
    estimates = {one.name: one for one in calibration.cameras if not one.link} if calibration else {}
    groups, points = samples.dataset.groups or [""] * len(samples.dataset), workspace(samples)
    found: list[list[Session]] = []
    for place, view in enumerate(samples.preprocessor.views):
        sessions: list[Session] = []
        found.append(sessions)
        if not (estimate := estimates.get(view.name)) or estimate.camera is None:
            continue
        poses: dict[bytes, tuple[Camera, list[int]]] = {}
        for sample in samples.present[:, place].nonzero()[:, 0].tolist():
            camera = estimate.poses.get(groups[samples.rows[sample]], estimate.camera)
            poses.setdefault(camera.matrix.tobytes(), (camera, []))[1].append(sample)
        seen: list[Tensor] = []
        for camera, places in sorted(poses.values(), key=lambda pair: -np.less(pair[1], samples.training).sum()):
            camera = in_unit(camera, label_unit)
            pixels = project(view.to_raw.double().inverse(), raw_pixels(camera, points, samples))
            moves = torch.tensor([float((pixels - other).norm(dim=-1).nanmedian()) for other in seen]).nan_to_num(1e9)
            if seen and (moves.min() < SAME_PLACE * math.hypot(*view.shape) or len(seen) == MOST_SESSIONS):
                sessions[int(moves.argmin())].places.extend(places)
            else:
                seen.append(pixels)
                sessions.append(Session(camera, places, list(places), affine_between(seen[0], pixels)))
    return found


def workspace(samples: Samples) -> Tensor:
    """Return centred and scaled points (P, 3) about the labels, with some depth even if those lie in a plane."""
    generator, known = torch.Generator().manual_seed(0), samples.labels[samples.labels[..., 0].isfinite()]
    points = known[torch.randint(len(known), (FITTED_POINTS,), generator=generator)].double()
    return points + 0.3 * torch.randn(points.shape, generator=generator)


def raw_pixels(camera: Camera, points: Tensor, samples: Samples) -> Tensor:
    """Project centred and scaled points (P, 3). Those outside the frame give NaN."""
    pixels = torch.from_numpy(camera.project((points * samples.scale + samples.centre).numpy()))
    return pixels.where(((pixels > 0) & (pixels < torch.tensor(camera.size))).all(1, keepdim=True), torch.nan)


def affine_between(before: Tensor, after: Tensor) -> Tensor:
    both, affine = (before + after).isfinite().all(1), torch.eye(3)
    if both.sum() > 3:
        affine[:2] += torch.linalg.lstsq(lift(before[both]), (after - before)[both]).solution.T
    return affine


def placements_of(samples: Samples, view: int, sessions: Sequence[Session]) -> list[Placement]:
    """Give each session the motion that the stabiliser usually finds in it. Without one, only the first counts."""
    marks, placements = project(whole_picture(samples.preprocessor.sizes[view]), grid(2, 2)), []
    for session in sessions if samples.stabiliser else sessions[:1]:
        seen = project(motions := samples.motion[session.exact, view], marks)
        placements.append(Placement(session.camera, motions[(seen - seen.median(0).values).abs().sum((1, 2)).argmin()]))
    return placements


def for_stabilised(samples: Samples, view: int, placements: Sequence[Placement]) -> Camera | None:
    """Return the camera without distortion that best gives the keypoints' pixels in a view's stabilised frames."""
    if not placements:
        return None
    (camera, motion), shape = placements[0], samples.preprocessor.views[view]
    raw = raw_pixels(camera, points := workspace(samples), samples)
    inside = raw[:, 0].isfinite()
    if inside.sum() < FITTED_POINTS / 20:
        return None
    pixels, points = project((shape.to_raw @ motion).double().inverse(), raw[inside]), points[inside]
    # The direct linear transform, for a projective depth of 1 at the labels' centre.
    rows = (torch.eye(2)[..., None] * lift(points)[:, None, None]).flatten(2)
    rows = torch.cat([rows, -pixels[..., None] * points[:, None]], -1)
    projection = lift(torch.linalg.lstsq(rows.flatten(0, 1), pixels.flatten()).solution).view(3, 4)
    matrix = raw_projection(projection, shape, samples.centre, samples.scale)
    fitted = fit_pinhole(matrix, camera.size, samples.centre.double().numpy(), float(samples.scale))
    return Camera(fitted.size, fitted.intrinsics, rotation=fitted.rotation, translation=fitted.translation)
