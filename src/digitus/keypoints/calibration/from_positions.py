"""Rough cameras from tracked corners, for video whose labels are positions alone.

The corners near a keypoint are taken to shift with it, and not to turn. That finds from where each camera looks, and
in which recordings it was moved. It draws the keypoints towards the middle of what moves with them, so the cameras are
a start for a model to refine, and never a calibration.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from digitus.keypoints.calibration.likeness import moving
from digitus.keypoints.calibration.result import Calibration
from digitus.keypoints.calibration.tracked import calibrate_recordings
from digitus.keypoints.geometry.metrics import MILLIMETRES
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.recording import Log, Reader, Recording, Stream
from digitus.keypoints.preprocess.labels import mended_labels
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import pose_steps, spread_of_poses, spread_out
from digitus.keypoints.preprocess.timeline import timeline

PERIOD = 0.1  # the seconds that a frame is said to take, since a table's clock may have any unit or none
LONGEST_STEP = 0.5  # towards an unrelated pose, of the median frame: corners cannot be followed through more
MOST_BODIES = 6  # each of which lengthens the search
ADVICE = "It was found from positions alone, so its pose is rough. Log the joint angles or an orientation too."


@dataclass
class Rows(Stream):
    """One camera's colour in some rows of a dataset."""

    dataset: Dataset
    camera: str
    rows: np.ndarray
    times: np.ndarray
    files: tuple[Path, ...]

    def reader(self) -> Reader:
        def read(number: int) -> np.ndarray:
            rgb = self.dataset.read(self.rows[number], [self.camera])[0].rgb
            return np.zeros((8, 8, 3), np.uint8) if rgb is None else rgb

        return read


def calibrate_from_positions(samples: Samples, label_unit: str, effort: float) -> Calibration | None:
    """Return cameras for the views with a static background, or None if the samples are no video or none is found."""
    dataset, clock = samples.dataset, timeline(samples.dataset)
    labels = mended_labels(dataset, samples.delay) * MILLIMETRES[label_unit] / 1000
    in_order = torch.from_numpy(labels[clock.order])
    if not pose_steps(in_order, spread_of_poses(in_order)).median() < LONGEST_STEP:
        return None
    keypoints = spread_out(np.flatnonzero(moving(samples.labels).numpy()), MOST_BODIES)
    names, groups = tuple(dataset.keypoints[one] for one in keypoints), np.array(dataset.groups or [""] * len(dataset))
    cameras = [view.name for view in samples.preprocessor.views if view.rgb_shape]

    def recording(name: str) -> Recording:
        rows = clock.order[groups[clock.order] == name]
        rows = rows[np.diff(clock.moments[rows], prepend=-np.inf) > 0]
        times, points = clock.moments[rows] * PERIOD, labels[rows][:, keypoints]
        log = Log(times, None, points, np.broadcast_to([0.0, 0, 0, 1], (*points.shape[:2], 4)), names)
        shown = {camera: dataset.recorded[rows, dataset.cameras.index(camera), 0] for camera in cameras}
        streams = {one: Rows(dataset, one, rows[has], times[has], (dataset.source,)) for one, has in shown.items()}
        return Recording(name, log, dict(streams))

    recordings = tuple(map(recording, dict.fromkeys(groups.tolist())))
    posed = replace(dataset, recordings=recordings, keypoints=list(names), robot=None)
    found = calibrate_recordings(posed, None, effort, fixed_only=True)
    rough = tuple(replace(one, trusted=False, late_ms=None, advice=ADVICE) for one in found.cameras if one.camera)
    return Calibration(rough) if rough else None
