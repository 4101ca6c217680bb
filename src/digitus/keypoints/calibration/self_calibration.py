"""Self-calibration of the training samples' views: each is given a camera, or searched for one by likeness."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from digitus import progress
from digitus.keypoints.calibration import roundness
from digitus.keypoints.calibration.framing import Framing, find_framing
from digitus.keypoints.calibration.handover import Placement
from digitus.keypoints.calibration.likeness import (
    find_camera,
    known_points,
    likeness,
    moving,
    own_frame_cameras,
    search_around,
)
from digitus.keypoints.calibration.pinhole import Pinhole, fit_pinhole, normalised_projection, raw_projection
from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.geometry.warps import box, project, whole_picture, window_around
from digitus.keypoints.preprocess.footage import FRAMES, Footage
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out


@dataclass(frozen=True)
class LikenessConfig:
    """The least likeness at which a search is believed. Chance gives about 0.04."""

    found: float = 0.15  # of a fixed camera
    trusted: float = 0.35  # a camera with less may explain only some keypoints, so nothing is cropped on its word
    framing: float = 0.08  # of pictures that are cropped to the keypoints, which have fewer ways to agree by chance


LIKENESS = LikenessConfig()
NOT_FOUND = "No fixed camera explains its pictures. See that the keypoints are in its view, and record more poses."
UNDETERMINED = "The model can use it, but the data do not determine where it stands."
MORE_MOTION = "Record a few hundred different poses, nearer and farther as well as across, or video with a robot's log."
ROUGH = "It was found from the labels, so its pose is rough. Video with the robot's joints gives a precise one."
UNCHECKED = "It is as it was given. Video with a log of joint angles or of a pose would check it."
FITTED_FRAMES = 64  # at whose labels a physical camera is fitted


@dataclass(frozen=True)
class FoundCameras:
    """What calibration hands to a model, for each view."""

    cameras: Sequence[Camera | None]  # from the labels' frame and unit to the raw frames' pixels
    likeness: Sequence[float]  # 0 to 1; 0 where it was not measured
    trusted: Sequence[bool]  # whether the camera explains all keypoints, so that the picture may be cropped to them
    framing: Framing | None = None  # of a view that is cropped to the keypoints; there is then no camera
    placements: Sequence[Sequence[Placement]] = ()  # of each view, if any is calibrated: with its lens, by session
    calibration: Calibration | None = None  # that those come from

    def is_determined(self, view: int, name: str) -> bool:
        """Tell whether the data fix where a view's camera stands, and not only where it puts the keypoints."""
        camera, estimates = self.cameras[view], self.calibration.cameras if self.calibration else ()
        doubted = any(one.name == name and one.fitted and not one.trusted for one in estimates)
        return camera is not None and not doubted and (not isinstance(camera, Pinhole) or camera.credible)

    @classmethod
    def given(cls, cameras: Sequence[Camera | None]) -> FoundCameras:
        return cls(cameras, [0.0] * len(cameras), [camera is not None for camera in cameras])


def self_calibrate(
    samples: Samples, known: Sequence[Camera | None] = (), searched: Sequence[bool] = (), may_follow: bool = True
) -> FoundCameras:
    """Keep the cameras that are `known`, and search for those of the other views, or of those marked as `searched`."""
    views = len(samples.preprocessor.views)
    cameras, scores = list(known or [None] * views), [0.0] * views
    trusted = [camera is not None for camera in cameras]
    for view, wanted in enumerate(searched or [True] * views):
        footage, camera = Footage.of(samples, view), cameras[view]
        if len(footage.places) and camera is not None:
            scores[view] = likeness_of(camera, footage)
        elif len(footage.places) and wanted:
            cameras[view], scores[view] = search(footage)
            trusted[view] = cameras[view] is not None and scores[view] > LIKENESS.trusted
        progress.report("Finding the cameras", (view + 1) / views)
    # Crops that differ little can pass for a fixed camera, so a weak one has to give way to a better framing.
    best = max((score for score, camera in zip(scores, cameras, strict=True) if camera), default=0)
    if may_follow and not any(trusted) and (framing := find_followed_view(samples, max(LIKENESS.framing, best))):
        return FoundCameras([None] * views, scores, trusted, framing)
    return FoundCameras(cameras, scores, trusted)


