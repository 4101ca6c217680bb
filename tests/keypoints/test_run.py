import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import digitus
from digitus import InputError
from digitus.keypoints.geometry.kinematics import Joint, Keypoint, Robot
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.runs.migration import FORMAT
from digitus.keypoints.training.settings import read_config, resolve

STORED = Path(__file__).parent / "stored"


def stored_examples(folder):
    path = folder / "examples.safetensors"
    return load_file(path)["pictures"] if path.exists() else []


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("format-*/*/")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
@pytest.mark.filterwarnings("ignore::digitus.CameraWarning")  # some of the stored frames are faulty
def test_a_run_of_every_released_format_gives_the_points_that_it_gave(folder):
    with np.load(folder.parent / "frames.npz") as frames:
        model = digitus.load(folder)
        seen = model.predict(frames["rgb"], frames["depth"])
        np.testing.assert_allclose(seen.points, frames[f"{folder.name}_points"], atol=2e-5)
        np.testing.assert_allclose(seen.sigma, frames[f"{folder.name}_sigma"], rtol=0.01)
    assert model.run.history()[-1]["held_out_rmse_mm"] == model.run.held_out.rmse_mm
    assert len(model.run.trained_on()) + model.run.held_out.samples == 300
    assert len(model.run.examples()) == len(stored_examples(folder))
    assert resolve(read_config(folder / "settings.toml")).epochs == round(model.run.history()[-1]["epoch"])
    for now, then in zip(model.run.cameras(), json.loads((folder / "cameras.json").read_text()), strict=True):
        assert now.pop("size") == tuple(then.pop("size"))
        np.testing.assert_allclose(now.pop("matrix") or 0, then.pop("matrix") or 0, rtol=1e-4, atol=1e-4)
        assert now == then


def test_a_newer_format_or_damaged_weights_are_named(run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"model\.safetensors cannot be read"):
        digitus.load(folder)
    (folder / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade digitus"):
        digitus.load(folder)


def test_weights_that_are_partly_zeroed_fail_their_checksum(run, tmp_path):
    weights = shutil.copytree(run.folder, tmp_path / "run") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-65536] + bytes(65536))
    with pytest.raises(InputError, match="checksum"):
        digitus.load(weights.parent)


def test_a_run_is_replaced_only_on_request_and_other_files_stay(command, run, edited, brief_training, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, _, error = command("train", edited(), "--out", folder, "--epochs", 1)
    assert status == 2 and "--overwrite" in error
    assert command("train", edited(count=3), "--out", folder, "--overwrite")[0] == 2
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert command("train", edited(), "--out", folder, "--epochs", 1, "--overwrite")[0] == 0
    assert set(folder.iterdir()) == set(before) and digitus.load(folder).run.held_out.samples == 4


@pytest.mark.filterwarnings("ignore::digitus.CameraWarning")
def test_a_run_of_the_first_format_trusts_no_blank_picture():
    seen = digitus.load(STORED / "format-1" / "triangulator").predict(np.zeros((3, 64, 64, 3), np.uint8), {})
    assert not seen.used.any() and seen.sigma.min() > 0.01


def test_a_run_keeps_its_robot(edited, without_report, tmp_path):
    tree = (Joint("base", "arm", (0, 0, 0.1), kind="revolute", driver="pan"), Joint("arm", "tip", rpy=(0.5, 0, 0)))
    robot = Robot(tree, "base", ("pan",), ((-1.0, 2.0),), (Keypoint("index", "tip", (0.01, 0, 0)),))
    dataset = replace(open_dataset(edited(), "train"), robot=robot)
    digitus.train(dataset, tmp_path / "run", epochs=1, model="small", resize=32, crop="whole", steady=False)
    assert digitus.load(tmp_path / "run").run.robot == robot
