"""Filling in the template, and writing the files that a run can do without: the report, and the cameras for OpenCV."""

import base64
import hashlib
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from digitus.files import atomic
from digitus.keypoints.calibration.pinhole import Pinhole
from digitus.keypoints.diagnostics.checking.labels import BATCH
from digitus.keypoints.diagnostics.drawing import colour_of
from digitus.keypoints.diagnostics.findings import Finding, findings
from digitus.keypoints.diagnostics.report import contribution, gallery, measures
from digitus.keypoints.diagnostics.report.checked import Checked
from digitus.keypoints.inference.opencv import pinholes, write_cameras
from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.models.pipeline import OWN, ModelConfig, PipelineOutput
from digitus.keypoints.preprocess.samples import Samples
from digitus.keypoints.runs.folder import OPENCV, REPORT, Run
from digitus.keypoints.training.checkpoint import Record
from digitus.keypoints.training.clock import Reserve
from digitus.keypoints.training.settings import Settings, resolve

PAGE_SECONDS, VIEW_SECONDS = 0.4, 0.1  # for all that does not run the model: once, and for each view
LABEL_SECONDS = 0.2  # for looking for wrong labels, which takes a batch more at worst
LETTERS = 600  # of any one text, so that no name can swell the file

log = logging.getLogger(__name__)


def report_reserve(views: int) -> Reserve:
    """Return the time to set aside for `write_extras`."""
    seconds = PAGE_SECONDS + views * VIEW_SECONDS + LABEL_SECONDS + contribution.SECONDS * (views > 1)
    return Reserve(seconds, BATCH + contribution.FEWEST * views)


def write_extras(run: Run, record: Record, dataset: Dataset, samples: Samples, answer: PipelineOutput) -> None:
    """Add to a saved run. `answer` is the model's for the samples that follow the training ones."""
    found: dict[str, Pinhole] = {}
    with dispensable(run.folder / OPENCV) as path:
        found = pinholes(run)
        write_cameras(path, run, found)
    with dispensable(run.folder / REPORT) as path:
        page = render(contents(Checked.of(run, samples, dataset.ids, answer), record, dataset, found))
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


def contents(checked: Checked, record: Record, dataset: Dataset, found: Mapping[str, Pinhole]) -> dict[str, Any]:
    run, settings = checked.run, record.settings
    chosen, drawn = gallery.choose(checked), contribution.fair_draw(checked)
    without = contribution.leave_out(checked, contribution.in_turn(drawn, contribution.in_turn(*chosen.values())))
    headline, usual = measures.headline(checked), resolve({}).as_toml()
    return {
        "name": run.folder.resolve().name,
        "source": "/".join(dataset.source.resolve().parts[-2:]),
        "version": version("digitus"),
        "run": run,
        "config": run.pipeline.config,
        "parameters": sum(weights.numel() for weights in run.pipeline.parameters()),
        "origin": origin(run.pipeline.config, settings),
        "trained": checked.samples.trained_on(settings.merge_validation),
        "merged": settings.merge_validation,
        "last": record.history[-1],
        "headline": headline,
        "curves": measures.curves(record.history, headline["mean"].rmse_mm),
        "by_keypoint": measures.by_keypoint(checked),
        "slides": {kind: [gallery.slide(checked, n, without.get(n)) for n in some] for kind, some in chosen.items()},
        "contributions": measures.contributions(checked, without, drawn),
        "cameras": measures.cameras(checked, found),
        "uncertainty": measures.uncertainty(checked),
        "findings": attempted_findings(checked, dataset),
        "plan": asdict(record.plan),
        "settings": [(name, value, value != usual[name]) for name, value in settings.as_toml().items()],
    }


def attempted_findings(checked: Checked, dataset: Dataset) -> list[Finding]:
    try:
        return findings(dataset, checked.samples, checked.run, LABEL_SECONDS)
    except Exception as error:  # the rest of the page is still worth having
        return [Finding("error", "checks", f"They failed with {error!r}.", "See what digitus check says of the data.")]


def origin(config: ModelConfig, settings: Settings) -> str:
    """Say what the weights started from."""
    if config.architecture:
        return "scratch" if config.architecture.trunk else "a pretrained ResNet-18"
    return "your module" if config.model == OWN else "pretrained weights" if settings.pretrained else "scratch"


def render(values: Mapping[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=shortened,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "colour": lambda keypoint: "#" + bytes(colour_of(keypoint)).hex()}
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("report.css", "report.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # the page may run this script alone
    template = environment.get_template("report.html")
    return template.render(values, style=Markup(style), script=Markup(script), script_digest=digest)


def shortened(value: Any) -> Any:
    long = isinstance(value, str) and not isinstance(value, Markup) and len(value) > LETTERS
    return value[:LETTERS] + "…" if long else value


def figure(value: float | None, digits: int = 3) -> str:
    """Write a number with about this many digits, and no exponent."""
    if value is None or not math.isfinite(value):
        return "–"
    return f"{value:,.{min(max(digits - 1 - math.floor(math.log10(abs(value) or 1)), 0), digits)}f}"
