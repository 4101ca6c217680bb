"""Before training: find each view's camera, and choose where in its picture the network looks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from digitus import progress
from digitus.errors import InputError
from digitus.keypoints.calibration import likeness as calibration
from digitus.keypoints.calibration.following import find_framing
from digitus.keypoints.geometry.sampling import sample
from digitus.keypoints.geometry.warps import box, grid, project, whole_picture
from digitus.keypoints.io.dataset import find_name
from digitus.keypoints.models.pipeline import TRIANGULATOR
from digitus.keypoints.models.regressor import to_distance
from digitus.keypoints.models.rig import Rig
from digitus.keypoints.models.transforms import Transforms, recolour
from digitus.keypoints.preprocess.intake import Intake
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out
from digitus.keypoints.preprocess.view import View
from digitus.keypoints.training.settings import Settings

FRAMES = 1536  # that a camera is found from
CELLS = 48  # along a picture's side, for that
FOUND = 0.15  # the least likeness of a real camera; chance gives about 0.04
TRUSTED = 0.35  # a camera with less may explain only some keypoints, so nothing is cropped away on its word
FOLLOWS = 0.08  # the least likeness of a camera that follows, which has fewer ways to agree by chance
PATCH_PIXELS = 19  # from a close-up's centre to its edge, in a typical view


@dataclass(frozen=True)
class Footage:
    """Some training frames of one view, in time order."""

    samples: Samples
    view: int
    size: Tensor  # width and height
    places: Tensor

    @property
    def labels(self) -> Tensor:
        return self.samples.labels[self.places]

    def read(self, warps: Tensor, spots: Tensor, places: Tensor) -> Tensor:
        """Return steadied values (N, W, P, 4) at spots (P, 2) under warps (N, W, 3, 3), or under one warp."""
        pictures = self.samples.store[:, self.view].index_select(0, self.samples.slots[places])
        warps = self.samples.motion[places, self.view, None] @ warps
        return sample(pictures[:, None], self.size[None], warps[:, None], spots, blended=0)[:, 0]

    def thumbnails(self, window: Tensor) -> Tensor:
        side = 2 * CELLS
        parts = (self.read(window, grid(side, side), some).view(-1, side, side, 4) for some in self.places.split(16))
        return calibration.standardise(torch.cat([F.avg_pool2d(p.permute(0, 3, 1, 2), 2).contiguous() for p in parts]))


def survey(samples: Samples, intake: Intake, settings: Settings, transforms: Transforms) -> Rig:
    """Return the rig, as the training frames show it."""
    rig, triangulating = Rig(intake.sizes), settings.model == TRIANGULATOR
    windows = asked_windows(intake.views, settings)
    colours = transforms.grey, transforms.contrast
    note = samples.note("rig", triangulating, settings.steady, settings.crop, settings.center_crop, colours)
    if noted := note.read():
        rig.load_state_dict(noted)
        return rig
    for view, (size, window) in enumerate(zip(intake.sizes, windows, strict=True)):
        places = samples.present[: samples.training, view].nonzero()[:, 0]
        rig.windows[view] = whole_picture(size)
        if not len(places):
            continue
        footage = Footage(samples, view, size, spread_out(places, FRAMES))
        if triangulating or window is None:
            place_camera(rig, footage)
        if window is not None:
            rig.cameras.data[view] = window.inverse() @ rig.windows[view] @ rig.cameras.data[view]
            rig.windows[view] = window
        values = torch.cat([footage.read(rig.windows[view], grid(32, 32), some) for some in footage.places.split(16)])
        values = (Tensor.sqrt if triangulating else to_distance)(recolour(values, transforms, training=False))
        deviation, rig.mean[view] = torch.std_mean(values.view(-1, 4), 0)
        rig.deviation[view] = deviation.clamp(min=0.25)
        progress.report("Measuring the views", (view + 1) / len(windows))
    if rig.found.any():
        cameras = (rig.windows @ rig.cameras.data)[rig.found]
        pixels_per_unit = (cameras[:, :2, :3] - cameras[:, :2, 3:] * cameras[:, 2:, :3]).norm(dim=2).mean(1)
        rig.radius.copy_(PATCH_PIXELS / pixels_per_unit.median())
    note.write(rig.state_dict())
    return rig


def find_follower(samples: Samples, rig: Rig) -> tuple[int, Tensor, Tensor] | None:
    """Return the view whose pictures are cropped to the keypoints, with the axes and zoom of that, if there is one.

    Crops that differ little can pass for a fixed camera, so a weak one has to give way to a better follower.
    """
    most = max(FOLLOWS, float((rig.likeness * rig.found).max()))
    if most > TRUSTED:
        return None
    whole, best = samples.labels[: samples.training].isfinite().all((1, 2)), None
    for view, size in enumerate(rig.sizes):
        places = (samples.present[: samples.training, view] & whole).nonzero()[:, 0]
        if len(places) and samples.labels.shape[1] > 2:
            footage = Footage(samples, view, size, spread_out(places, FRAMES // 4))
            images = footage.thumbnails(whole_picture(size))
            axes, zoom, likeness = find_framing(images, footage.labels, float(size[0] / size[1]))
            if likeness > most:
                best, most = (view, axes, zoom), likeness
    return best


def asked_windows(views: tuple[View, ...], settings: Settings) -> list[Tensor | None]:
    """Return the window that the settings give each view, or None where it is to be found."""
    crops = settings.crop if isinstance(settings.crop, dict) else {}
    boxes = {find_name(name, [view.name for view in views], "--crop"): crop for name, crop in crops.items()}
    windows: list[Tensor | None] = []
    for place, view in enumerate(views):
        (height, width), side = view.raw_shape, settings.center_crop
        centred = ((width - side) // 2, (height - side) // 2, side, side) if side else None
        if crop := boxes.get(place) or centred or ((0, 0, width, height) if settings.crop == "whole" else None):
            corner, extent = torch.tensor(crop).view(2, 2)
            if (corner < 0).any() or (corner + extent > torch.tensor([width, height])).any():
                raise InputError(f"The crop {crop} does not fit camera {view.name!r}, which is {width}×{height}.")
        windows.append(box((corner + extent / 2) / view.shrink - 0.5, extent / 2 / view.shrink) if crop else None)
    return windows


def place_camera(rig: Rig, footage: Footage) -> None:
    """Find a view's camera in the whole picture, then refine it in a window around where the keypoints go."""
    view, samples, whole = footage.view, footage.samples, whole_picture(footage.size)
    labels = footage.labels[:, calibration.moving(footage.labels)]
    to_labels = torch.cat([samples.scale * torch.eye(3), samples.centre[:, None]], 1)
    hunches = calibration.own_frame_cameras(to_labels, float(footage.size[0] / footage.size[1]))
    camera, rig.likeness[view] = calibration.find_camera(footage.thumbnails(whole), labels, hunches)
    if not rig.likeness[view] > FOUND:
        return
    known = footage.labels[footage.labels[..., 0].isfinite()]

    def window_for(to_pixels: Tensor) -> Tensor:
        return around(project(to_pixels, known), footage.size) if rig.likeness[view] > TRUSTED else whole

    window = window_for(whole @ camera)
    camera = window.inverse() @ whole @ camera
    camera, rig.likeness[view] = calibration.refine_camera(camera, footage.thumbnails(window), labels)
    to_pixels = window @ camera
    window = window_for(to_pixels)
    rig.found[view], rig.windows[view], rig.cameras.data[view] = True, window, window.inverse() @ to_pixels

    few = spread_out(footage.places, 256)
    points = samples.labels[few]
    pixels = project(to_pixels, points.nan_to_num())
    nearness = footage.read(box(pixels, 0 * pixels), torch.zeros(1, 2), few)[..., 0, 3]
    usable = (nearness > 0) & ((pixels > 0) & (pixels < footage.size)).all(-1) & points[..., 0].isfinite()
    row = calibration.fit_depth(points[usable], 1 / nearness[usable])
    if row is not None:
        rig.depth_rows[view] = row
    rig.axes[view] = F.normalize(torch.linalg.cross(*camera[:2, :3]) if row is None else row[:3], dim=0)


def around(pixels: Tensor, size: Tensor) -> Tensor:
    """Return a window around these pixels (M, 2), with a margin, inside a picture of this size."""
    low, high = torch.tensor(np.quantile(pixels, [0.002, 0.998], 0)).float().clamp(min=0).minimum(size)
    half = (high - low) / 2
    half = (half + 0.2 * half.max()).clamp(min=16).maximum(0.8 * half.max()).minimum(size / 2)
    return box(((low + high) / 2).clamp(half - 0.5, size - half - 0.5), half)
