"""`predict --overlay`: predictions on the frames, as a video, a Rerun recording or a folder of pictures."""

import importlib.util
import itertools
import logging
import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image
from scipy.sparse.csgraph import minimum_spanning_tree

from digitus import progress
from digitus.errors import InputError
from digitus.files import atomic
from digitus.keypoints.diagnostics.drawing import Bone, Strip, draw_sheet
from digitus.keypoints.diagnostics.reprojection import Canvas, Projector, noting_use, reproject
from digitus.keypoints.geometry.metrics import MILLIMETRES, distances_mm
from digitus.keypoints.io.dataset import Dataset, match_names
from digitus.keypoints.preprocess.decoding import in_threads
from digitus.keypoints.preprocess.splits import spread_out
from digitus.keypoints.preprocess.timeline import timeline
from digitus.keypoints.runs.folder import Run
from digitus.keypoints.runtime.faults import Fault
from digitus.keypoints.runtime.prediction import Prediction
from digitus.outputs import check_output, note_written

SIDES = 360, 960  # the least and the most pixels along a view: marks need room, and there may be eight views
ID_LETTERS = 40
VIDEOS = ".mp4", ".mov", ".mkv", ".avi"
RERUN = ".rrd"
RATES, PLAIN_RATE = (1, 240), 10  # frames a second that times may give, and for data that has no such times
FAULTS = {
    Fault.STRANGE: "looks unfamiliar",
    Fault.OUTVOTED: "outvoted",
    Fault.DISPUTED: "disputed",
    Fault.BGR: "BGR",
    Fault.DEPTH: "wrong depth",
}

log = logging.getLogger(__name__)


