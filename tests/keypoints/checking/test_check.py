import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import digitus
from digitus import InputError
from digitus.files import cache_folder
from digitus.keypoints.diagnostics.checking import check, scan, trial
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.training.settings import resolve
from digitus.outputs import check_output

UNHURRIED = 60  # minutes, so that no result here depends on the clock


@pytest.fixture(autouse=True)
def counted_trial(monkeypatch, smallest_model):
    counted = {"minutes": None, "epochs": 3, "resize": 48}
    monkeypatch.setattr(trial, "resolve", lambda options: resolve(options | counted))


@pytest.fixture
def no_trial(monkeypatch):
    monkeypatch.setattr(check, "try_training", lambda *_: trial.Trial())


def troubles(data):
    found = digitus.check(data, minutes=UNHURRIED).findings
    return "\n".join(f"{one.level} {one.subject}: {one.text}" for one in found if one.level != "ok")


def column(row, suffix, camera=0):
    return [name for name in row if name.endswith(suffix)][camera]


def changed(cell, path, change):
    Image.fromarray(change(np.asarray(Image.open(cell)))).save(path)
    return str(path)


def test_a_sound_set_is_described_and_drawn_and_nothing_else_is_left(scene, tmp_path, command):
    before = set(scene.rglob("*")) | set(cache_folder().rglob("*"))
    status, out, _ = command("check", scene, "--json", "--minutes", UNHURRIED, "--out", tmp_path / "labels.png")
    result = json.loads(out)
    assert (status, result["usable"], result["bad_files"]) == (0, True, [])
    assert result["samples"] == result["samples_read"] == result["samples_tried"] == 400
    assert all(camera["matrix"] and camera["size"] == [96, 96] for camera in result["cameras"])
    assert [one["text"] for one in result["findings"] if one["level"] != "ok"] == []
    assert result["verdict"] == "This will work."
    assert 0 < result["rmse_mm"] < 0.7 * result["mean_rmse_mm"]
    assert sum(one["text"] == "Colour of 96×96." for one in result["findings"]) == 3
    assert (np.asarray(Image.open(result["picture"])) == (40, 200, 255)).all(-1).sum() > 100  # a keypoint's rings
    assert set(scene.rglob("*")) | set(cache_folder().rglob("*")) == before
    check_output(tmp_path / "labels.png")


def test_every_bad_file_is_listed_at_once_and_training_still_refuses_them(edited, tmp_path, command):
    def spoil(number, row):
        rgb, depth = column(row, "_rgb"), column(row, "_depth")
        if number == 3:
            (tmp_path / "cut.png").write_bytes(Path(row[rgb]).read_bytes()[:300])
            row[rgb] = "cut.png"
            row[depth] = changed(row[depth], tmp_path / "coarse.png", lambda values: values.astype(np.uint8))
        if number == 12:
            row[rgb] = "gone.png"
        if number == 20:
            row[rgb] = changed(row[rgb], tmp_path / "half.png", lambda values: values[:48])

    table = edited(spoil)
    status, out, error = command("check", table, "--minutes", UNHURRIED)
    out = " ".join(out.split())
    for message in ("cut.png cannot be read", "coarse.png is 8-bit", "gone.png is missing", "half.png is 96×48"):
        assert out.count(message) == 1
    assert "4 files cannot be used" in out and "held-out RMSE" in out and "will not work yet" in out
    assert (status, error.count("Error: ")) == (2, 1)
    with pytest.raises(InputError):
        digitus.train(table, tmp_path / "run", epochs=1)


def test_bad_ids_labels_and_frames_of_both_of_the_courses_parts_are_listed(lazydata, no_trial):
    names = ["test/X/1/rgb/2.png", "train/X/2/field_id.pkl", "train/X/10/depth.npy", "train/Y/4.npy"]
    for name in names:
        (lazydata / name).write_bytes(b"spoilt")
    shutil.rmtree(lazydata / "train/X/7")
    listed = digitus.check(lazydata, minutes=UNHURRIED).bad_files
    assert [message.split()[0] for message in listed] == [
        str(lazydata / n) for n in [*names[:2], "train/X/7", *names[2:]]
    ]


