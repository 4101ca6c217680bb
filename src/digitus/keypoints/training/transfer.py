"""`train --init`: what a new run takes over from an earlier one of the same robot.

The network and the workspace carry over. The cameras, the backgrounds and the health checks are measured anew.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from digitus.errors import InputError
from digitus.keypoints.calibration.handover import affine_between, workspace
from digitus.keypoints.calibration.pinhole import normalised_projection
from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.calibration.self_calibration import FoundCameras
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.warps import box, project
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.paths import fold
from digitus.keypoints.models.pipeline import LIFTER, TRIANGULATOR, Pipeline
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.training.settings import Settings, option

MEASURED_ANEW = "rig.", "cameras."  # the beginnings of names in a network's state

log = logging.getLogger(__name__)


def inherit_settings(settings: Settings, earlier: Run) -> Settings:
    """Fill in the settings that describe the earlier model, and refuse any that contradict it."""
    config, views = earlier.pipeline.config, earlier.pipeline.config.views
    colour, depth = any(view.rgb_shape for view in views), any(view.depth_shape for view in views)
    inherited = {
        "keypoints": config.keypoints,
        "views": tuple(view.name for view in views),
        "label_unit": earlier.label_unit,
        "model": TRIANGULATOR if config.model == LIFTER else config.model,
        "resize": config.transforms.side,
        "inputs": "both" if colour and depth else "rgb" if colour else "depth",
        "pretrained": False,
    }
    for name, value in inherited.items():
        if getattr(settings, name) not in (value, Settings.model_fields[name].default):
            raise InputError(f"--init takes {option(name)} from {earlier.folder}. Leave that option out.")
    return settings.model_copy(update=inherited)


def require_same_cameras(earlier: Run, dataset: Dataset) -> None:
    """The earlier network knows its views by their places."""
    names = {fold(name): name for name in dataset.cameras}
    wanted = [fold(view.name) for view in earlier.pipeline.config.views]
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"{earlier.folder} uses the camera {missing[0]!r}, and {dataset.source} has no such camera.")
    if [name for name in names if name in wanted] != wanted:
        raise InputError(f"{dataset.source} must list its cameras as {earlier.folder} does: {', '.join(wanted)}.")


def calibrated_cameras(earlier: Run) -> dict[str, Camera]:
    """Return the cameras that tracking found for the earlier run, from which tracking can start again."""
    estimates = earlier.calibration.cameras if earlier.calibration else ()
    return {one.name: one.camera for one in estimates if one.camera and one.fitted}


def with_moves_told(calibration: Calibration, earlier_cameras: Mapping[str, Camera]) -> Calibration:
    """A camera that is not as it was has been moved, which is no fault of anything that the user gave."""
    for one in calibration.cameras:
        if one.contradiction and one.name in earlier_cameras:
            log.info(f"Camera {one.name!r} has changed since the earlier run: {one.contradiction}.")
    cameras = (replace(one, contradiction="") if one.name in earlier_cameras else one for one in calibration.cameras)
    return replace(calibration, cameras=tuple(cameras))


def with_earlier_cameras(found: FoundCameras, earlier: Pipeline, samples: Samples) -> FoundCameras:
    """Give a view whose camera was not found again its earlier one, for training to refine."""
    cameras = list(found.cameras)
    for place, (view, old) in enumerate(zip(samples.preprocessor.views, earlier.cameras(), strict=True)):
        if old is None:
            cameras[place] = None  # the network has not learned to use one
        elif not found.trusted[place] and old.size == view.raw_shape[::-1]:
            log.warning(f"Camera {view.name!r} was not found anew, so training starts from where it stood before.")
            cameras[place] = replace(old, credible=False)
    return replace(found, cameras=cameras, framing=None)


def followed_windows(earlier: Pipeline, samples: Samples, cameras: Sequence[Camera | None]) -> list[Tensor]:
    """Return windows that show what the earlier ones did, although a short recording may cover less."""
    old, points, windows = earlier.network.rig, workspace(samples).float(), []
    for place, (view, camera) in enumerate(zip(samples.preprocessor.views, cameras, strict=True)):
        if camera is None or not old.found[place]:
            windows.append(view.to_raw.inverse() @ earlier.config.views[place].to_raw @ old.windows[place])
            continue
        before = project(old.projections[place].detach(), points)
        after = project(normalised_projection(camera, view, samples.centre, samples.scale), points)
        moved = affine_between(before, after)
        windows.append(box(moved[:2, 2], moved[:2, :2].norm(dim=1)))
    return windows


@torch.no_grad()
def take_over(pipeline: Pipeline, earlier: Pipeline) -> None:
    """Copy the earlier network, and what it knew of where the keypoints go."""
    learned = {
        name: value for name, value in earlier.network.state_dict().items() if not name.startswith(MEASURED_ANEW)
    }
    pipeline.network.load_state_dict(learned, strict=False)
    pipeline.network.rig.radius.copy_(earlier.network.rig.radius)
    pipeline.label_mean = earlier.label_mean.clone()
    pipeline.label_spread = pipeline.label_spread.maximum(earlier.label_spread)
    pipeline.least_apart = pipeline.least_apart.minimum(earlier.least_apart)
