"""What training needs of a calibration: labels in step with each camera, and cameras for stabilised frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.calibration.pinhole import fit_pinhole, raw_projection
from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.geometry.warps import lift, project, whole_picture
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.sampling import with_delays
from digitus.keypoints.preprocess.samples import Samples

SAME_PLACE = 0.012  # of a picture's diagonal: poses that differ by less are one, and the stabiliser undoes the rest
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


def placements_of(samples: Samples, view: int, estimate: Estimate, label_unit: str) -> list[Placement]:
    """Return the poses of a fixed camera that the stabiliser can tell apart, with the commonest in training first."""
    if estimate.camera is None or estimate.link is not None:
        return []
    groups = samples.dataset.groups or [""] * len(samples.dataset)
    shown: dict[bytes, tuple[Camera, list[int]]] = {}
    for place in samples.present[:, view].nonzero()[:, 0].tolist():
        camera = estimate.poses.get(groups[samples.rows[place]], estimate.camera)
        shown.setdefault(camera.matrix.tobytes(), (camera, []))[1].append(place)
    size, placements = samples.preprocessor.sizes[view], list[Placement]()
    marks = project(whole_picture(size), torch.tensor([[-0.5, 0.0], [0.5, 0.0]]))
    for camera, places in sorted(shown.values(), key=lambda pair: -np.less(pair[1], samples.training).sum()):
        motions = samples.motion[places, view]
        seen = project(motions, marks)
        usual = (seen - seen.median(0).values).abs().sum((1, 2)).argmin()
        moves = ((project(other.motion, marks) - seen[usual]).norm(dim=-1).max() for other in placements)
        if all(move > SAME_PLACE * size.norm() for move in moves):
            translation = camera.translation * 1000 / MILLIMETRES[label_unit]
            placements.append(Placement(replace(camera, translation=translation), motions[usual]))
    return placements


def for_stabilised(samples: Samples, view: int, placements: Sequence[Placement]) -> Camera | None:
    """Return the camera without distortion that best gives the keypoints' pixels in a view's stabilised frames."""
    if not placements:
        return None
    (camera, motion), shape = placements[0], samples.preprocessor.views[view]
    generator, known = torch.Generator().manual_seed(0), samples.labels[samples.labels[..., 0].isfinite()]
    points = known[torch.randint(len(known), (FITTED_POINTS,), generator=generator)].double()
    points += 0.3 * torch.randn(points.shape, generator=generator)  # so that labels in a plane determine it too
    raw = torch.from_numpy(camera.project((points * samples.scale + samples.centre).numpy()))
    inside = ((raw > 0) & (raw < torch.tensor(camera.size))).all(1)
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
