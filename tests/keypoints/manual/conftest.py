import csv
import runpy
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from scipy.io import savemat
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from torch import nn

import digitus
from digitus import grid
from digitus.keypoints import api
from digitus.keypoints.diagnostics.checking import trial
from digitus.keypoints.experiments import demo
from digitus.keypoints.experiments.scene import FINGERS
from digitus.outputs import note_written
from digitus.tables import write_csv

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def script(capsys):
    """Run `python PATH ARGUMENTS...` in this process, giving its status, standard output and standard error."""

    def run(path, *arguments):
        capsys.readouterr()
        path, status = ROOT / path, 0
        with mock.patch.multiple(sys, argv=[str(path), *map(str, arguments)], path=[str(path.parent), *sys.path]):
            try:
                runpy.run_path(str(path), run_name="__main__")
            except SystemExit as stop:
                status = stop.code
        return (status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def paperwork(scene, tmp_path_factory):
    """What a reader brings: recordings with their URDF, and small stand-ins for the digit sets."""
    folder = tmp_path_factory.mktemp("paperwork")
    slides = [(finger, axis) for finger in FINGERS for axis in "xyz"]  # a gantry puts each tip just where its label is
    urdf = "".join(
        f'<link name="{finger}_{child}"/><joint name="{finger}_{axis}" type="prismatic"><axis xyz="{way}"/>'
        f'<parent link="{parent.format(finger)}"/><child link="{finger}_{child}"/></joint>'
        for finger in FINGERS
        for axis, way, parent, child in zip(
            "xyz", ("1 0 0", "0 1 0", "0 0 1"), ("palm", "{}_a", "{}_b"), ("a", "b", "tip"), strict=True
        )
    )
    (folder / "hand.urdf").write_text(f'<robot name="hand"><link name="palm"/>{urdf}</robot>')
    rows = list(csv.DictReader((scene / "test.csv").read_text().splitlines()))
    for day, some in (("monday", rows[:20]), ("tuesday", rows[20:])):
        place, times = folder / "recordings" / day, [1_730_000_000 * 10**9 + n * 33_333_333 for n in range(len(some))]
        for column in ("top_rgb", "top_depth", "left_rgb"):
            (place / column).mkdir(parents=True)
            for time, row in zip(times, some, strict=True):
                shutil.copy(scene / row[column], place / column / f"{time}.png")
        joints = ["_".join(slide) for slide in slides]
        log = ([time, *(float(row[joint]) for joint in joints)] for time, row in zip(times, some, strict=True))
        write_csv(place / "joints.csv", ["time", *joints], log)

    pictures, labels = load_digits().images[:60] * 15, load_digits().target[:60]
    (folder / "mnist").mkdir()  # which is taken in place of the download
    for part in ("train", "t10k"):
        for name, array in (("images-idx3", pictures), ("labels-idx1", labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / "mnist" / f"{part}-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())
    savemat(
        folder / "ex4data1.mat", {"X": pictures.reshape(60, -1, order="F") / 255, "y": (labels[:, None] - 1) % 10 + 1}
    )
    paper = cv2.putText(np.full((200, 400), 255, np.uint8), "4 2", (90, 140), cv2.FONT_HERSHEY_SIMPLEX, 3, 0, 4)
    cv2.imwrite(str(folder / "photo.jpg"), paper)
    return folder


@pytest.fixture
def desk(paperwork, scene, run, onnx_file, lazydata, brief_training, without_report, tmp_path, monkeypatch):
    """Work in a folder with everything that a page may name. `course` comes with `lazydata`."""
    monkeypatch.chdir(tmp_path)
    trained = shutil.copytree(run.folder, tmp_path / "runs" / ".trained")
    links = dict.fromkeys(("DATA", "data", "my-rig"), scene) | dict.fromkeys(("RUN", "runs/hand"), trained)
    for name, target in (links | {path.name: path for path in paperwork.iterdir()}).items():
        Path(name).symlink_to(target)
    note_written(Path(shutil.copy(onnx_file, "hand.onnx")))
    train, expand = api.train, grid.expand

    def train_aside(data, out, **options):  # so that what follows has a model that was trained for long enough
        return train(data, tempfile.mkdtemp(dir=tmp_path) if Path(out).is_symlink() else out, **options)

    monkeypatch.setattr(api, "train", train_aside)
    monkeypatch.setattr(grid, "expand", lambda *given: expand(*given)[:1])
    monkeypatch.setattr(trial, "MOST_ROWS", trial.STRETCHES)
    for name, value in {"TRAIN": 20, "TEST": 2, "SIDE": 48}.items():
        monkeypatch.setattr(demo, name, value)


@pytest.fixture
def givens(frames):
    """The variables that a page's code may use without making them."""
    rgb, depth, _ = frames
    pictures, labels = load_digits().images[:30], np.arange(30) % 2
    rows = pictures.reshape(30, -1)
    return {
        "digitus": digitus,
        "rgb": rgb[0],
        "depth": depth[0],
        "camera": zip(rgb[:3, 0, ..., ::-1], depth[:3, 0], strict=True),
        "MyNet": lambda: nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(48, 12)),
        "GridSearchCV": GridSearchCV,
        "pictures": pictures,
        "X": rows,
        "y": labels,
        "X_test": rows[:3],
    }
