import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import digitus
from digitus import InputError
from digitus.keypoints.runs.migration import FORMAT

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize(
    "folder", sorted(STORED.glob("format-*/*/")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_run_of_every_released_format_gives_the_points_that_it_gave(folder):
    with np.load(folder.parent / "frames.npz") as frames:
        model = digitus.load(folder)
        seen = model.predict(frames["rgb"], frames["depth"])
        np.testing.assert_allclose(seen.points, frames[f"{folder.name}_points"], atol=2e-5)
        np.testing.assert_allclose(seen.sigma, frames[f"{folder.name}_sigma"], rtol=0.01)
    assert model.run.history()[-1]["held_out_rmse_mm"] == model.run.held_out.rmse_mm
    assert model.run.trained_on()


def test_a_newer_format_or_damaged_weights_are_named(run, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match=r"model\.safetensors cannot be read"):
        digitus.load(folder)
    (folder / "run.json").write_text(json.dumps({"format": FORMAT + 1}))
    with pytest.raises(InputError, match="Upgrade digitus"):
        digitus.load(folder)


def test_a_run_is_replaced_only_on_request_and_other_files_stay(command, run, edited, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, _, error = command("train", edited(), "--out", folder, "--epochs", 1)
    assert status == 2 and "--overwrite" in error
    assert command("train", edited(count=3), "--out", folder, "--overwrite")[0] == 2
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert command("train", edited(), "--out", folder, "--epochs", 1, "--overwrite")[0] == 0
    assert set(folder.iterdir()) == set(before) and digitus.load(folder).run.held_out.samples == 4
