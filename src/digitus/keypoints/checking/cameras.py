"""What a run shows of each camera: whether it was found, whether it moved, and whether its depth is of use."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.checking.finding import Finding, some_of
from digitus.keypoints.data.dataset import Dataset
from digitus.keypoints.data.splits import spread_out
from digitus.keypoints.geometry.calibration import fit_depth
from digitus.keypoints.geometry.cameras import box, grid, lift, project
from digitus.keypoints.models.follower import Follower
from digitus.keypoints.run import Run
from digitus.keypoints.training.samples import Samples
from digitus.keypoints.training.survey import TRUSTED, Footage

FRAMES = 128  # of each view, on which depth is judged
POINTS = 1024  # to which a depth is fitted
LAGS = (0, 1, -1, 2, -2, 3, -3, 4, 5, 6, 8)  # in rows
CLEARLY_BETTER = 0.8  # of the misfit without a lag
MOVED_PIXELS = 1.0  # of the reduced picture; the steadier's own noise is about a tenth
MANY_HOLES = 0.4
ENOUGH_TO_FIND = 300


class Camera:
    """One view of a run, with some of its training frames."""

    def __init__(self, dataset: Dataset, samples: Samples, run: Run, place: int) -> None:
        self.dataset, self.samples, self.run, self.place = dataset, samples, run, place
        self.view, self.rig = run.pipeline.blueprint.views[place], run.pipeline.network.rig
        self.positions = dataset.in_time_order(np.arange(len(dataset))).argsort()  # each row's place in time
        self.subject = f"camera {self.view.name}"
        self.places = samples.present[: samples.training, place].nonzero()[:, 0]
        self.footage = Footage(samples, place, run.pipeline.intake.sizes[place], spread_out(self.places, FRAMES))

    def findings(self) -> Iterator[Finding]:
        if not len(self.places):
            return
        if self.rig.likeness[self.place] != 0 or self.rig.found[self.place]:  # or else none was looked for
            yield self.calibration()
        yield from self.movement()
        if self.view.depth_shape:
            yield (holes := self.holes())
            if self.rig.found[self.place] and holes.level == "ok":
                yield self.depth_fit()

    def calibration(self) -> Finding:
        likeness = f"likeness {float(self.rig.likeness[self.place]):.2f}"
        cure = (
            f"Record more poses: a camera takes about {ENOUGH_TO_FIND} different ones to find."
            if len(self.places) < ENOUGH_TO_FIND
            else "See that the labels' frame is fixed to this camera, and that the keypoints are in its view."
        )
        if isinstance(network := self.run.pipeline.network, Follower) and network.chosen[self.place]:
            return Finding("ok", self.subject, "Its pictures are cropped to the keypoints, and are used as such.")
        if not self.rig.found[self.place]:
            text = f"No fixed camera explains it ({likeness}), so the model learns from its whole picture."
            return Finding("warning", self.subject, text, cure)
        if self.rig.likeness[self.place] <= TRUSTED:
            text = f"Found, but weakly ({likeness}): it may explain only some of the keypoints."
            return Finding("warning", self.subject, text, f"Look at the labels drawn on it. {cure}")
        return Finding("ok", self.subject, f"Found ({likeness}).")

    def movement(self) -> Iterator[Finding]:
        steadier = self.run.pipeline.steadier
        if steadier is None or not steadier.enabled[self.place]:
            yield Finding("ok", self.subject, "It is not steadied, so a bump would be neither seen nor undone.")
            return
        places = self.samples.present[:, self.place].nonzero()[:, 0].numpy()
        order = np.argsort(self.positions[self.samples.rows[places]])
        places = places[order]
        spots = project(self.samples.motion[places, self.place] @ self.rig.windows[self.place], grid(2, 2)).numpy()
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

    def holes(self) -> Finding:
        nearness = self.footage.read(self.rig.windows[self.place], grid(16, 16), self.footage.places)[..., 3]
        share = float((nearness == 0).float().mean())
        text = f"Depth has no reading in {share:.0%} of the pixels that the model looks at."
        if share < MANY_HOLES:
            return Finding("ok", self.subject, text)
        cure = "See that the keypoints are within the sensor's range, and neither shiny nor black in infrared."
        return Finding("warning", self.subject, text, cure)

    def depth_fit(self) -> Finding:
        """Compare the depth that is read where the keypoints are with their distance, for earlier and later poses."""
        readings = dict(zip(LAGS, self.readings(), strict=True))
        rows = (fit_depth(*readings[lag]) for lag in LAGS)
        row = next((row for row in rows if row is not None), None)
        if row is None:
            return Finding(
                "warning",
                self.subject,
                "Its depth does not fit the keypoints' distances: it is not registered to the colour, shows another "
                "moment, or misses the keypoints. The model gains little from it.",
                "Align depth to colour when recording, and save both from the same frame set.",
            )
        errors = {lag: (depths - lift(points) @ row).abs() for lag, (points, depths) in readings.items() if len(depths)}
        cap = 4 * min(float(error.median()) for error in errors.values())  # what hides a keypoint has a bounded say
        misfit = {lag: float(error.clamp(max=cap).mean()) for lag, error in errors.items()}
        lag = min(misfit, key=misfit.__getitem__)
        if misfit[lag] >= CLEARLY_BETTER * misfit.get(0, cap):
            return Finding("ok", self.subject, "Its depth fits the keypoints' distances.")
        text = f"Its depth {'lags' if lag > 0 else 'leads'} its colour: it fits the pose of {abs(lag)} "
        text += f"{'row' if abs(lag) == 1 else 'rows'} {'before' if lag > 0 else 'after'} best."
        return Finding("warning", self.subject, text, "Pair each colour frame with the depth of the same moment.")

    def readings(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield for each lag the keypoints (M, 3) as they were that long before the frames, and the depth there."""
        places, samples = self.footage.places, self.samples
        earlier = (self.positions[samples.rows[places], None] - LAGS).clip(0, len(self.positions) - 1)
        labels = torch.from_numpy(self.dataset.labels[self.positions.argsort()[earlier]])  # (N, lags, K, 3)
        points = ((labels - samples.centre) / samples.scale).float()
        pixels = project(self.rig.windows[self.place] @ self.rig.cameras[self.place], points.nan_to_num())
        dots = box(pixels, 0 * pixels).flatten(1, 2)
        nearness = self.footage.read(dots, torch.zeros(1, 2), places)[..., 0, 3].view(points.shape[:-1])
        usable = (nearness > 0) & ((pixels > 0) & (pixels < self.footage.size)).all(-1) & points[..., 0].isfinite()
        for lag, kept in enumerate(usable.unbind(1)):
            yield spread_out(points[:, lag][kept], POINTS), 1 / spread_out(nearness[:, lag][kept], POINTS)
