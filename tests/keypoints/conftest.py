import csv
import math
import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

import digitus
from digitus.keypoints import api
from digitus.keypoints.experiments.scene import write_scene
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.runs.folder import open_run
from digitus.keypoints.training import budget, design, session, state
from digitus.keypoints.training.clock import Clock


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Give a folder that `fill(folder)` has filled, once for all of pytest's processes. No test may change it."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder_of(name, fill):
        folder, done = base / f"shared-{name}", base / f"shared-{name}.done"
        with FileLock(base / f"shared-{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                fill(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def scene(once):
    """The demo's rig, at 96 pixels a side."""
    return once("scene", lambda folder: write_scene(folder, train=400, test=24, side=96))


@pytest.fixture(scope="session")
def run(scene, once):
    """The default model, trained on the scene until its views agree."""
    folder = once("run", lambda folder: digitus.train(scene, folder / "hand", epochs=12, device="cpu"))
    return open_run(folder / "hand")


@pytest.fixture(scope="session")
def onnx_file(run, once):
    return once("onnx", lambda folder: digitus.export(run.folder, folder / "hand.onnx")) / "hand.onnx"


@pytest.fixture
def without_report(monkeypatch):
    """Save runs without their report and `cameras.yaml`, which take longer than a short training."""
    monkeypatch.setattr(api, "write_extras", lambda *_: None)


@pytest.fixture
def smallest_model(monkeypatch):
    """Give runs of counted steps the model that the shortest timed runs get."""
    monkeypatch.setattr(budget, "USUAL", budget.SIZES[0])


@pytest.fixture
def brief_training(monkeypatch, smallest_model):
    """End every training after two small steps, whatever length it asked for, and download no weights."""
    make_plan = state.make_plan
    monkeypatch.setattr(state, "make_plan", lambda *given: replace(make_plan(*given), steps=2, checks=1, batch_size=4))
    monkeypatch.setattr(session, "Clock", lambda started, seconds: Clock(started))
    monkeypatch.setattr(design, "DESIGN", replace(design.DESIGN, resnet_samples=math.inf))


@pytest.fixture(scope="session")
def frames(scene):
    """The scene's test set as arrays: colour, depth and labels."""
    dataset = open_dataset(scene, "test")
    samples = [dataset.read(row, dataset.cameras) for row in range(len(dataset))]
    rgb, depth = (np.array([[frame[kind] for frame in sample] for sample in samples]) for kind in (0, 1))
    return rgb, depth, dataset.labels


@pytest.fixture
def edited(scene, tmp_path):
    """Write a copy of one of the scene's tables, after `edit` has had each row's number and dict."""

    def write(edit=lambda number, row: None, part="train", count=40, name="edited.csv"):
        rows = list(csv.DictReader((scene / f"{part}.csv").read_text().splitlines()))[:count]
        for number, row in enumerate(rows):
            row.update({column: str(scene / cell) for column, cell in row.items() if cell.endswith(".png")})
            rows[number] = edit(number, row) or row
        with (tmp_path / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return tmp_path / name

    return write


@pytest.fixture
def lazydata(frames, tmp_path):
    """The scene's test set in the course's folders: 20 samples to train on and 4 to test, with falling ids."""
    for number, (rgb, depth, label) in enumerate(zip(*frames, strict=True)):
        part, row = ("train", number) if number < 20 else ("test", number - 20)
        sample = tmp_path / "course" / "lazydata" / part / "X" / str(row)
        (sample / "rgb").mkdir(parents=True)
        for view, picture in enumerate(rgb):
            Image.fromarray(picture).save(sample / "rgb" / f"{view}.png")
        np.save(sample / "depth.npy", depth.astype(np.float32))
        (sample / "field_id.pkl").write_bytes(pickle.dumps(str(110 - number)))
        for folder in (sample.parent, sample / "rgb"):
            (folder / ".DS_Store").write_bytes(b"\0")
        if part == "train":
            (sample.parents[1] / "Y").mkdir(exist_ok=True)
            np.save(sample.parents[1] / "Y" / f"{row}.npy", label.ravel())
    return tmp_path / "course" / "lazydata"
