import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import digitus
from digitus import InputError
from digitus.errors import DivergedError, StoppedError
from digitus.keypoints.training.checkpoint import open_checkpoint
from digitus.keypoints.training.steps import Stepper

pytestmark = pytest.mark.usefixtures("without_report", "smallest_model")
QUICK = {"model": "small", "resize": 32, "steady": False, "crop": "whole"}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def stop_at(step, kind, *arguments, **options):
    """Train until a signal arrives during a step."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StoppedError, match="--resume"):
        after_step(patch, step, lambda _: signal.raise_signal(kind))
        digitus.train(*arguments, **options)


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "adagrad", "rmsprop"])
def test_a_stopped_run_resumes_to_the_very_same_model(edited, tmp_path, optimizer):
    options = QUICK | {"epochs": 4, "optimizer": optimizer, "flip": True}
    digitus.train(edited(), tmp_path / "whole", **options)
    stop_at(2, signal.SIGINT, edited(), tmp_path / "broken", **options)
    stop_at(5, signal.SIGTERM, edited(), tmp_path / "broken", resume=True, **options)
    assert open_checkpoint(tmp_path / "broken").record.step == 6
    digitus.train(edited(), tmp_path / "broken", resume=True)
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert not (tmp_path / "broken" / "checkpoint.safetensors").exists()


def after_step(patch, step, act):
    take = Stepper.take

    def take_and_act(stepper, number, done):
        take(stepper, number, done)
        if number == step:
            act(stepper)

    patch.setattr(Stepper, "take", take_and_act)


def test_a_killed_run_resumes_on_another_machine_to_the_very_same_model(edited, tmp_path, monkeypatch):
    folder, options = tmp_path / "broken", {"epochs": 4, "views": "top,left", "resize": 32}
    with monkeypatch.context() as patch:  # a copy of a busy folder is what a kill would leave
        after_step(patch, 8, lambda _: shutil.copytree(tmp_path / "whole", folder))
        whole = digitus.train(edited(count=60), tmp_path / "whole", **options)
    assert 0 < open_checkpoint(folder).record.done < 1
    monkeypatch.setenv("DIGITUS_CACHE", str(tmp_path / "other cache"))
    resumed = digitus.train(edited(count=60, name="moved.csv"), folder, resume=True)
    assert weights(folder) == weights(whole.folder)
    assert [row | {"seconds": 0} for row in resumed.history()] == [row | {"seconds": 0} for row in whole.history()]


def test_a_second_resume_is_refused_and_a_diverging_one_keeps_the_checkpoint(edited, tmp_path, monkeypatch):
    table, folder, take = edited(), tmp_path / "run", Stepper.take
    stop_at(1, signal.SIGINT, table, folder, epochs=3, **QUICK)
    good = (folder / "checkpoint.safetensors").read_bytes()

    def diverging(stepper, number, done):
        monkeypatch.setattr(Stepper, "take", take)
        with pytest.raises(InputError, match=r"(?i)another"):
            digitus.train(table, folder, resume=True)
        for group in stepper.optimizer.param_groups:
            for weight in group["params"]:
                weight.data.fill_(float("nan"))
        take(stepper, number, done)

    monkeypatch.setattr(Stepper, "take", diverging)
    with pytest.raises(InputError, match=r"diverged.*--resume"):
        digitus.train(table, folder, resume=True)
    assert (folder / "checkpoint.safetensors").read_bytes() == good
    assert digitus.train(table, folder, resume=True).held_out


def test_weights_that_are_partly_zeroed_fail_their_checksum(edited, tmp_path):
    digitus.train(edited(), tmp_path / "run", epochs=1, **QUICK)
    (tmp_path / "run" / "model.safetensors").write_bytes(weights(tmp_path / "run")[:-65536] + bytes(65536))
    with pytest.raises(InputError, match="checksum"):
        digitus.load(tmp_path / "run")


def test_other_data_or_settings_are_refused_by_name_and_the_checkpoint_stays(edited, tmp_path):
    stop_at(1, signal.SIGINT, edited(), tmp_path / "run", epochs=3, **QUICK)
    for edit, options, message in [
        (lambda *_: None, {"lr": 0.5}, "--lr None, and not 0.5"),
        (lambda number, row: number == 7 and row | {"ring_x": 1}, {}, "labels differ"),
        (lambda number, row: number == 7 and row | {"top_rgb": row["left_rgb"]}, {}, "frames of sample '0007'"),
    ]:
        with pytest.raises(InputError, match=message):
            digitus.train(edited(edit), tmp_path / "run", resume=True, **options)
    with pytest.raises(InputError, match="--resume to go on"):
        digitus.train(edited(), tmp_path / "run", epochs=3, **QUICK)
    assert open_checkpoint(tmp_path / "run").record.step == 2


def test_a_full_disk_keeps_the_last_checkpoint(edited, tmp_path, monkeypatch, caplog):
    digitus.train(edited(), tmp_path / "whole", epochs=4, **QUICK)
    stop_at(2, signal.SIGINT, edited(), tmp_path / "run", epochs=4, **QUICK)

    def full(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(Path, "write_bytes", full)
        digitus.train(edited(), tmp_path / "run", resume=True)
    assert "the last checkpoint stands" in caplog.text
    digitus.train(edited(), tmp_path / "run", resume=True)
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")


def test_a_timed_run_spends_what_was_left_with_a_checkpoint_every_tenth(edited, tmp_path, monkeypatch):
    now, take, saved = [1000.0], Stepper.take, []

    def slow(stepper, step, done):  # a step is ten seconds, and nothing else takes time
        now[0] += 10
        saved.append(checkpoint.record.done if (checkpoint := open_checkpoint(tmp_path / "run")) else 0)
        assert done - saved[-1] < 0.1
        take(stepper, step, done)

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Stepper, "take", slow)
    stop_at(23, signal.SIGTERM, edited(), tmp_path / "run", minutes=10, **QUICK)
    now[0] += 5000
    run = digitus.train(edited(), tmp_path / "run", resume=True)
    assert (run.history()[-1]["step"], run.history()[-1]["seconds"]) == (60, 600)


def test_a_second_run_cannot_enter_a_folder_that_is_in_use(edited, tmp_path, monkeypatch):
    refused = []

    def intrude(_):
        for option in ("resume", "overwrite"):
            with pytest.raises(InputError, match="Another run is training"):
                digitus.train(edited(), tmp_path / "run", epochs=3, **QUICK, **{option: True})
            refused.append(option)

    whole = digitus.train(edited(), tmp_path / "whole", epochs=3, **QUICK)
    after_step(monkeypatch, 3, intrude)
    digitus.train(edited(), tmp_path / "run", epochs=3, resume=True, **QUICK)
    assert len(refused) == 2 and weights(tmp_path / "run") == weights(whole.folder)


def test_a_run_that_diverges_keeps_its_last_good_checkpoint_and_goes_on_at_a_lower_rate(edited, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DivergedError, match="--resume to go on"):
        after_step(patch, 4, lambda stepper: list(stepper.objective.parameters())[-1].data.fill_(torch.nan))
        digitus.train(edited(), tmp_path / "run", epochs=4, **QUICK)
    kept = open_checkpoint(tmp_path / "run")
    assert kept.record.step == 4 and all(value.isfinite().all() for value in kept.weights.values())
    run = digitus.train(edited(), tmp_path / "run", resume=True, lr=1e-4)
    assert run.history()[-1]["step"] == 9 and "lr = 0.0001" in (run.folder / "settings.toml").read_text()


def test_two_processes_share_one_cache_and_one_calibration_and_learn(scene, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    options = ["--device", "cpu", "--epochs", "6", "--views", "top", "--resize", "32"]
    result = subprocess.run(
        [*launch, "-m", "digitus", "train", scene, "--out", tmp_path / "run", *options],
        env=os.environ | {"DIGITUS_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Held out") == result.stderr.count("of 1 cameras") == 1
    (pictures,) = (tmp_path / "cache").rglob("pictures")
    assert pictures.stat().st_size == 400 * 96 * 96 * 4
    ours = digitus.load(tmp_path / "run").run
    assert ours.history()[-1]["step"] == 135  # 6 × 360 / 16
    assert ours.held_out.median_mm < 10  # guessing is 30 off
