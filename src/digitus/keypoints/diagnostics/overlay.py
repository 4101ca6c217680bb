"""`predict --overlay`: a picture of each sample's frames, with its predictions drawn on them."""

import logging
import re
from pathlib import Path

import numpy as np

from digitus import progress
from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.diagnostics.canvases import Projector, canvases_of, noting_use
from digitus.keypoints.diagnostics.drawing import Strip, draw_sheet
from digitus.keypoints.geometry.metrics import distances_mm
from digitus.keypoints.inference.predictor import Prediction
from digitus.keypoints.io.dataset import Dataset, match_names
from digitus.keypoints.preprocess.decoding import in_threads
from digitus.keypoints.runs.folder import Run
from digitus.outputs import check_output

SIDES = 360, 960  # the least and the most pixels along a view: marks need room, and there may be eight views
ID_LETTERS = 40

log = logging.getLogger(__name__)


def require_vacant(folder: Path, table: Path) -> None:
    """Refuse a folder in which a picture could replace a file, or be taken for one of an earlier run."""
    if folder.resolve().is_relative_to(table.resolve()):
        raise InputError(f"--out makes {table} a file, so {folder} cannot be a folder. Choose another --overlay.")
    check_output(folder / file_name(0, "", 1), inputs=())
    if folder.exists() and any(path.resolve() != table.resolve() for path in folder.glob("[!.]*")):
        raise InputError(f"{folder} already holds files. Give --overlay a new or empty folder.")


def file_name(row: int, sample_id: str, rows: int) -> str:
    """Name a picture. The row's number keeps names distinct and in order, whatever is left of the id."""
    safe = re.sub(r"[^\w-]+", "_", sample_id)[:ID_LETTERS]
    return f"{row:0{len(str(rows - 1))}}_{safe}.jpg"


def write_overlays(folder: Path, run: Run, dataset: Dataset, seen: Prediction) -> None:
    """Draw every sample's predictions, and its labels if it has them."""
    views, keypoints = run.pipeline.config.views, run.pipeline.config.keypoints
    names = [view.name for view in views]
    cameras = [dataset.cameras[place] for place in match_names(names, dataset.cameras, "camera", dataset.source)]
    side = int(np.clip(max(max(view.raw_shape) for view in views), *SIDES))
    places = {name.casefold(): place for place, name in enumerate(dataset.keypoints)}
    padded = np.concatenate([dataset.labels, np.full((len(dataset), 1, 3), np.nan)], 1)
    labels = padded[:, [places.get(name.casefold(), -1) for name in keypoints]]
    errors = distances_mm(seen.points, labels, run.label_unit)
    projector = Projector.of(run.pipeline)
    if (diagrams := projector.diagrams()) and projector.lifter is None:
        log.warning("This run found no camera, so the points are drawn beside the frames and not on them.")

    def draw_rows(rows: np.ndarray) -> int:
        for row in rows:
            canvases = canvases_of(run.pipeline, dataset.read(row, cameras), labels[row], seen.points[row])
            canvases = noting_use(canvases, seen.used[row])
            title, known = f"Sample {dataset.ids[row]}", errors[row].count() > 0
            if known:
                title += f": {errors[row].mean():.2f} mm from the labels on average"
            strip = Strip(title, canvases + diagrams, labels[row] if known else None, seen.points[row])
            with atomic(folder / file_name(row, dataset.ids[row], len(dataset))) as scratch:
                draw_sheet([strip], keypoints, side).save(scratch, quality=90, subsampling=0)
        return int(rows[-1]) + 1

    for done in in_threads(draw_rows, np.arange(len(dataset))):
        progress.report("Drawing", done / len(dataset))
