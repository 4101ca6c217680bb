"""The report's answers: how good the model is, what would improve it, and whether a label or the model is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from digitus.keypoints.diagnostics.report.measures import figure
from digitus.keypoints.diagnostics.report.results import Results
from digitus.keypoints.diagnostics.reprojection import Canvas


@dataclass(frozen=True)
class Limits:
    """Where one answer gives way to another."""

    little_better: float = 0.8  # of guessing's RMSE, above which the model has learnt next to nothing
    rough: float = 0.3  # of guessing's median distance, above which it follows the motion only roughly
    falling: float = 0.9  # of the held-out median at half time, below which more time still pays
    gap: float = 1.3  # held-out over training median, from which more data helps
    wide_gap: float = 2.0  # and from which it helps more than time does
    fewest_steps: int = 200  # before which a flat curve says nothing
    wrong_labels: float = 0.3  # of the squared error, from which mending them comes first
    least_pixels: float = 3.0  # between label and prediction, for a view to tell the two apart
    near: float = 1 / 3  # of that distance, within which a view sides with one of them
    expected: float = 3.0  # times the distance that sigma expects, up to which the model owns up to a miss
    unsure: float = 2.0  # times the median distance, from which what sigma expects is a doubt about this very point
    outlying: float = 8.0  # times the median distance, under which a model's own shared errors pass for a wrong label


LIMITS = Limits()


class Side(StrEnum):
    """Where a view puts a keypoint when the model is given no other view."""

    LABEL = "at the label"
    PREDICTION = "at the prediction"
    NEITHER = "at neither"


@dataclass(frozen=True)
class Verdict:
    answer: str  # a short sentence
    reason: str
    tone: str = "main"  # a class of the style sheet


@dataclass(frozen=True)
class Miss:
    """A sample's farthest keypoint."""

    sample: int
    keypoint: int
    distance_mm: float
    expected_mm: float
    sides: Sequence[Side | None]  # of each view; None for one that cannot tell
    verdict: Verdict


WRONG_LABEL, WRONG_MODEL, UNKNOWN = (
    "The label is probably wrong.",
    "The model is probably wrong.",
    "The views cannot tell.",
)


def overall(results: Results) -> Verdict:
    model, guessing = results.model, results.guessing
    figures = f"Half of its points are within {figure(model.median_mm)} mm of their labels, and 95% within "
    figures += f"{figure(model.p95_mm)} mm. Without looking, half would be within {figure(guessing.median_mm)} mm."
    if min(model.rmse_mm / guessing.rmse_mm, model.median_mm / guessing.median_mm) > LIMITS.little_better:
        how = "no" if model.rmse_mm >= guessing.rmse_mm else "little"
        return Verdict(f"The model does {how} better than guessing.", figures, "bad")
    if model.median_mm > LIMITS.rough * guessing.median_mm:
        return Verdict("The model follows the keypoints only roughly.", figures, "warn")
    if results.error_unknown:
        return Verdict("The model has learnt these poses.", f"{figures} {results.error_unknown}", "warn")
    return Verdict("The model has learnt to find the keypoints.", figures, "good")


def next_step(results: Results, misses: Sequence[Miss]) -> Verdict:
    """Choose between more time, more data and better labels. Medians decide, so that no single point does."""
    if results.merged:
        return Verdict("This run cannot tell.", "Nothing was held out. Train without --merge-validation to find out.")
    held_out, trained, last = results.model.median_mm, results.training_median_mm, results.history[-1]
    wrong = [miss.distance_mm**2 for miss in misses if miss.verdict.answer == WRONG_LABEL]
    if (share := sum(wrong) / (results.distances_mm**2).sum()) > LIMITS.wrong_labels:
        these = "One label that looks wrong makes" if len(wrong) == 1 else f"{len(wrong)} labels that look wrong make"
        return Verdict(
            "No: better labels would help most.",
            f"{these} {share:.0%} of the squared error. They are among the worst samples, to correct or to empty.",
        )
    earlier = [row for row in results.history[:-1] if "held_out_median_mm" in row]
    halfway = min(earlier, key=lambda row: abs(row["step"] - last["step"] / 2), default=None)
    falling = halfway is None or held_out < LIMITS.falling * halfway["held_out_median_mm"]
    both = f"The median distance is {figure(trained)} mm on training samples and {figure(held_out)} mm on held-out ones"
    if held_out > (LIMITS.wide_gap if falling else LIMITS.gap) * trained:
        return Verdict(
            "No: more data would help most.",
            f"{both}, so the model knows its own samples better than new ones. "
            "Record more poses, and more varied ones.",
        )
    if halfway is None or last["step"] < LIMITS.fewest_steps:
        return Verdict("Yes: more time would help most.", f"The run took only {last['step']:,.0f} steps. {both}.")
    before = f"{figure(halfway['held_out_median_mm'])} mm after {figure(halfway['seconds'] / 60, 2)} minutes"
    if falling:
        return Verdict("Yes: more time would help most.", f"{both}, down from {before}. Raise --minutes.")
    return Verdict(
        "No: better labels would help most.",
        f"{both}, against {before}. A model that stops improving even on its own samples usually has noisy or late "
        "labels, or keypoints that no camera sees.",
    )


