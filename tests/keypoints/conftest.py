import csv
import pickle

import numpy as np
import pytest
from PIL import Image

import digitus
from digitus.keypoints.experiments.scene import write_scene
from digitus.keypoints.io.layouts import open_dataset


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """The demo's rig, at 96 pixels a side."""
    folder = tmp_path_factory.mktemp("scene")
    write_scene(folder, train=400, test=24, side=96)
    return folder


@pytest.fixture(scope="session")
def run(scene, tmp_path_factory):
    return digitus.train(scene, tmp_path_factory.mktemp("runs") / "hand", epochs=12, device="cpu")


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
