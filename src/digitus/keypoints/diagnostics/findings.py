"""What a trained run shows of its data. `check` prints this for a short trial, and a run's report shows it."""

import torch

from digitus.keypoints.diagnostics.checking import labels
from digitus.keypoints.diagnostics.checking.calibration import calibration_findings
from digitus.keypoints.diagnostics.checking.cameras import Camera
from digitus.keypoints.diagnostics.checking.depth import depth_findings
from digitus.keypoints.diagnostics.checking.finding import Finding
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.labels import mended_labels
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.runs.folder import Run

__all__ = ["Finding", "findings"]


@torch.inference_mode()
def findings(
    dataset: Dataset, samples: Samples, run: Run, seconds: float = 0.3, thorough: bool = False
) -> list[Finding]:
    """Judge the cameras and the labels, reading no file. Labels are compared with predictions for `seconds`.

    `thorough` also times each camera's depth against its colour, which takes some tenths of a second for each.
    """
    mended = mended_labels(dataset, samples.delay)
    cameras = (Camera(dataset, samples, run, place, mended) for place in range(len(run.pipeline.config.views)))
    found = calibration_findings(run.calibration) if run.calibration else []
    for camera in cameras:
        if len(camera.places):
            found += [*camera.findings(), *depth_findings(camera, thorough)]
    return [
        *found,
        *labels.mending(dataset, samples),
        *labels.misfits(dataset, samples, run, seconds),
        *labels.duplicates(dataset, samples),
        *labels.learning(samples, run),
    ]