def search(footage: Footage) -> tuple[Pinhole | None, float]:
    """Return the view's camera if one explains it, and the best likeness. The cache keeps both."""
    samples, view = footage.samples, footage.samples.preprocessor.views[footage.view]
    note = samples.note("pinhole", footage.view, samples.stabiliser is not None)
    if not (noted := note.read()):
        projection, score = best_projection(footage)
        projection, agreed = centred(projection, footage) if score > LIKENESS.found else (projection, False)
        noted = {"projection": projection, "likeness": torch.tensor(score), "agreed": torch.tensor(agreed)}
        note.write(noted)
    if not (score := float(noted["likeness"])) > LIKENESS.found:
        return None, score
    matrix = raw_projection(noted["projection"], view, samples.centre, samples.scale)
    points = known_points(spread_out(footage.labels, FITTED_FRAMES)).double().numpy()
    centre, scale = samples.centre.double().numpy(), float(samples.scale)
    camera = fit_pinhole(matrix, view.raw_shape[::-1], centre, scale, points)
    return replace(camera, credible=camera.credible and bool(noted["agreed"])), score


def best_projection(footage: Footage) -> tuple[Tensor, float]:
    """Search the whole picture, then a window around where the keypoints go. The result gives reduced pixels."""
    samples, whole, labels = footage.samples, whole_picture(footage.size), footage.labels[:, moving(footage.labels)]
    to_labels = torch.cat([samples.scale * torch.eye(3), samples.centre[:, None]], 1)
    hunches = own_frame_cameras(to_labels, float(footage.size[0] / footage.size[1]))
    projection, score = find_camera(footage.thumbnails(whole), labels, hunches)
    if not score > LIKENESS.found:
        return whole @ projection, score
    known = known_points(footage.labels)
    window = window_around(project(whole @ projection, known), footage.size) if score > LIKENESS.trusted else whole
    start = window.inverse() @ whole @ projection
    projection, score = search_around(likeness, start, footage.thumbnails(window), labels)
    return window @ projection, score


def centred(projection: Tensor, footage: Footage) -> tuple[Tensor, bool]:
    """Move a projection to the middles of the keypoints, and say whether both halves of the recording agree on it."""
    keypoints = moving(footage.labels)
    few = Footage.of(footage.samples, footage.view, min(roundness.FRAMES, roundness.POINTS // int(keypoints.sum())))
    window = window_around(project(projection, known_points(few.labels)), few.size)
    square = box(window[:2, 2], window.diagonal()[:2].max().repeat(2))
    colours = few.pictures(square, roundness.SIDE)[:, :3].sqrt()  # a depth sensor's edges are ragged and one-sided
    projection, agreed = roundness.centre_camera(square.inverse() @ projection, colours, few.labels[:, keypoints])
    return square @ projection, agreed


def estimate_of(name: str, camera: Camera | None, label_unit: str) -> Estimate:
    """Say how far a camera of the search is a calibration. One that the data do not determine is withheld."""
    if not isinstance(camera, Pinhole):  # it was given, or none was found
        return Estimate(name, camera, advice=UNCHECKED if camera else NOT_FOUND)
    if not camera.credible:
        return Estimate(name, advice=f"{UNDETERMINED} {MORE_MOTION}")
    sigma_mm = camera.position_sigma * MILLIMETRES[label_unit]
    plain = Camera(camera.size, camera.intrinsics, rotation=camera.rotation, translation=camera.translation)
    return Estimate(name, plain, position_sigma_mm=sigma_mm, rotation_sigma_deg=camera.rotation_sigma_deg, advice=ROUGH)


def likeness_of(camera: Camera, footage: Footage) -> float:
    """Return the likeness of a fixed camera, or 0 for one that a link carries."""
    if camera.link is not None:
        return 0.0
    samples, whole = footage.samples, whole_picture(footage.size)
    projection = normalised_projection(camera, samples.preprocessor.views[footage.view], samples.centre, samples.scale)
    labels = footage.labels[:, moving(footage.labels)]
    return float(likeness((whole.inverse() @ projection)[None], footage.thumbnails(whole), labels))


def find_followed_view(samples: Samples, to_beat: float) -> Framing | None:
    """Return the framing of the view that is cropped to the keypoints, if one has more than this likeness."""
    complete, best = samples.labels[: samples.training].isfinite().all((1, 2)), None
    for view, size in enumerate(samples.preprocessor.sizes):
        footage = Footage.of(samples, view, FRAMES // 4, complete)
        if len(footage.places) and samples.labels.shape[1] > 2:
            images = footage.thumbnails(whole_picture(size))
            axes, zoom, score = find_framing(images, footage.labels, float(size[0] / size[1]))
            if score > to_beat:
                best, to_beat = Framing(view, axes, zoom), score
    return best
