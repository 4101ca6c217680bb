import csv
import json
import os
from dataclasses import asdict

import numpy as np
import pytest

import digitus

TIPS = [f"{finger}_{axis}" for finger in ("index", "middle", "ring", "thumb") for axis in "xyz"]
OK = [f"{tip}_ok" for tip in ("index", "middle", "ring", "thumb")]
FAULTS = [f"{camera}_faults" for camera in ("top", "left", "right")]


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_predict_writes_what_the_python_call_gives(command, run, scene, frames, tmp_path):
    status, out, _ = command("predict", run.folder, scene, "--out", tmp_path / "p.csv", "--uncertainty")
    header, *rows = rows_of(tmp_path / "p.csv")
    assert status == 0 and "24 rows" in out
    assert header == ["id", *TIPS, *(f"{column}_sigma" for column in TIPS), *OK, *FAULTS]
    assert [row[0] for row in rows] == [f"0{number}" for number in range(400, 424)]
    seen = digitus.load(run.folder).predict(*frames[:2])
    expected = np.hstack([seen.points.reshape(24, -1), seen.sigma.reshape(24, -1), seen.ok, seen.faults])
    np.testing.assert_allclose(np.array(rows, float)[:, 1:], expected, atol=1e-5)


def test_a_sample_with_no_frames_keeps_its_row_and_an_id_stays_text(run, edited, tmp_path):
    dropped = {column: "" for column in ("top_rgb", "left_rgb", "right_rgb")} | {"id": "=1+1"}
    digitus.predict(run.folder, edited(lambda number, row: number == 1 and row | dropped, count=3), tmp_path / "p.csv")
    assert rows_of(tmp_path / "p.csv")[2] == ["'=1+1"] + [""] * 12


def test_predictions_replace_predictions_but_never_data(command, run, edited, tmp_path):
    data = edited(count=2)
    before = data.read_bytes()
    status, _, error = command("predict", run.folder, data, "--out", data)
    assert (status, data.read_bytes()) == (2, before) and "one of the inputs" in error
    (truth := tmp_path / "truth.csv").write_text(labels := "id,index_x,index_y,index_z\n0,1,2,3\n")
    assert (command("predict", run.folder, data, "--out", truth)[0], truth.read_text()) == (2, labels)
    assert command("predict", run.folder, data, "--out", truth, "--overwrite")[0] == 0 and len(rows_of(truth)) == 3
    os.mkfifo(tmp_path / "pipe")
    assert "device or pipe" in command("predict", run.folder, data, "--out", tmp_path / "pipe")[2]
    assert [command("predict", run.folder, data, "--out", tmp_path / "p.csv")[0] for _ in range(2)] == [0, 0]


def test_evaluate_gives_the_figures_that_numpy_does(command, run, scene, frames):
    status, out, error = command("evaluate", run.folder, scene, "--json")
    errors = 1000 * (digitus.load(run.folder).predict(*frames[:2]).points - frames[2])
    distance = np.linalg.norm(errors, axis=-1)
    expected = [np.sqrt(np.mean(errors**2)), distance.mean(), np.median(distance), np.percentile(distance, 95), 24]
    printed = [json.loads(out)[name] for name in ("rmse_mm", "mean_mm", "median_mm", "p95_mm", "samples")]
    assert (status, error) == (0, "") and printed == pytest.approx(expected, rel=1e-2)


def test_columns_and_label_files_are_joined_by_name_and_id(run, scene, edited):
    turned = edited(lambda _, row: dict(reversed(row.items())), part="test")
    header, *rows = turned.read_text().splitlines()
    turned.write_text("\n".join([header, *rows[::-1]]))
    expected = pytest.approx(digitus.evaluate(run.folder, scene).rmse_mm, rel=1e-2)
    assert digitus.evaluate(run.folder, turned).rmse_mm == expected
    assert digitus.evaluate(run.folder, scene, labels=turned).rmse_mm == expected


def test_the_printed_held_out_error_belongs_to_the_saved_model(run, scene, edited):
    held = {name for name, part, _ in rows_of(run.folder / "samples.csv") if part == "held-out"}
    unlabelled = dict.fromkeys(TIPS, "")
    result = digitus.evaluate(run.folder, edited(lambda _, row: row["id"] not in held and row | unlabelled, count=400))
    assert (result.samples, result.trained_on) == (40, 0)
    assert result.rmse_mm == pytest.approx(run.held_out.rmse_mm, rel=1e-2)


def test_samples_that_were_trained_on_are_known_under_any_id(command, run, edited):
    _, _, error = command("evaluate", run.folder, edited(lambda number, row: row | {"id": f"new {number}"}, count=8))
    assert "trained on 8 of these 8" in error


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda row: row | {"back_rgb": row["top_rgb"]}, "camera 'back'"),
        (lambda row: {name: cell for name, cell in row.items() if "top" not in name}, "lacks the model's camera 'top'"),
    ],
)
def test_other_cameras_than_the_models_are_named(command, run, edited, edit, message):
    status, out, error = command("evaluate", run.folder, edited(lambda _, row: edit(row), count=2))
    assert (status, out) == (2, "") and message in error and "Traceback" not in error


def test_the_course_goes_from_folders_to_a_submission(command, lazydata, brief_training, without_report, tmp_path):
    run = digitus.train(lazydata.parent, tmp_path / "run", epochs=1)
    digitus.predict(run.folder, lazydata.parent, tmp_path / "submission.csv")
    header, *rows = rows_of(tmp_path / "submission.csv")
    assert header == ["ID", *(f"FINGER_POS_{number}" for number in range(1, 13))]
    assert [row[0] for row in rows] == ["90", "89", "88", "87"]
    assert digitus.evaluate(run.folder, lazydata, labels=tmp_path / "submission.csv").rmse_mm < 1e-3
    _, out, error = command("evaluate", run.folder, lazydata, "--json")
    assert "has no labels" in error and json.loads(out).items() >= asdict(run.held_out).items()
