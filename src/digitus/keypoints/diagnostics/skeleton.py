"""The robot's skeleton and keypoints on raw frames, through a calibration's cameras."""

import cv2
import numpy as np
from PIL import Image

from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.diagnostics.drawing import FRACTION_BITS, OUTLINE, PAPER, Strip, colour_of, draw_sheet
from digitus.keypoints.diagnostics.reprojection import DROPPED, Canvas
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.geometry.kinematics import inverse, path_between, transform
from digitus.keypoints.io.dataset import Dataset, Frame
from digitus.keypoints.preprocess.splits import by_novelty, spread_out

SHOWN = 3
SIDE = 480  # pixels
PIECES = 12  # of a bone, which a lens bends


def draw_skeletons(dataset: Dataset, calibration: Calibration) -> Image.Image:
    """Draw on every camera's frame of a few complete samples, in poses that are far apart."""
    gaps = (~dataset.recorded.any(2)).sum(1) + np.isnan(dataset.labels).any((1, 2)) * len(dataset.cameras)
    rows = spread_out(np.flatnonzero(gaps == gaps.min()), 200)
    strips = []
    for row in sorted(rows[by_novelty(dataset.labels[rows])[:SHOWN]]):
        frames = dataset.read(row, [estimate.name for estimate in calibration.cameras])
        canvases = [_canvas(dataset, calibration, row, *pair) for pair in zip(calibration.cameras, frames, strict=True)]
        strips.append(Strip(f"Sample {dataset.ids[row]}", canvases))
    return draw_sheet(strips, dataset.keypoints, SIDE)


def shown(dataset: Dataset, calibration: Calibration, row: int, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
    """Return the keypoints (K, 3) and the bones (n, 2, 3) that a frame shows, in the frame of the camera's carrier."""
    points, bones = dataset.labels[row], np.zeros((0, 2, 3))
    if not dataset.recordings or dataset.groups is None or dataset.frame_numbers is None:
        return points, bones
    recording = next(one for one in dataset.recordings if one.name == dataset.groups[row])
    if (number := dataset.frame_numbers[row, dataset.cameras.index(estimate.name), 0]) < 0:
        return points, bones
    state = recording.log.at(recording.colour[estimate.name].times[[number]] - (estimate.late_ms or 0) / 1000)
    if (robot := state.robot) and state.angles is not None:
        state.angles[:] += calibration.offsets(robot.joints)
    points, poses = state.labels()[0], dict(zip(state.links, state.poses()[0], strict=True))
    if robot:
        joints = {joint for point in robot.keypoints for joint in path_between(robot.tree, robot.base, point.link)}
        ends = [(poses[joint.parent][:3, 3], poses[joint.child][:3, 3]) for joint in joints]
        bones = np.array(ends + [(poses[one.link][:3, 3], at) for one, at in zip(robot.keypoints, points, strict=True)])
    to_carrier = inverse(poses[estimate.link]) if estimate.link in poses else np.eye(4)
    return transform(to_carrier, points), transform(to_carrier, bones)


def _canvas(dataset: Dataset, calibration: Calibration, row: int, estimate: Estimate, frame: Frame) -> Canvas:
    camera = estimate.during(dataset.groups[row] if dataset.groups else "")
    note = "" if estimate.trusted else "not trusted" if camera else "not found"
    if frame.rgb is not None:
        picture = frame.rgb
    elif frame.depth is not None:
        grey = cv2.convertScaleAbs(frame.depth.astype("f"), alpha=255 / max(np.nanquantile(frame.depth, 0.95), 1e-6))
        picture = np.dstack([grey] * 3)
    else:
        picture, camera, note = np.zeros((3, 4, 3), np.uint8), None, DROPPED
    canvas = Canvas(estimate.name, picture, None, np.zeros((2, 2)), note).resized(SIDE)
    if camera is not None:
        _draw(canvas.picture, camera, *shown(dataset, calibration, row, estimate))
    return canvas


def _draw(picture: np.ndarray, camera: Camera, points: np.ndarray, bones: np.ndarray) -> None:
    # Far outside the picture a lens's polynomial folds back into it.
    widest = 1.2 * np.linalg.norm(camera.undistort(np.array([[0.0, 0], camera.size])), axis=1).max()

    def spots(points: np.ndarray) -> dict[int, list[int]]:
        seen = points @ camera.rotation.T + camera.translation
        pixels = (camera.project(points) + 0.5) * np.divide(picture.shape[1::-1], camera.size) - 0.5
        near = np.flatnonzero(np.linalg.norm(seen[:, :2], axis=1) < widest * seen[:, 2])
        return {int(place): np.round(pixels[place] * 2**FRACTION_BITS).astype(int).tolist() for place in near}

    lines = [spots(np.linspace(start, end, PIECES + 1)) for start, end in bones]
    for colour, width in ((OUTLINE, 3), (PAPER, 1)):
        for line in lines:
            for place in line.keys() & {place - 1 for place in line}:
                cv2.line(picture, line[place], line[place + 1], colour, width, cv2.LINE_AA, FRACTION_BITS)
            if 0 in line:
                cv2.circle(picture, line[0], 2 << FRACTION_BITS, colour, width + 1, cv2.LINE_AA, FRACTION_BITS)
    for keypoint, spot in spots(points).items():
        for colour, width in ((OUTLINE, 3), (colour_of(keypoint), 2)):
            cv2.circle(picture, spot, 6 << FRACTION_BITS, colour, width, cv2.LINE_AA, FRACTION_BITS)