def judge(results: Results, sample: int, canvases: Sequence[Canvas]) -> Miss:
    """Ask each view alone where a sample's farthest keypoint is. Views seldom make the same mistake by themselves."""
    keypoint, views = int(results.distances_mm[sample].argmax()), len(results.cameras)
    label, point = results.labels[sample, keypoint], results.points[sample, keypoint]
    sides: list[Side | None] = [None] * views
    able = [view for view in np.flatnonzero(results.present[sample]) if tells_apart(canvases[view], label, point)]
    if able and results.present[sample].sum() > 1:
        alone = results.predict(np.full(len(able), sample), np.eye(views, dtype=bool)[able])[:, keypoint]
        for view, own in zip(able, alone, strict=True):
            sides[view] = side_of(*canvases[view].pixels(np.stack([own, label, point])))
    distance, expected = float(results.distances_mm[sample, keypoint]), float(results.expected_mm[sample, keypoint])
    others = np.delete(np.linalg.norm(results.labels[sample] - point, axis=-1), keypoint) * results.millimetres
    confused = bool((others < LIMITS.near**2 * distance).any())
    verdict = weigh(sides, distance, expected, results.model.median_mm, confused)
    return Miss(sample, keypoint, distance, expected, sides, verdict)


def tells_apart(canvas: Canvas, label: np.ndarray, point: np.ndarray) -> bool:
    """Whether the prediction is in the picture, and clear of the label."""
    wanted, seen = canvas.pixels(np.stack([label, point]))
    inside = ((seen >= 0) & (seen < canvas.picture.shape[1::-1])).all()
    return bool(inside and np.linalg.norm(wanted - seen) >= LIMITS.least_pixels)


def side_of(own: np.ndarray, label: np.ndarray, point: np.ndarray) -> Side:
    near = LIMITS.near * np.linalg.norm(label - point)
    if np.linalg.norm(own - label) < near:
        return Side.LABEL
    return Side.PREDICTION if np.linalg.norm(own - point) < near else Side.NEITHER


def weigh(
    sides: Sequence[Side | None], distance_mm: float, expected_mm: float, median_mm: float, confused: bool
) -> Verdict:
    """`confused` is whether the prediction lies on another keypoint's label."""
    for_label, for_prediction, for_neither = map(sides.count, Side)
    if for_label and for_label >= for_prediction:
        these = "One view by itself puts" if for_label == 1 else f"{for_label} views each by themselves put"
        return Verdict(WRONG_MODEL, f"{these} the keypoint at the label.")
    owned = distance_mm <= LIMITS.expected * expected_mm
    if owned and expected_mm > LIMITS.unsure * median_mm:
        return Verdict(
            WRONG_MODEL, f"It was unsure here: its own sigma expected a miss of {figure(expected_mm, 2)} mm."
        )
    if for_label + for_prediction + for_neither < 2:
        return Verdict(
            UNKNOWN, "That takes two views with known cameras, in which label and prediction lie apart.", "plain"
        )
    if for_prediction <= for_label + for_neither:
        return Verdict(WRONG_MODEL, "The views disagree about where the keypoint is, as they do when it is hidden.")
    agreed = f"{for_prediction} views each by themselves put the keypoint at the prediction"
    if confused:
        reason = f"{agreed}, but another keypoint's label is there. The labels or the model have mixed up the two."
        return Verdict(UNKNOWN, reason, "plain")
    if owned or distance_mm < LIMITS.outlying * median_mm:
        return Verdict(UNKNOWN, f"{agreed}, but a miss of this size is within the model's usual errors.", "plain")
    return Verdict(WRONG_LABEL, f"{agreed}, and the model was sure to {figure(expected_mm, 2)} mm.", "warn")
