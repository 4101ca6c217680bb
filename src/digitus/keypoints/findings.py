"""What a trained run shows of its data. `check` prints this for a short trial, and a run's report shows it."""

import torch

from digitus.keypoints.checking import labels
from digitus.keypoints.checking.cameras import Camera
from digitus.keypoints.checking.finding import Finding
from digitus.keypoints.data.dataset import Dataset
from digitus.keypoints.run import Run
from digitus.keypoints.training.samples import Samples

__all__ = ["Finding", "findings"]


@torch.inference_mode()
def findings(dataset: Dataset, samples: Samples, run: Run, seconds: float = 0.3) -> list[Finding]:
    """Judge the cameras and the labels, reading no file. Labels are compared with predictions for `seconds`."""
    cameras = (Camera(dataset, samples, run, place) for place in range(len(run.pipeline.blueprint.views)))
    return [
        *(finding for camera in cameras for finding in camera.findings()),
        *labels.mending(dataset, samples),
        labels.misfits(dataset, samples, run, seconds),
        *labels.duplicates(dataset, samples),
        *labels.learning(samples, run),
    ]
