"""What a run shows of the labels: whether they can be learnt, and which do not fit their frames."""

import time
from collections.abc import Iterator

import numpy as np
import torch

from digitus.keypoints.diagnostics.checking.finding import Finding, counted, some_of
from digitus.keypoints.geometry.metrics import MILLIMETRES, score
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.preprocess.labels import label_changes
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.runtime.faults import Fault

SPOILT = "spoilt labels"  # the subject of findings that keep `check` from approving
BATCH = 16
LEARNT = 0.7  # of the error of always giving the mean
SIGMAS = 5  # a label misfits if it is this many sigmas from the prediction,
GROSS = 40  # and further than the labels' spread, or than this many typical errors
SHARP = 8  # typical errors that must fit in the labels' spread for any label to be judged
FAULTS = {
    Fault.STRANGE: ("does not look as it usually does", "Was it covered, moved or swapped there? Drop those frames."),
    Fault.BGR: ("has red and blue exchanged", "Save all of its frames in one channel order."),
}


def mending(dataset: Dataset, samples: Samples) -> Iterator[Finding]:
    """Say what was done to the labels before training."""
    for change in label_changes(dataset, samples.delay):
        yield Finding("warning", SPOILT if change.spoilt else "labels", change.text, change.advice)


def learning(samples: Samples, run: Run) -> Iterator[Finding]:
    if run.held_out is None:
        return
    if run.error_unknown:
        yield Finding("warning", "samples", run.error_unknown)
    guess_mm = error_of_the_mean(samples, run)
    text = (
        f"The held-out RMSE is {run.held_out.rmse_mm:.2f} mm, against {guess_mm:.2f} mm for always giving the mean. "
        f"Half of the points are within {run.held_out.median_mm:.2f} mm."
    )
    if run.held_out.rmse_mm < LEARNT * guess_mm:
        yield Finding("ok", "model", text)
    elif run.held_out.rmse_mm < guess_mm and run.pipeline.network.rig.trusted.any():
        yield Finding("ok", "model", f"{text} A camera shows that the labels fit the frames, so it only needs time.")
    else:
        cure = "Train for longer. If that does not help, see that each row's labels belong to its frames."
        yield Finding("warning", "model", text, cure)


def error_of_the_mean(samples: Samples, run: Run) -> float:
    """Return the held-out RMSE in mm of always giving the training mean."""
    labels = samples.labels * samples.scale
    mean = labels[: samples.training].nanmean(0)
    return score(mean.numpy(), labels[samples.training :].numpy(), run.label_unit).rmse_mm


def misfits(dataset: Dataset, samples: Samples, run: Run, seconds: float) -> Iterator[Finding]:
    """Predict as many samples as there is time for, and name those whose labels are far off where the model is sure."""
    deadline, errors, sigmas, faults = time.monotonic() + seconds, [], [], []
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(samples.rows)))
    for places in order.split(BATCH):
        pictures, _, present, labels = samples.take(places)
        answer = run.pipeline.predict(pictures, present)
        errors.append((answer.points - labels * samples.scale - samples.centre).norm(dim=-1))
        sigmas.append(answer.sigma.norm(dim=-1))
        faults.append(answer.faults)
        if time.monotonic() > deadline:
            break
    for view, codes in zip(run.pipeline.config.views, torch.cat(faults).T, strict=True):
        for fault, (what, cure) in FAULTS.items():
            if rows := sorted(samples.rows[order[(codes & fault).nonzero()[:, 0]].numpy()]):
                ids = some_of([dataset.ids[row] for row in rows])
                text = f"It {what} in {len(rows):,} of the {len(codes):,} samples compared: {ids}."
                yield Finding("warning", f"camera {view.name}", text, cure)
    error, sigma = torch.cat(errors), torch.cat(sigmas)  # (M, K)
    if SHARP * error.nanmedian() > samples.scale:  # its own worst misses would pass for wrong labels
        yield Finding("ok", "labels", "The model is too rough to tell a wrong label from a miss of its own.")
        return
    gross = samples.scale.clamp(max=GROSS * error.nanmedian())
    far = (error > SIGMAS * sigma) & (error > gross)
    worst_mm, keypoints = (torch.where(far, error, 0) * MILLIMETRES[run.label_unit]).max(1)
    named = [
        f"{dataset.ids[samples.rows[order[n]]]} ({dataset.keypoints[keypoints[n]]}, {worst_mm[n]:.0f} mm)"
        for n in worst_mm.argsort(descending=True)[: int(far.any(1).sum())]
    ]
    tried = f"of the {counted(len(error), 'sample')} compared"
    if not named:
        yield Finding("ok", "labels", f"None {tried} has a label that is far from what its frames show.")
        return
    text = f"In {len(named):,} {tried}, a label is far from what the frames show: {some_of(named)}."
    yield Finding("warning", "labels", text, "Look at those samples. Where the label is wrong, correct or empty it.")


def duplicates(dataset: Dataset, samples: Samples) -> Iterator[Finding]:
    _, firsts, kinds = np.unique(samples.digests, return_index=True, return_inverse=True)
    originals = firsts[kinds]
    copies = np.flatnonzero(originals != np.arange(len(originals)))
    if len(copies):
        pairs = [f"{dataset.ids[samples.rows[n]]} = {dataset.ids[samples.rows[originals[n]]]}" for n in copies]
        text = f"The frames of {counted(len(copies), 'sample')} are copies of another's: {some_of(pairs)}."
        if leaked := int(np.sum((copies >= samples.training) & (originals[copies] < samples.training))):
            text += f" {leaked:,} of them are held out and trained on, which flatters the error."
        yield Finding("warning", "samples", text, "Remove the copies.")
