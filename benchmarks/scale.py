"""Measure the time to the first step, and the memory, as a set gets more frames and larger ones.

    python benchmarks/scale.py RIG

The sets repeat some samples of RIG, a rendered rig. Each row is decoded anew, from an empty cache, and no time budget
thins them. The largest cache takes 21 GB beside RIG. Each result is printed as a line of JSON.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from processes import watch

from digitus.keypoints.io.dataset import Dataset
from digitus.keypoints.io.layouts import open_dataset
from digitus.tables import write_csv

DISTINCT = 400
CASES = [(3400, (224, 224)), (34_000, (224, 224)), (3400, (640, 480))]
ONE_STEP = """
import os, sys, digitus
from digitus.keypoints.training.steps import Stepper
take = Stepper.take
Stepper.take = lambda *given: (take(*given), os._exit(0))
digitus.train(*sys.argv[1:], device="cpu")
"""


def write_table(rig: Dataset, folder: Path, rows: int, size: tuple[int, int]) -> None:
    streams = [f"cam{camera}_{kind}" for camera in rig.cameras for kind in ("rgb", "depth")]
    for row in range(DISTINCT):
        frames = rig.read(row, rig.cameras)
        pictures = [one for frame in frames for one in (frame.rgb[..., ::-1], frame.depth.astype(np.uint16))]
        for stream, picture in zip(streams, pictures, strict=True):
            how = cv2.INTER_LINEAR if picture.ndim == 3 else cv2.INTER_NEAREST_EXACT
            cv2.imwrite(f"{folder}/{row}-{stream}.png", cv2.resize(picture, size, interpolation=how))
    header = [*streams, *(f"{name}_{axis}" for name in rig.keypoints for axis in "xyz")]
    order = np.random.default_rng(0).integers(DISTINCT, size=rows)
    labels = rig.labels[order].reshape(rows, -1) + 1e-9 * np.arange(rows)[:, None]  # exact copies would be left out
    lines = ([*(f"{row}-{stream}.png" for stream in streams), *label] for row, label in zip(order, labels, strict=True))
    write_csv(folder / "train.csv", header, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rig", type=Path)
    rig = parser.parse_args().rig
    dataset = open_dataset(rig, "train")
    for rows, size in CASES:
        with tempfile.TemporaryDirectory(dir=rig.parent) as folder:
            write_table(dataset, Path(folder), rows, size)
            os.environ["DIGITUS_CACHE"] = f"{folder}/cache"
            result = watch(sys.executable, "-c", ONE_STEP, folder, f"{folder}/run")
        print(json.dumps({"samples": rows, "frame": size} | result), flush=True)
