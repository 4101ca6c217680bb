import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import digitus
from digitus import InputError
from digitus.errors import StoppedError
from digitus.keypoints.training.checkpoint import open_checkpoint
from digitus.keypoints.training.steps import Stepper

QUICK = {"model": "small", "resize": 32, "steady": False, "crop": "whole"}


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def stop_at(step, kind, *arguments, **options):
    """Train until a signal arrives during a step."""
    take = Stepper.take

    def interrupted(stepper, number, done):
        take(stepper, number, done)
        if number == step:
            signal.raise_signal(kind)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(StoppedError, match="--resume"):
        patch.setattr(Stepper, "take", interrupted)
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


def test_a_killed_run_resumes_on_another_machine_to_the_very_same_model(scene, tmp_path, monkeypatch):
    folder = tmp_path / "broken"
    process = subprocess.Popen([sys.executable, "-m", "digitus", "train", scene, "--out", folder, "--epochs", "3"])
    while not (folder / "history.csv").exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.wait()
    assert 0 < open_checkpoint(folder).record.done < 1
    whole = digitus.train(scene, tmp_path / "whole", epochs=3)
    monkeypatch.setenv("DIGITUS_CACHE", str(tmp_path / "other cache"))
    moved = shutil.copytree(scene, tmp_path / "moved", copy_function=shutil.copy)
    resumed = digitus.train(moved, folder, epochs=3, resume=True)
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


@pytest.mark.parametrize("length", [["--epochs", "12"], ["--minutes", "0.2"]], ids=lambda length: length[0])
def test_two_processes_share_one_cache_one_calibration_and_one_clock(scene, run, tmp_path, length):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    result = subprocess.run(
        [*launch, "-m", "digitus", "train", scene, "--out", tmp_path / "run", "--device", "cpu", *length],
        env=os.environ | {"DIGITUS_CACHE": str(tmp_path / "cache")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Held out") == result.stderr.count("of 3 cameras") == 1
    (pictures,) = (tmp_path / "cache").rglob("pictures")
    ours = digitus.load(tmp_path / "run").run
    if length[0] == "--epochs":
        assert pictures.stat().st_size == 400 * 3 * 96 * 96 * 4
        assert ours.history()[-1]["step"] == run.history()[-1]["step"]
        assert ours.held_out.median_mm < 1.3 * run.held_out.median_mm
