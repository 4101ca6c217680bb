"""The report of a real run."""

import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from bs4 import BeautifulSoup

import digitus
from digitus.keypoints.calibration.result import Calibration, Estimate
from digitus.keypoints.diagnostics.report import collect
from digitus.keypoints.diagnostics.report.page import render
from digitus.keypoints.geometry.camera import Camera
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.training.clock import UNTIMED
from digitus.keypoints.training.plan import Plan
from digitus.keypoints.training.preparation import decode
from digitus.keypoints.training.settings import resolve


def parsed(run):
    return BeautifulSoup((run.folder / "report.html").read_bytes(), "html.parser")


def numbers(tags):
    return [float(tag.text.replace(",", "")) for tag in tags]


@pytest.fixture(scope="module")
def held_out(run, scene):
    """The labels that were trained on, and the held-out samples' ids, frames and labels."""
    dataset = open_dataset(scene, "train")
    parts = {row["id"]: row["part"] for row in csv.DictReader((run.folder / "samples.csv").read_text().splitlines())}
    held = np.array([parts[name] == "held-out" for name in dataset.ids])
    samples = [dataset.read(row, dataset.cameras) for row in np.flatnonzero(held)]
    frames = [{c: np.array([s[v][kind] for s in samples]) for v, c in enumerate(dataset.cameras)} for kind in (0, 1)]
    return dataset.labels[~held], np.array(dataset.ids)[held].tolist(), frames, dataset.labels[held]


def test_the_figures_are_those_that_a_user_gets_from_the_saved_model(run, held_out):
    trained, ids, frames, labels = held_out
    seen, report = digitus.load(run.folder).predict(*frames), parsed(run)
    errors, guessed = 1000 * (seen.points - labels), 1000 * (trained.mean(0) - labels)
    expected = [np.sqrt(np.mean(errors**2)), np.sqrt(np.mean(guessed**2))]
    assert numbers(report.select("#rmse_mm td")) == pytest.approx(expected, rel=0.01)
    distances = np.linalg.norm(errors, axis=-1)
    table = [numbers(row.select("td:not(.gauge)")[:4]) for row in report.select("#keypoints tbody tr")]
    np.testing.assert_allclose(table, np.column_stack([np.median(distances, 0), np.median(abs(errors), 0)]), rtol=0.06)
    assert run.history()[-1]["held_out_median_mm"] == pytest.approx(np.median(distances), rel=0.01)
    within = 100 * np.mean(np.abs(errors) <= 2000 * seen.sigma)
    assert float(report.select_one("#within").text[:-1]) == pytest.approx(within, abs=1)
    assert report.select_one("#worst-1 .id").text == ids[distances.max(1).argmax()]
    assert "label is probably wrong" not in report.text
    settings = {row.dt.text: row.dd.text for row in report.select("#settings dl div")}
    assert (settings["lr"], settings["contrast"]) == ("automatic", "off") and "none" not in settings.values()


def test_a_cameras_contribution_is_what_dropping_its_frames_costs(run, held_out):
    _, _, frames, labels = held_out
    model, rows = digitus.load(run.folder), parsed(run).select("#contributions tbody tr")
    for lost, row in zip(model.cameras, rows, strict=True):
        _, told, count = numbers(row.select("td:not(.gauge, .spare)"))
        some = np.random.default_rng(0).permutation(len(labels))[: int(count)]
        points = model.predict(*({c: kind[c][some] for c in kind if c != lost} for kind in frames)).points
        assert told == pytest.approx(1000 * np.median(np.linalg.norm(points - labels[some], axis=-1)), rel=0.02)


def test_a_held_out_label_that_is_wrong_is_found_and_blamed(run, scene):
    """Held-out labels have no say in training, so the same model serves."""
    dataset, settings = open_dataset(scene, "train"), resolve({"epochs": 12})
    samples = decode(dataset, settings, UNTIMED)
    samples.labels[-5, 2] += torch.tensor([0.025, -0.025, 0.025]) / samples.scale
    pictures, _, present, _ = samples.take(torch.arange(samples.training, len(samples.rows)))
    with torch.inference_mode():
        output = run.pipeline.predict(pictures, present)
    plan = Plan(**json.loads((run.folder / "run.json").read_bytes())["plan"])
    record = SimpleNamespace(settings=settings, plan=plan, history=run.history())
    report = BeautifulSoup(render(collect.results_of(run, record, dataset, samples, output)), "html.parser")
    assert report.select_one("#largest").text.endswith(f"for ring in sample {dataset.ids[samples.rows[-5]]}")
    blamed = ["label is probably wrong" in tag.text for tag in report.select(".slide .answer")]
    assert blamed == [True] + [False] * 5 and "better labels" in report.select_one("#training .answer").text


def test_a_run_keeps_its_calibration_and_prefers_it_to_the_models_own_cameras(run, tmp_path):
    folder, camera = shutil.copytree(run.folder, tmp_path / "run"), Camera((96, 96), np.diag([90.0, 90, 1]))
    calibration = Calibration((Estimate("left", camera, trusted=True, position_sigma_mm=2),))
    description = json.loads((folder / "run.json").read_bytes()) | {"calibration": calibration.to_dict()}
    (folder / "run.json").write_text(json.dumps(description))
    top, left, right = digitus.load(folder).run.estimates()
    assert (left.name, left.trusted, left.position_sigma_mm) == ("left", True, 2)
    assert Calibration((top, right)).to_dict() == Calibration(tuple(run.estimates()[::2])).to_dict()
    assert not top.trusted and not right.trusted


def test_a_report_that_fails_costs_only_the_report(command, run, edited, tmp_path, monkeypatch):
    folder = shutil.copytree(run.folder, tmp_path / "run")
    monkeypatch.setattr(collect, "render", lambda values: 1 / 0)
    status, out, error = command("train", edited(), "--out", folder, "--overwrite", "--epochs", 1, "--model", "small")
    assert status == 0 and "without report.html" in error and "Report:" not in out
    assert not (folder / "report.html").exists() and digitus.load(folder).run.held_out.samples == 4


def test_late_labels_one_depth_camera_an_unlabelled_keypoint_and_failing_checks_are_told_of(
    edited, tmp_path, monkeypatch
):
    monkeypatch.setattr(collect, "findings", lambda *arguments: 1 / 0)

    def edit(number, row):
        row.update({"thumb_x": ""} if number > 10 else {})
        return {column: cell for column, cell in row.items() if column == "top_depth" or not cell.endswith(".png")}

    report = parsed(digitus.train(edited(edit), tmp_path / "run", epochs=1, model="small", delay=1))
    assert "1 frame" in report.select_one("#delay").text and "one camera, top" in report.text
    assert "ZeroDivisionError" in report.select_one("#findings .bad").text
    assert [cell.text for cell in report.select("#keypoints tbody tr")[-1].select("td:not(.gauge)")[:4]] == ["–"] * 4


@pytest.mark.parametrize("name", ["report.html", "cameras.yaml"])
def test_a_users_file_of_the_same_name_is_not_replaced(command, edited, tmp_path, name):
    (tmp_path / name).write_text("mine")
    assert command("train", edited(), "--out", tmp_path)[0] == 2 and (tmp_path / name).read_text() == "mine"