def test_frames_that_are_blank_frozen_or_in_another_unit_are_named(edited, tmp_path, no_trial):
    rows = []

    def spoil(number, row):
        rows.append(row)
        rgb, depth = column(row, "_rgb"), column(row, "_depth", 1)
        row[column(row, "_depth", 2)] = row[column(row, "_depth")]
        if number == 4:
            row[rgb] = changed(row[rgb], tmp_path / "black.png", np.zeros_like)
        if number == 8:
            row[rgb] = rows[7][rgb]
        if number == 9:
            row[depth] = changed(row[depth], tmp_path / "tenths.png", lambda values: values * 10)
        if number == 11:
            row[depth] = changed(row[depth], tmp_path / "metres.tif", lambda values: np.float32(values / 1000))

    table = edited(spoil)
    text, (first, second, third) = troubles(table), open_dataset(table, "train").cameras
    assert f"camera {first}: In 1 sample its colour is blank: {rows[4]['id']}." in text
    assert f"repeats an earlier one, while other frames change: {rows[8]['id']}." in text
    assert f"camera {second}: In 1 sample its depth is far from the usual" in text
    assert f"camera {second}: Its depth files mix metres" in text
    assert f"camera {third}: Its depth frames are the same as those of camera {first}." in text
    assert len(text.splitlines()) == 5


def test_a_test_part_that_differs_from_training_or_repeats_it_is_noticed(edited, tmp_path, no_trial):
    edited(name="train.csv")
    edited(name="test.csv", count=3)
    assert "warning test part: The training part has the frames of 3 samples too" in troubles(tmp_path)

    def other(number, row):
        rgb, depth = column(row, "_rgb"), column(row, "_depth")
        row[rgb] = changed(row[rgb], tmp_path / f"{number}.png", lambda values: values[:64])
        row[depth] = changed(row[depth], tmp_path / f"{number}.tif", lambda values: np.float32(values / 1000))
        row["extra_rgb"] = ""

    edited(other, part="test", name="test.csv", count=3)
    text = troubles(tmp_path)
    assert "error test part: It has the cameras" in text
    assert "colour of 96×64, and of 96×96 in training" in text
    assert "times the depth that it gives in training" in text


def test_too_few_samples_are_a_finding_and_not_an_exception(edited):
    checkup = digitus.check(edited(count=6), minutes=UNHURRIED)
    assert (checkup.usable, checkup.picture, checkup.rmse_mm) == (False, None, None)
    assert "needs at least 10" in checkup.findings[-1].advice


def test_a_large_set_is_sampled_and_tried_in_stretches(scene, monkeypatch):
    dataset = open_dataset(scene, "train")
    scanned = scan.scan_files(dataset, scan.Notebook(), seconds=1e-9)
    assert len(scanned.rows) == scan.FEWEST
    assert "Read 8 of the 400 training samples" in check.inventory.coverage(scanned, "training").text
    monkeypatch.setattr(trial, "MOST_ROWS", 16)
    monkeypatch.setattr(trial, "STRETCHES", 4)
    part, rows = trial.part_to_try(scanned), [start + step for start in range(0, 400, 100) for step in range(4)]
    assert part.ids == [dataset.ids[row] for row in rows]
    np.testing.assert_array_equal(part.read(5, part.cameras)[1].rgb, dataset.read(101, part.cameras)[1].rgb)


@pytest.mark.parametrize("name", ["frame.png", "train.csv"])
def test_the_picture_replaces_no_other_file(scene, tmp_path, name):
    Image.new("RGB", (20, 20)).save(tmp_path / name, "PNG")
    with pytest.raises(InputError, match=name):
        digitus.check(scene, tmp_path / name)
    assert Image.open(tmp_path / name).size == (20, 20)
