"""From a trained run to the files that it can do without: the report, and the cameras for OpenCV."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from digitus.files import atomic
from digitus.keypoints.diagnostics.checking.labels import BATCH
from digitus.keypoints.diagnostics.findings import Finding, findings
from digitus.keypoints.diagnostics.report import gallery, measures
from digitus.keypoints.diagnostics.report.measures import figure
from digitus.keypoints.diagnostics.report.page import render
from digitus.keypoints.diagnostics.report.results import Facts, Results
from digitus.keypoints.diagnostics.reprojection import Canvas, Projector, noting_use
from digitus.keypoints.geometry.metrics import score
from digitus.keypoints.geometry.warps import project
from digitus.keypoints.inference.opencv import determined_cameras, write_cameras
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.models.pipeline import OWN, PipelineOutput
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.preprocess.splits import spread_out
from digitus.keypoints.runs.folder import OPENCV, REPORT, Run
from digitus.keypoints.training.checkpoint import Record
from digitus.keypoints.training.clock import Reserve
from digitus.keypoints.training.settings import Settings, resolve

PAGE_SECONDS, VIEW_SECONDS = 1.0, 0.1  # for all that does not run the model: once, and for each view
LABEL_SECONDS = 0.2  # for looking for wrong labels, which takes a batch more at worst
TRAINING_SAMPLES = 32  # that are predicted, to set beside the held-out ones
SWITCHED_OFF = {"clip", "center_crop", "contrast"}  # by None, which leaves any other setting to digitus

log = logging.getLogger(__name__)


def report_reserve(views: int) -> Reserve:
    """Return the time to set aside for `write_extras`."""
    seconds, predictions = PAGE_SECONDS + views * VIEW_SECONDS + LABEL_SECONDS, BATCH + TRAINING_SAMPLES
    if views == 1:
        return Reserve(seconds, predictions)
    alone = gallery.slide_count(views) * views
    return Reserve(seconds + measures.LEAVING_OUT_SECONDS, predictions + alone + measures.FEWEST * views)


def write_extras(run: Run, record: Record, dataset: Dataset, samples: Samples, output: PipelineOutput) -> None:
    """Add to a saved run. `output` is the model's for the samples that follow the training ones."""
    with dispensable(run.folder / OPENCV) as path:
        write_cameras(path, run, determined_cameras(run))
    with dispensable(run.folder / REPORT) as path:
        page = render(results_of(run, record, dataset, samples, output))
        with atomic(path) as scratch:
            scratch.write_bytes(page.encode(errors="replace"))  # a file's name need not be Unicode


@contextmanager
def dispensable(path: Path) -> Iterator[Path]:
    """Turn a failure to write this file into a warning, and leave none that tells of an earlier run."""
    try:
        path.unlink(missing_ok=True)
        yield path
    except Exception as error:  # whatever it is, the training must not look lost
        log.warning(f"The run is saved, but without {path.name}: {type(error).__name__}: {error}")


def results_of(run: Run, record: Record, dataset: Dataset, samples: Samples, output: PipelineOutput) -> Results:
    pipeline, first, projector = run.pipeline, samples.training, Projector.of(run.pipeline)
    labels = (samples.labels * samples.scale + samples.centre).numpy()
    points, sigma, used = (tensor.cpu().numpy() for tensor in (output.points, output.sigma, output.used))

    @torch.inference_mode()
    def predict(places: np.ndarray, given: np.ndarray) -> np.ndarray:
        batches = zip(torch.from_numpy(places).split(BATCH), torch.from_numpy(given).split(BATCH), strict=True)
        return torch.cat([pipeline.predict(samples.take(some)[0], views).points for some, views in batches]).numpy()

    def canvases(sample: int) -> list[Canvas]:
        pictures, motion, present, _ = (batch[0] for batch in samples.take(torch.tensor([first + sample])))
        views = projector.reduced(pictures, motion, present, labels[first + sample], points[sample])
        return noting_use(views, used[sample]) + projector.diagrams()

    present, trained = samples.present.numpy(), spread_out(np.arange(first), TRAINING_SAMPLES)
    return Results(
        name=run.folder.resolve().name,
        source="/".join(dataset.source.resolve().parts[-2:]),
        unit=run.label_unit,
        keypoints=pipeline.config.keypoints,
        ids=[dataset.ids[row] for row in samples.rows[first:]],
        points=points,
        sigma=sigma,
        labels=labels[first:],
        present=present[first:],
        used=used,
        training_labels=labels[:first],
        training_median_mm=score(predict(trained, present[trained]), labels[trained], run.label_unit).median_mm,
        history=record.history,
        cameras=run.estimates(),
        canvases=canvases,
        predict=lambda some, given: predict(first + some, given),
        merged=record.settings.merge_validation,
        error_unknown=run.error_unknown,
        delay=str(run.delay or ""),
        camera_facts={
            view.name: camera_facts(run, samples, place, labels[first:], points)
            for place, view in enumerate(pipeline.config.views)
        },
        findings=attempted_findings(dataset, samples, run),
        choices=choices(run, record),
        settings=listed(record.settings),
    )