def check_overlay(path: Path, table: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a place that cannot take the overlay or where it would destroy something."""
    suffix = path.suffix.lower()
    if path.resolve().is_relative_to(table.resolve()):
        raise InputError(f"--out makes {table} a file, so {path} cannot be written. Choose another --overlay.")
    if suffix == RERUN and not importlib.util.find_spec("rerun"):
        raise InputError(f"{path} needs Rerun. Install it with: pip install 'digitus[rerun]'")
    if suffix in (*VIDEOS, RERUN):
        check_output(path, overwrite=overwrite)
        return
    if not path.is_dir() and (mimetypes.guess_file_type(path)[0] or "").startswith(("video/", "image/")):
        raise InputError(f"{path} is of a kind that --overlay cannot write. End it in .mp4 or .rrd, or name a folder.")
    check_output(path / file_name(0, "", 1))
    if path.exists() and any(inside.resolve() != table.resolve() for inside in path.glob("[!.]*")):
        raise InputError(f"{path} already holds files. Give --overlay a new or empty folder.")


def write_overlay(path: Path, run: Run, dataset: Dataset, seen: Prediction) -> None:
    """Show every sample's predictions, and its labels if it has them. The path's suffix chooses how."""
    config, suffix, strip = run.pipeline.config, path.suffix.lower(), strips_of(run, dataset, seen)
    side = int(np.clip(max(max(view.raw_shape) for view in config.views), *SIDES))
    rows = timeline(dataset).order
    rate = frame_rate(None if dataset.times is None else dataset.times[rows])

    def sheet(row: int) -> Image.Image:
        return draw_sheet([strip(row)], config.keypoints, side)

    def save_picture(row: int) -> None:
        with atomic(path / file_name(row, dataset.ids[row], len(dataset))) as scratch:
            sheet(row).save(scratch, quality=90, subsampling=0)

    if suffix not in (*VIDEOS, RERUN):
        list(for_each(save_picture, rows))
        return
    with atomic(path) as scratch:
        if suffix == RERUN:
            from digitus.keypoints.diagnostics.rerun_file import write_recording  # of an optional extra

            cameras = [estimate.camera for estimate in run.estimates()]
            metres = MILLIMETRES[run.label_unit] / 1000
            write_recording(scratch, for_each(strip, rows), config.keypoints, cameras, rate, metres)
        else:
            write_video(scratch, for_each(sheet, rows), rate)
    note_written(path)


def strips_of(run: Run, dataset: Dataset, seen: Prediction) -> Callable[[int], Strip]:
    """Return a function that reads a row's frames, and gives all that is to be drawn on them."""
    views, keypoints = run.pipeline.config.views, run.pipeline.config.keypoints
    names = [view.name for view in views]
    cameras = [dataset.cameras[place] for place in match_names(names, dataset.cameras, "camera", dataset.source)]
    places = {name.casefold(): place for place, name in enumerate(dataset.keypoints)}
    padded = np.concatenate([dataset.labels, np.full((len(dataset), 1, 3), np.nan)], 1)
    labels = padded[:, [places.get(name.casefold(), -1) for name in keypoints]]
    errors, bones = distances_mm(seen.points, labels, run.label_unit), skeleton(seen.points)
    projector, labelled = Projector.of(run.pipeline), errors.count() > 0
    if (diagrams := projector.diagrams()) and projector.lifter is None:
        log.warning("This run found no camera, so the points are drawn beside the frames and not on them.")

    def strip(row: int) -> Strip:
        canvases = reproject(run.pipeline, dataset.read(row, cameras), labels[row], seen.points[row])
        canvases = list(map(noting_faults, noting_use(canvases, seen.used[row]), seen.faults[row], strict=True))
        title = f"Sample {dataset.ids[row]}"
        if errors[row].count():
            title += f": {errors[row].mean():.2f} mm from the labels on average"
        known = labels[row] if labelled else None
        return Strip(title, canvases + diagrams, known, seen.points[row], seen.sigma[row], bones)

    return strip


def noting_faults(canvas: Canvas, faults: int) -> Canvas:
    notes = [canvas.note, *(FAULTS[fault] for fault in Fault(int(faults)))]
    return replace(canvas, note=", ".join(filter(None, notes)))


def skeleton(points: np.ndarray) -> list[Bone]:
    """Join keypoints (N, K, 3) into the tree whose edges change least in length, which finds a robot's links."""
    poses = spread_out(points[np.isfinite(points).all((1, 2))], 200)
    if not len(poses):
        return []
    lengths = np.linalg.norm(poses[:, None] - poses[:, :, None], axis=-1)
    usual = np.median(lengths, 0)
    costs = np.median(np.abs(lengths - usual), 0) + 0.2 * usual  # where that is alike, the shortest edges
    starts, ends = minimum_spanning_tree(np.triu(costs / (costs.max() or 1) + 1, 1)).nonzero()
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def frame_rate(times: np.ndarray | None) -> Fraction:
    """Return the rate at which samples with these times, in seconds and in order, play at their true speed."""
    steps = np.diff([] if times is None else times)
    rate = 1 / np.median(steps[steps > 0]) if (steps > 0).any() else 0
    return Fraction(rate if RATES[0] <= rate <= RATES[1] else PLAIN_RATE).limit_denominator(100)


def for_each[T](work: Callable[[int], T], rows: np.ndarray) -> Iterator[T]:
    """Yield each row's result in order, working on all cores."""
    results = itertools.chain.from_iterable(in_threads(lambda some: list(map(work, some)), rows))
    for done, result in enumerate(results, 1):
        yield result
        progress.report("Drawing", done / len(rows))


def write_video(path: Path, sheets: Iterable[Image.Image], rate: Fraction) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "20", "preset": "veryfast"})
        stream.cctx.pix_fmt = "yuv420p"  # the one that every player knows, which needs even sides
        for number, sheet in enumerate(sheets):
            if not number:
                stream.cctx.width, stream.cctx.height = (length // 2 * 2 for length in sheet.size)
            frame = av.VideoFrame.from_image(sheet.crop((0, 0, stream.cctx.width, stream.cctx.height)))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def file_name(row: int, sample_id: str, rows: int) -> str:
    """Name a picture. The row's number keeps names distinct and in order, whatever is left of the id."""
    safe = re.sub(r"[^\w-]+", "_", sample_id)[:ID_LETTERS]
    return f"{row:0{len(str(rows - 1))}}_{safe}.jpg"
