"""What a run shows of each camera: whether it was found, and whether it moved."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import median_filter

from digitus.keypoints.calibration.self_calibration import MORE_MOTION, UNDETERMINED
from digitus.keypoints.diagnostics.checking.finding import Finding, some_of
from digitus.keypoints.geometry.warps import grid, project
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.models.lifter import Lifter
from digitus.keypoints.preprocess.footage import Footage
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.timeline import timeline
from digitus.keypoints.runs.folder import Run

FRAMES = 128  # of each view, on which depth is judged
MOVED_PIXELS = 1.0  # of the reduced picture; the stabiliser's own noise is about a tenth
SMOOTHED = 5  # frames, so that one frame's slip is not taken for a jump
ENOUGH_TO_FIND = 300


class Camera:
    """One view of a run, with some of its training frames."""

    def __init__(self, dataset: Dataset, samples: Samples, run: Run, place: int, labels: np.ndarray) -> None:
        self.dataset, self.samples, self.run, self.place = dataset, samples, run, place
        self.labels = labels  # of the whole data set, in step with the frames
        self.view, self.rig = run.pipeline.config.views[place], run.pipeline.network.rig
        self.positions = timeline(dataset).order.argsort()  # each row's place in time
        self.subject = f"camera {self.view.name}"
        self.places = samples.present[: samples.training, place].nonzero()[:, 0]
        self.footage = Footage.of(samples, place, FRAMES)

    def findings(self) -> Iterator[Finding]:
        estimates = self.run.calibration.cameras if self.run.calibration else ()
        estimate = next((one for one in estimates if one.name == self.view.name and one.camera), None)
        sought = self.rig.likeness[self.place] != 0 or self.rig.found[self.place]
        if sought and not estimate:  # a calibration has findings of its own
            yield self.calibration()
        if not (estimate and estimate.poses):
            yield from self.movement()

    def calibration(self) -> Finding:
        likeness = f"likeness {float(self.rig.likeness[self.place]):.2f}"
        cure = (
            f"Record more poses: a camera takes about {ENOUGH_TO_FIND} different ones to find."
            if len(self.places) < ENOUGH_TO_FIND
            else "See that the labels' frame is fixed to this camera, and that the keypoints are in its view."
        )
        if isinstance(network := self.run.pipeline.network, Lifter) and network.chosen[self.place]:
            return Finding("ok", self.subject, "Its pictures are cropped to the keypoints, and are used as such.")
        if not self.rig.found[self.place]:
            text = f"No fixed camera explains it ({likeness}), so the model learns from its whole picture."
            return Finding("warning", self.subject, text, cure)
        if not self.rig.determined[self.place]:
            return Finding("warning", self.subject, f"{UNDETERMINED} It has {likeness}.", MORE_MOTION)
        if not self.rig.trusted[self.place]:
            text = f"Found, but weakly ({likeness}): it may explain only some of the keypoints."
            return Finding("warning", self.subject, text, f"Look at the labels drawn on it. {cure}")
        return Finding("ok", self.subject, f"Found ({likeness}).")

    def movement(self) -> Iterator[Finding]:
        stabiliser = self.run.pipeline.stabiliser
        if stabiliser is None or not stabiliser.enabled[self.place]:
            yield Finding("ok", self.subject, "It is not steadied, so a bump would be neither seen nor undone.")
            return
        places = self.samples.present[:, self.place].nonzero()[:, 0].numpy()
        order = np.argsort(self.positions[self.samples.rows[places]])
        places = places[order]
        spots = project(self.samples.motion[places, self.place] @ self.rig.windows[self.place], grid(2, 2)).numpy()
        spots = median_filter(spots, (SMOOTHED, 1, 1), mode="nearest")
        shifts = np.linalg.norm(spots - np.median(spots, 0), axis=-1).mean(1)
        furthest = float(np.quantile(shifts, 0.99))
        if furthest < MOVED_PIXELS:
            yield Finding("ok", self.subject, "It stood still.")
            return
        steps = np.linalg.norm(np.diff(spots, axis=0), axis=-1).mean(1)
        jumps = [self.dataset.ids[row] for row in self.samples.rows[places[1:][steps > MOVED_PIXELS]]]
        when = f", in jumps just before the samples {some_of(jumps)}" if 0 < len(jumps) <= 0.05 * len(places) else ""
        text = f"It moved by up to {furthest * self.view.shrink:.1f} pixels{when}."
        yield Finding("warning", self.subject, text, "Steadying undoes a turn, but not a shift. Fasten the camera.")