def camera_facts(run: Run, samples: Samples, place: int, labels: np.ndarray, points: np.ndarray) -> Facts:
    """Describe how the model uses a view, given held-out labels and predictions. Pixels are the raw frames'."""
    view, projector, described = run.pipeline.config.views[place], Projector.of(run.pipeline), run.cameras()[place]
    facts = {"Likeness": f"{described['likeness']:.2f}"} if described["likeness"] else {}
    if projector.lifter is not None and projector.lifter.chosen[place]:
        facts["Pictures"] = "cropped to the keypoints"
    if described["matrix"]:
        canvas, labelled = (
            projector.canvas(place, np.empty(0), view.raw_shape, view.to_raw),
            np.isfinite(labels).all(-1),
        )
        wanted, seen = canvas.pixels(labels[labelled]), canvas.pixels(points[labelled])
        inside = ((wanted >= -0.5) & (wanted <= np.subtract(described["size"], 0.5))).all(-1)
        facts["Labels in the frame"] = f"{inside.mean():.0%}"
        facts["Median distance"] = f"{figure(measures.median(np.linalg.norm(seen - wanted, axis=-1)[inside]), 2)} px"
    for kind, shape in ("Colour", view.rgb_shape), ("Depth", view.depth_shape):
        facts |= {kind: f"{shape[1]}×{shape[0]}"} if shape else {}
    if view.shape != view.raw_shape:
        facts["The model sees"] = f"{'a crop' if view.crop else 'all'}, at {view.shape[1]}×{view.shape[0]}"
    facts["Stabilised"] = "no"
    if described["steadied"] and (present := samples.present[:, place]).any():
        middle = projector.rig.windows[place, None, :2, 2]
        shifts = (project(samples.motion[present, place], middle) - middle).norm(dim=-1).numpy()
        facts["Stabilised"] = f"95% by under {figure(view.shrink * float(np.quantile(shifts, 0.95)), 2)} px"
    return facts


def attempted_findings(dataset: Dataset, samples: Samples, run: Run) -> list[Finding]:
    try:
        return findings(dataset, samples, run, LABEL_SECONDS)
    except Exception as error:  # the rest of the page is still worth having
        return [Finding("error", "checks", f"They failed with {error!r}.", "See what digitus check says of the data.")]


def choices(run: Run, record: Record) -> Facts:
    config, plan, last = run.pipeline.config, record.plan, record.history[-1]
    origin = "your module" if config.model == OWN else "pretrained weights" if record.settings.pretrained else "scratch"
    by_camera = "each camera's own" if any(one.late_ms for one in run.estimates()) else "not corrected"
    ours = {}
    if architecture := config.architecture or config.voter:
        origin = "scratch" if architecture.trunk else "a pretrained ResNet-18"
        ours = {"Augmentation": "strong" if config.transforms.strength > 1 else "light"}
    return {
        "Model": config.model,
        "Started from": origin,
        **ours,
        "Label delay": str(run.delay or by_camera),
        "Parameters": f"{sum(weights.numel() for weights in run.pipeline.parameters()):,}",
        "Input of a view": f"{config.transforms.side}×{config.transforms.side}",
        "Optimiser": plan.optimizer,
        "Learning rate": f"{plan.lr:.3g}",
        "Momentum": f"{plan.momentum:.3g}",
        "Batch size": str(plan.batch_size),
        "Precision": {"no": "float32", "bf16": "bfloat16", "fp16": "float16"}[plan.precision],
        "Steps": f"{last['step']:,.0f} ({round(last['epoch'], 1):g} epochs)",
    }


def listed(settings: Settings) -> list[tuple[str, str, bool]]:
    """Return each setting's name, its value in words, and whether that differs from the default."""

    def worded(name: str, value: object) -> str:
        match value:
            case None:
                return "off" if name in SWITCHED_OFF else "automatic"
            case "auto":
                return "automatic"
            case bool():
                return "on" if value else "off"
            case tuple():
                return ", ".join(map(str, value))
        return str(value)

    usual = resolve({})
    return [(name, worded(name, value), value != getattr(usual, name)) for name, value in settings]
