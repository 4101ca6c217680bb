import csv
import math
import tomllib
from pathlib import Path

import pytest

import digitus
from digitus import InputError
from digitus.keypoints.experiments import compare
from digitus.keypoints.training.steps import Stepper

EXAMPLES = Path(__file__).parents[2] / "examples" / "experiments"
pytestmark = pytest.mark.usefixtures("without_report")
QUICK = ["--model", "small", "--resize", 32, "--epochs", 2, "--no-steady", "--crop", "whole"]


def test_a_grid_is_ranked_a_diverged_run_is_a_row_and_nothing_runs_twice(command, edited, tmp_path, monkeypatch):
    grid = ["--vary", "lr=1e12,0.001,0.05", "--optimizer", "sgd", "--clip", "none", "--loss", "mse", "--seeds", 2]
    arguments = ["compare", edited(count=80), "--out", tmp_path / "grid", *grid, *QUICK]
    status, out, _ = command(*arguments)
    rows = list(csv.DictReader((tmp_path / "grid" / "results.csv").read_text().splitlines()))
    assert status == 0 and out.splitlines()[-1].split() == ["1e12", "diverged"]
    assert float(rows[0]["rmse_mm"]) < float(rows[1]["rmse_mm"])
    assert (rows[2]["rmse_mm"], rows[2]["diverged"]) == ("", "2")
    runs = [digitus.load(tmp_path / "grid" / f"lr={rows[0]['lr']},seed={seed}").run for seed in (0, 1)]
    assert float(rows[0]["rmse_mm"]) == pytest.approx(sum(run.held_out.rmse_mm for run in runs) / 2)
    assert runs[0].trained_on() == runs[1].trained_on() and runs[0].held_out != runs[1].held_out
    assert (tmp_path / "grid" / "curves.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.delattr(Stepper, "take")
    assert command(*arguments)[:2] == (0, out)
    monkeypatch.undo()
    status, _, error = command(*arguments, "--flip")
    assert status == 2 and "--flip False, and not True" in error


@pytest.mark.parametrize(
    ("vary", "options", "message"),
    [
        (["lr=0.1,fast"], {}, "--lr is 'fast'"),
        (["model=small,resnet19"], {}, "resnet19"),
        (["split=blocks,random"], {}, "no such option"),
        (["lr=0.1"], {"merge_validation": True}, "cannot merge"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(scene, tmp_path, vary, options, message):
    with pytest.raises(InputError, match=message):
        digitus.compare(scene, tmp_path / "grid", vary, **options)
    assert not (tmp_path / "grid").exists()


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_each_example_asks_for_a_run_of_every_combination(example, edited, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(compare, "attempt", lambda data, folder, options, digest: asked.append(str(options)) or [])
    digitus.compare(edited(), tmp_path / "grid", config=example)
    assert len(set(asked)) == math.prod(map(len, tomllib.loads(example.read_text())["vary"].values()))
