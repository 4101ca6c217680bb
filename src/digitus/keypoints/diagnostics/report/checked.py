"""What the report is made from: the answers of the loop's last check, beside their labels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from digitus.keypoints.geometry.metrics import MILLIMETRES, distances_mm
from digitus.keypoints.models.pipeline import PipelineOutput
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.runs.folder import Run


@dataclass(frozen=True)
class Checked:
    """The N samples that follow the training ones. Points are (N, K, 3), in the labels' frame and unit."""

    run: Run
    samples: Samples
    ids: list[str]
    points: np.ndarray
    sigma: np.ndarray
    used: np.ndarray  # (N, V)
    labels: np.ndarray
    mean: np.ndarray  # (K, 3), of the training labels

    @classmethod
    def of(cls, run: Run, samples: Samples, ids: list[str], answer: PipelineOutput) -> Checked:
        """Take the ids of the whole data set."""
        labels, first = (samples.labels * samples.scale + samples.centre).numpy(), samples.training
        points, sigma, used = (tensor.cpu().numpy() for tensor in (answer.points, answer.sigma, answer.used))
        mean = np.asarray(np.nanmean(labels[:first], 0, np.float64))
        return cls(run, samples, [ids[row] for row in samples.rows[first:]], points, sigma, used, labels[first:], mean)

    @property
    def millimetres(self) -> float:
        return MILLIMETRES[self.run.label_unit]

    @cached_property
    def errors_mm(self) -> np.ma.MaskedArray:
        """(N, K, 3), masked where there is no label."""
        return np.ma.masked_invalid((self.points - self.labels) * self.millimetres)

    @cached_property
    def distances_mm(self) -> np.ma.MaskedArray:
        """(N, K)."""
        return distances_mm(self.points, self.labels, self.run.label_unit)

    @cached_property
    def ranked(self) -> np.ndarray:
        """The samples that have a label, from the least mean distance to the most."""
        means = self.distances_mm.mean(1)
        return np.asarray(means.argsort()[: means.count()])

    def take(self, numbers: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Return these samples' pictures, their motion, and who is present."""
        return self.samples.take(torch.tensor(numbers) + self.samples.training)[:3]
