import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from digitus.keypoints.diagnostics.findings import findings
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.training.preparation import decode, stabilise
from digitus.keypoints.training.settings import Settings


def samples_of(dataset):
    return stabilise(decode(dataset, Settings()), Settings())


def warnings_of(found):
    return "\n".join(f"{one.subject}: {one.text}" for one in found if one.level != "ok")


@pytest.fixture(scope="module")
def dataset(scene):
    return open_dataset(scene, "train")


def test_a_sound_rig_has_its_cameras_found_and_no_warning(dataset, run):
    samples = samples_of(dataset)
    found = findings(dataset, samples, run, seconds=0, thorough=True)
    assert warnings_of(found) == ""
    assert [one.subject for one in found if one.text.startswith("Found")] == [f"camera {c}" for c in dataset.cameras]
    mean = dataset.labels[samples.rows[: samples.training]].mean(0)
    rmse_mm = 1000 * np.sqrt(np.mean((dataset.labels[samples.rows[samples.training :]] - mean) ** 2))
    assert f"against {rmse_mm:.2f} mm" in found[-1].text


def test_each_flaw_is_laid_at_the_camera_or_sample_that_has_it(dataset, run, tmp_path):
    moved, late, holed = dataset.cameras

    def read(row, names):
        row = 20 if row == 30 else row
        frames = dict(zip(dataset.cameras, dataset.read(row, dataset.cameras), strict=True))
        if row >= 300:
            shifted = [np.concatenate([part[:, :3], part[:, :-3]], 1) for part in frames[moved][:2]]
            frames[moved] = frames[moved]._replace(rgb=shifted[0], depth=shifted[1])
        frames[late] = frames[late]._replace(depth=dataset.read(max(row - 2, 0), [late])[0].depth)
        frames[holed].depth[::2] = 0
        return [frames[name] for name in names]

    flawed = replace(dataset, source=tmp_path, read=read)
    samples = samples_of(flawed)
    text = warnings_of(findings(flawed, samples, run, seconds=0))
    pixels = re.search(
        rf"camera {moved}: It moved by up to ([\d.]+) pixels, in jumps .* samples {dataset.ids[300]}\.", text
    )
    assert float(pixels[1]) == pytest.approx(3, abs=0.3)
    assert f"camera {late}: Its depth lags its colour by about 2 frames" in text
    assert re.search(rf"camera {holed}: .* 5\d% of its depth is holes", text)
    assert f"{dataset.ids[30]} = {dataset.ids[20]}." in text
    assert (text.count("moved by"), text.count("lags"), text.count("holes")) == (1, 1, 1)


def test_labels_that_do_not_fit_their_frames_are_named_worst_first(dataset, run):
    samples = samples_of(dataset)
    labels = samples.labels.clone()
    labels[5, 1, 0] += 0.10 / samples.scale
    labels[70, 2, 2] -= 0.15 / samples.scale
    labels[9] = torch.nan
    text = warnings_of(findings(dataset, replace(samples, labels=labels), run, seconds=math.inf))
    named = re.findall(r"(\S+) \((\w+), (\d+) mm\)", text)
    assert len(named) <= 3  # the briefly trained model may have a gross error of its own
    assert [name[:2] for name in named[:2]] == [
        (dataset.ids[samples.rows[place]], dataset.keypoints[keypoint]) for place, keypoint in ((70, 2), (5, 1))
    ]
    assert [int(name[2]) for name in named[:2]] == pytest.approx([150, 100], abs=15)
