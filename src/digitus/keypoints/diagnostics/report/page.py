"""Filling in the report's template."""

import base64
import hashlib
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from digitus.keypoints.diagnostics.drawing import colour_of
from digitus.keypoints.diagnostics.report import gallery, measures, verdicts
from digitus.keypoints.diagnostics.report.results import Results

LETTERS = 600  # of any one text, so that no name can swell the file


def render(results: Results) -> str:
    """Return the whole page, which loads nothing and may run only its own script."""
    from digitus.keypoints.diagnostics.report.charts import draw_charts  # `predict` need not wait for matplotlib

    slides, uncertainty = gallery.slides(results), measures.uncertainty(results)
    misses = [slide.miss for slide in slides["Worst"] if slide.miss]
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("report.css", "report.js"))
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=shortened,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "figure": measures.figure,
        "colour": lambda keypoint: "#" + bytes(colour_of(keypoint)).hex(),
    }
    return environment.get_template("report.html").render(
        results=results,
        overall=verdicts.overall(results),
        next_step=verdicts.next_step(results, misses),
        largest_share=misses[0].distance_mm ** 2 / (results.distances_mm**2).sum(),
        slides=slides,
        by_keypoint=measures.by_keypoint(results),
        contributions=measures.contributions(results),
        distances=[measures.distance_to_workspace_mm(results, view) for view in range(len(results.cameras))],
        uncertainty=uncertainty,
        charts=draw_charts(results, uncertainty["tenths"]),
        version=version("digitus"),
        style=style,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def shortened(value: Any) -> Any:
    """Markup, which is a subclass of `str`, is the page's own and stays whole."""
    return value[:LETTERS] + "…" if type(value) is str and len(value) > LETTERS else value
