"""What a report is made from. It is arrays and two functions, so a page can be made without a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from digitus.keypoints.calibration.result import Estimate
from digitus.keypoints.diagnostics.checking.finding import Finding
from digitus.keypoints.diagnostics.reprojection import Canvas
from digitus.keypoints.geometry.metrics import MILLIMETRES, Score, distances_mm, score

type Facts = Mapping[str, str]  # rows of a list: a name, and what to show beside it


@dataclass(frozen=True)
class Results:
    """A run's predictions for its N held-out samples. Points and cameras are in the labels' frame and unit."""

    name: str
    source: str
    unit: str
    keypoints: Sequence[str]
    ids: Sequence[str]
    points: np.ndarray  # (N, K, 3)
    sigma: np.ndarray  # (N, K, 3)
    labels: np.ndarray  # (N, K, 3), with NaN where there is none
    present: np.ndarray  # (N, V)
    used: np.ndarray  # (N, V)
    training_labels: np.ndarray  # (M, K, 3)
    training_median_mm: float  # of the finished model's distances on some training samples, without augmentation
    history: Sequence[Mapping[str, float]]
    cameras: Sequence[Estimate]  # one for each view
    canvases: Callable[[int], list[Canvas]]  # a sample's views, and then any diagrams
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray]  # samples (n,), from only the views (n, V) that are given
    merged: bool = False  # whether these samples were trained on too
    error_unknown: str = ""  # why their error says little of a new recording, if it does
    delay: str = ""  # of the labels, in words
    camera_facts: Mapping[str, Facts] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    choices: Facts = field(default_factory=dict)
    settings: Sequence[tuple[str, str, bool]] = ()  # a name, its value, and whether that differs from the default

    @property
    def millimetres(self) -> float:
        return MILLIMETRES[self.unit]

    @cached_property
    def mean(self) -> np.ndarray:
        """The best guess (K, 3) without looking."""
        return np.asarray(np.nanmean(self.training_labels, 0, np.float64))

    @cached_property
    def spread(self) -> float:
        """The training labels' typical distance from their centre, along an axis."""
        return float(np.sqrt(np.nanmean((self.training_labels - self.mean.mean(0)) ** 2)))

    @cached_property
    def model(self) -> Score:
        return score(self.points, self.labels, self.unit)

    @cached_property
    def guessing(self) -> Score:
        return score(self.mean, self.labels, self.unit)

    @cached_property
    def distances_mm(self) -> np.ma.MaskedArray:
        """(N, K), masked where there is no label."""
        return distances_mm(self.points, self.labels, self.unit)

    @cached_property
    def expected_mm(self) -> np.ma.MaskedArray:
        """The distances (N, K) that sigma leads one to expect, masked alike."""
        expected = np.linalg.norm(self.sigma, axis=-1) * self.millimetres
        return np.ma.masked_array(expected, np.ma.getmaskarray(self.distances_mm))
