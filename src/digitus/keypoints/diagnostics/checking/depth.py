"""Whether a camera's depth is of use: its holes, and whether it shows the same place and moment as the colour."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from digitus.keypoints.calibration.likeness import fit_depth
from digitus.keypoints.diagnostics.checking.cameras import Camera
from digitus.keypoints.diagnostics.checking.finding import Finding
from digitus.keypoints.geometry.warps import box, grid, lift, project
from digitus.keypoints.preprocess.delay import find_delay
from digitus.keypoints.preprocess.labels import frame_times
from digitus.keypoints.preprocess.splits import spread_out
from digitus.keypoints.preprocess.synchronisation import picture_changes

MANY_HOLES = 0.4
HOLE_FRAMES = 32  # in which they are counted
POINTS = 512  # to which a depth is fitted
LAGS = (0, 1, -1, 2, -2, 3, -3, 4, 5, 6, 8)  # in rows
CLEARLY_BETTER = 0.8  # of a rival's misfit
LEAST_LAG = 0.5  # frames


def depth_findings(camera: Camera, thorough: bool) -> Iterator[Finding]:
    if not camera.view.depth_shape:
        return
    footage, subject = camera.footage, camera.subject
    window = camera.rig.windows[camera.place]
    width, height = (2 * window.diagonal()[:2]).round().long().tolist()  # every pixel: a coarser grid aliases stripes
    inverse_depth = footage.read(window, grid(height, width), spread_out(footage.places, HOLE_FRAMES))[..., 3]
    share = float((inverse_depth == 0).float().mean())
    holes = f"Where the model looks, {share:.0%} of its depth is holes."
    if share >= MANY_HOLES:
        cure = "See that the keypoints are within the sensor's range, and neither shiny nor black in infrared."
        yield Finding("warning", subject, holes, cure)
        return
    found = bool(camera.rig.found[camera.place])
    fitting = lag_that_fits(camera) if found else None
    lag = (lag_of_changes(camera) if thorough else 0) or fitting
    if lag and camera.view.rgb_shape:
        text = f"Its depth {'lags' if lag > 0 else 'leads'} its colour by about {abs(lag):.2g} "
        text += "frame." if abs(lag) == 1 else "frames."
        yield Finding("warning", subject, text, "Pair each colour frame with the depth of the same moment.")
    if found and fitting is None:
        text = (
            "Its depth does not fit the keypoints' distances: it is not registered to the colour, shows another "
            "moment, or misses the keypoints. The model gains less from it."
        )
        yield Finding("warning", subject, text, "Align depth to colour, and save both from the same frame set.")
    yield Finding("ok", subject, holes + (" The rest fits the keypoints' distances." if fitting == lag == 0 else ""))


def lag_that_fits(camera: Camera) -> int | None:
    """Return how many rows earlier the keypoints were where the depth shows them, or None if it never does."""
    unrelated = len(camera.positions) // 2  # a smooth background fits any pose, so chance has to be beaten
    lags = (*LAGS, unrelated)
    readings = {lag: pair for lag, pair in zip(lags, read_at_keypoints(camera, lags), strict=True) if len(pair[1])}
    rows = [row for pair in readings.values() if (row := fit_depth(*pair)) is not None]
    if not rows:
        return None
    errors = {lag: (depths - torch.stack(rows) @ lift(points).T).abs() for lag, (points, depths) in readings.items()}
    cap = 4 * min(float(error.median(1).values.min()) for error in errors.values())  # what hides a point has little say
    misfit = {lag: float(error.clamp(max=cap).mean(1).min()) for lag, error in errors.items()}
    lag = min(misfit, key=misfit.__getitem__)
    if misfit[lag] >= CLEARLY_BETTER * misfit.get(unrelated, cap):
        return None
    return lag if misfit[lag] < CLEARLY_BETTER * misfit.get(0, cap) else 0


def read_at_keypoints(camera: Camera, lags: tuple[int, ...]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield for each lag the keypoints (M, 3) as they were that long before the frames, and the depth there."""
    footage, samples, rig = camera.footage, camera.samples, camera.rig
    earlier = (camera.positions[samples.rows[footage.places], None] - lags) % len(camera.positions)
    labels = torch.from_numpy(camera.labels[camera.positions.argsort()[earlier]])  # (N, lags, K, 3)
    points = ((labels - samples.centre) / samples.scale).float()
    pixels = project(rig.windows[camera.place] @ rig.projections[camera.place], points.nan_to_num())
    dots = box(pixels, 0 * pixels).flatten(1, 2)
    inverse_depth = footage.read(dots, torch.zeros(1, 2), footage.places)[..., 0, 3].view(points.shape[:-1])
    usable = (inverse_depth > 0) & ((pixels > 0) & (pixels < footage.size)).all(-1) & points[..., 0].isfinite()
    for lag, kept in enumerate(usable.unbind(1)):
        yield spread_out(points[:, lag][kept], POINTS), 1 / spread_out(inverse_depth[:, lag][kept], POINTS)


def lag_of_changes(camera: Camera) -> float:
    """Return by how many frames the depth changes later than the colour, or 0. It needs no camera, but a video."""
    only, moments = slice(camera.place, camera.place + 1), frame_times(camera.dataset)[0]
    samples = replace(camera.samples, store=camera.samples.store[:, only], present=camera.samples.present[:, only])
    starts, changes = picture_changes(samples, camera.footage.size[None], moments)
    if not (depth := find_delay(changes[:, 0, 1].numpy(), starts, moments, camera.labels)):
        return 0  # which is also the answer where no delay is clear
    lag = depth - find_delay(changes[:, 0, 0].numpy(), starts, moments, camera.labels)
    return lag if abs(lag) >= LEAST_LAG else 0
