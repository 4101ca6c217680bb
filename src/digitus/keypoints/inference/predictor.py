"""A trained model in a user's own program: raw frames in, points out."""

import threading
import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from digitus.keypoints.inference.description import describe
from digitus.keypoints.inference.export.graph import is_foreign
from digitus.keypoints.inference.export.model import onnx_model
from digitus.keypoints.io.dataset import Frame
from digitus.keypoints.models.layers import fold
from digitus.keypoints.preprocess.preprocessor import gather
from digitus.keypoints.runs.folder import Run, open_run
from digitus.keypoints.runtime.faults import CameraWarning, explain
from digitus.keypoints.runtime.frames import Sample, samples_of
from digitus.keypoints.runtime.prediction import Measurement, Measurer, Prediction
from digitus.keypoints.runtime.session import Session

BATCH = 16  # samples at a time in torch, which bounds the memory that a call takes
FIRST_CALL = threading.Lock()


class Model:
    """What `digitus.load` returns."""

    def __init__(self, run: Run, max_sigma_mm: float | None = None) -> None:
        self.run, self.about = run, describe(run).limited_to(max_sigma_mm)
        fold(run.pipeline)
        self.cameras, self.keypoints = self.about.cameras, self.about.keypoints  # in the order of `used` and `points`
        self.measurer: Measurer | None = None  # made by the first call, since many programs want only the run

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"measurer": None}

    def predict(self, rgb: Any = None, depth: Any = None) -> Prediction:
        """Find the keypoints in frames as the cameras gave them.

        `rgb` is (V, H, W, 3) uint8 and `depth` is (V, H, W), with the cameras in the order of `self.cameras`. Either
        may have a leading batch axis, or be a dict by camera name, from which a dropped frame is left out.
        """
        samples, batched = samples_of(rgb, depth, self.about)
        with FIRST_CALL:
            self.measurer = self.measurer or measurer_of(self.run, torch.get_num_threads())
        seen = self.measurer.measure(samples)
        for message, _ in explain(seen.faults, seen.used, self.cameras):
            warnings.warn(message, CameraWarning, stacklevel=2)
        return Prediction.of(seen if batched else seen.row(0), self.about)


class InTorch:
    """Runs a pipeline as it is."""

    aimable = False  # a tracker runs only regressors this way

    def __init__(self, run: Run) -> None:
        self.pipeline, self.about = run.pipeline, describe(run)
        fold(self.pipeline)

    @torch.inference_mode()
    def measure(
        self, samples: Sequence[Sample], barred: np.ndarray | None = None, aim: np.ndarray | None = None
    ) -> Measurement:
        frames = [
            [Frame(one.get((name, "rgb")), one.get((name, "depth"))) for name in self.about.cameras] for one in samples
        ]
        pipeline, allowed, answers = self.pipeline, None if barred is None else ~torch.from_numpy(barred), []
        for start in range(0, len(frames), BATCH):
            rgb, depth, present = gather(pipeline.config.views, frames[start : start + BATCH])
            answers.append(pipeline.predict(pipeline.preprocessor(rgb, depth), present, allowed))
        return Measurement(*(torch.cat(parts).numpy() for parts in zip(*answers, strict=True)))


def measurer_of(run: Run, threads: int) -> Measurer:
    """Our own networks run as the graph that `export` writes, which is several times quicker than torch."""
    if is_foreign(run.pipeline):
        return InTorch(run)
    model = onnx_model(run)
    return Session(model.SerializeToString(), {entry.key: entry.value for entry in model.metadata_props}, threads)


def load(run: str | PathLike[str], module: nn.Module | None = None, max_sigma_mm: float | None = None) -> Model:
    """Open the run folder that `digitus train` wrote. A run of your own module needs a new one to fill.

    `max_sigma_mm` replaces the run's own limit for `ok`.
    """
    return Model(open_run(Path(run), module), max_sigma_mm)
