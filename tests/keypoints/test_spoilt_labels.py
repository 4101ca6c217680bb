"""What the commands do and say about spoilt labels. `preprocess/test_labels.py` has the cases themselves."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch

import digitus
from digitus.keypoints.diagnostics.checking import trial
from digitus.keypoints.training.settings import resolve

QUICK = {"model": "small", "resize": 32, "crop": "whole", "steady": False, "epochs": 1, "minutes": None}
STORED = Path(__file__).parent / "stored" / "format-2" / "triangulator"


def spoil(number, row):
    """Labels in mm, of which every tenth row's are zeros, and a force beside them."""
    labels = {name: 1000 * float(cell) * (number % 10 > 0) for name, cell in row.items() if name[-2:] in "_x_y_z"}
    return row | labels | {f"force_{axis}": number for axis in "xyz"}


def test_train_and_evaluate_say_what_they_leave_out_and_take_the_right_unit(edited, tmp_path, caplog):
    table, options = edited(spoil), QUICK | {"keypoints": "thumb,index"}
    run = digitus.train(table, tmp_path / "run", **options)
    assert (run.pipeline.config.keypoints, run.label_unit) == (("thumb", "index"), "mm")
    assert "8 of 80 labels holding a placeholder" in caplog.text and "taken to be in mm" in caplog.text
    assert digitus.train(table, tmp_path / "run", resume=True).held_out == run.held_out
    score = digitus.evaluate(run, table)
    assert score.samples == 36 and 1 < score.rmse_mm < 100


def test_check_approves_neither_placeholders_nor_a_stuck_log(edited, monkeypatch):
    monkeypatch.setattr(trial, "resolve", lambda options: resolve(options | QUICK))
    monkeypatch.setattr("digitus.keypoints.diagnostics.checking.labels.LEARNT", 100)
    checkup = digitus.check(edited(spoil), minutes=60)
    assert checkup.verdict.startswith("Some labels are spoilt")
    assert any("16 of 160 labels" in finding.text for finding in checkup.findings)
    stuck = edited(lambda _, row: row | {name: len(name) + ord(name[-1]) for name in row if name[-2:] in "_x_y_z"})
    checkup = digitus.check(stuck, minutes=60)
    assert not checkup.usable and any("log was stuck" in finding.advice for finding in checkup.findings)


def test_an_earlier_run_of_labels_in_mm_opens_with_that_unit(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "run")
    weights, about = (
        safetensors.torch.load_file(STORED / "model.safetensors"),
        json.loads((STORED / "run.json").read_text()),
    )
    scaled = {name: 1000 * weights[name] for name in ("scale", "centre")}
    safetensors.torch.save_file(weights | scaled, folder / "model.safetensors")
    about["held_out"]["rmse_mm"] *= 1000
    (folder / "run.json").write_text(json.dumps(about))
    run, in_metres = digitus.load(folder).run, digitus.load(STORED).run
    assert (run.label_unit, in_metres.label_unit) == ("mm", "m")
    assert run.held_out.rmse_mm == pytest.approx(in_metres.held_out.rmse_mm)
