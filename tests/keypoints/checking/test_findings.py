import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from digitus.keypoints.diagnostics.checking.labels import error_of_the_mean, learning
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


def test_labels_that_do_not_fit_their_frames_are_named_worst_first(dataset, run, monkeypatch):
    samples = samples_of(dataset)
    pictures, _, present, truth = samples.take(torch.arange(len(samples.rows)))
    places = {picture.numpy().tobytes(): place for place, picture in enumerate(pictures)}
    output = run.pipeline.predict(pictures[:1], present[:1])

    def predict(pictures, present):  # a millimetre off, but for one keypoint that is far off and knows it
        shown = torch.tensor([places[picture.numpy().tobytes()] for picture in pictures])
        points, sigma = truth[shown] * samples.scale + samples.centre + 0.001 / 3**0.5, torch.full((1, 4, 3), 0.001)
        lost = 0.2 * (shown == 30)[:, None, None] * torch.eye(4)[:, :1]
        return output._replace(points=points + lost, sigma=sigma + lost, faults=0 * present)

    monkeypatch.setattr(run.pipeline, "predict", predict)
    labels = samples.labels.clone()
    labels[5, 1, 0] += 0.10 / samples.scale
    labels[70, 2, 2] -= 0.15 / samples.scale
    labels[9] = torch.nan
    text = warnings_of(findings(dataset, replace(samples, labels=labels), run, seconds=math.inf))
    named = re.findall(r"(\S+) \((\w+), (\d+) mm\)", text)
    assert [name[:2] for name in named] == [
        (dataset.ids[samples.rows[place]], dataset.keypoints[keypoint]) for place, keypoint in ((70, 2), (5, 1))
    ]
    assert [int(name[2]) for name in named] == pytest.approx([150, 100], abs=1)


@pytest.mark.parametrize(("share", "level"), [(0.5, "ok"), (0.9, "ok"), (1.01, "warning"), (2, "warning")])
def test_no_camera_vouches_for_a_model_that_is_worse_than_guessing(dataset, run, share, level):
    samples = samples_of(dataset)
    scored = replace(run, held_out=replace(run.held_out, rmse_mm=share * error_of_the_mean(samples, run)))
    assert [finding.level for finding in learning(samples, scored)] == [level]
