import json

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import digitus
from digitus import InputError
from digitus.keypoints.calibration import self_calibration
from digitus.keypoints.experiments.scene import CAMERAS, camera_matrix
from digitus.keypoints.geometry.warps import project
from digitus.keypoints.models.trunks import backbone
from digitus.keypoints.preprocess.stabilisation import Stabiliser
from digitus.keypoints.training import preparation
from digitus.keypoints.training.clock import Clock

pytestmark = pytest.mark.usefixtures("without_report", "smallest_model")
BRIEF = {"views": "top,left", "resize": 32}
QUICK = {"model": "small", "resize": 32, "steady": False, "crop": "whole"}


def rmse_of_the_mean_mm(labels):
    return 1000 * np.sqrt(np.mean((labels - labels.mean(0)) ** 2))


def camera_errors(run, labels):
    points = torch.tensor(labels).float().view(-1, 3)
    found = [torch.tensor(camera["matrix"]) for camera in json.loads((run.folder / "cameras.json").read_text())]
    true = [camera_matrix(position, 96) for position in CAMERAS.values()]
    return (project(torch.stack(found), points) - project(torch.stack(true), points)).norm(dim=-1).mean(1)


def test_the_cameras_are_found_from_the_data(run, frames):
    assert camera_errors(run, frames[2]).max() < 1


def test_without_any_camera_the_direct_guess_still_learns(scene, frames, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(self_calibration, "LIKENESS", self_calibration.LikenessConfig(found=1))
    run = digitus.train(scene, tmp_path / "run", epochs=18, pretrained=False, resize=48)
    assert (
        not any(camera["matrix"] for camera in run.cameras()) and "No fixed camera explains view 'top'" in caplog.text
    )
    assert run.held_out.rmse_mm < 0.3 * rmse_of_the_mean_mm(frames[2])


def test_cameras_of_any_size_and_kind_train_through_gaps_crops_and_flips(edited, frames, tmp_path):
    def rough(number, row):
        wide = tmp_path / f"{number}.png"
        Image.open(row["top_rgb"]).resize((500, 300)).save(wide, compress_level=0)
        row = {name: cell for name, cell in row.items() if name not in ("left_rgb", "right_depth")}
        return (
            row | {"top_rgb": wide} | ({("right_rgb", "top_depth", "ring_y")[number % 7]: ""} if number % 7 < 3 else {})
        )

    run = digitus.train(
        edited(rough, count=240), tmp_path / "run", epochs=10, crop="right=4:0:90:80", flip=True, resize=48
    )
    assert [view.shape for view in run.pipeline.config.views] == [(150, 250), (96, 96), (96, 96)]
    assert run.held_out.rmse_mm < 0.3 * rmse_of_the_mean_mm(frames[2])
    points = torch.tensor(frames[2]).float().view(-1, 3)
    true = (project(camera_matrix(CAMERAS["top"], 96), points) + 0.5) * torch.tensor([500, 300]) / 96 - 0.5
    assert (project(torch.tensor(run.cameras()[0]["matrix"]), points) - true).norm(dim=-1).mean() < 6


def test_the_same_seed_gives_the_same_model_and_the_callers_seed_is_left_alone(edited, tmp_path):
    state = torch.get_rng_state()
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        digitus.train(edited(), tmp_path / name, epochs=2, seed=seed, **BRIEF)
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    assert torch.equal(state, torch.get_rng_state())


def test_a_second_run_measures_nothing_again_unless_the_labels_change(edited, tmp_path, monkeypatch):
    digitus.train(edited(), tmp_path / "a", epochs=1, **BRIEF)
    monkeypatch.delattr(Stabiliser, "fit")
    monkeypatch.delattr(self_calibration, "best_projection")
    digitus.train(edited(), tmp_path / "b", epochs=1, **BRIEF)
    assert (tmp_path / "a/model.safetensors").read_bytes() == (tmp_path / "b/model.safetensors").read_bytes()
    with pytest.raises(AttributeError, match="fit"):
        digitus.train(
            edited(lambda number, row: number == 1 and row | {"ring_x": 0}), tmp_path / "c", epochs=1, **BRIEF
        )


def test_held_out_samples_leave_no_trace_in_the_model(edited, scene, tmp_path):
    def spoil(number, row):  # of 40 rows, these four are held out
        return 18 <= number < 22 and row | {"top_rgb": row["left_rgb"], "top_depth": row["left_depth"], "ring_x": 0.5}

    one = digitus.train(edited(), tmp_path / "one", epochs=1, **BRIEF).pipeline
    other = digitus.train(edited(spoil), tmp_path / "other", epochs=1, **BRIEF).pipeline
    assert one.config == other.config
    changed = {name for name, value in one.state_dict().items() if not torch.equal(value, other.state_dict()[name])}
    limits = {f"evidence_checks.{name}" for name in one.evidence_checks.state_dict()} | {"network.heatmaps.ood.limit"}
    assert changed - limits == {"sigma_scale"}


def test_slow_decoding_thins_the_frames_and_says_so(edited, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Clock, "deadline", lambda clock, share=1: 0)
    run = digitus.train(edited(count=300), tmp_path / "run", minutes=1, **QUICK)
    assert f"thinned to {preparation.FEWEST}" in caplog.text
    assert len(run.trained_on()) + run.held_out.samples == preparation.FEWEST


def test_the_label_unit_changes_only_what_is_printed(edited, tmp_path):
    metres, millimetres = (
        digitus.train(edited(), tmp_path / unit, epochs=1, label_unit=unit, **QUICK) for unit in ("m", "mm")
    )
    assert metres.held_out.rmse_mm == pytest.approx(1000 * millimetres.held_out.rmse_mm)


def test_a_callers_own_accelerator_outlives_a_run_at_another_precision(edited, tmp_path):
    theirs = Accelerator(cpu=True, mixed_precision="bf16")
    try:
        digitus.train(edited(), tmp_path / "run", epochs=1, mixed_precision=False, **QUICK)
        assert theirs.mixed_precision == "bf16"
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    assert json.loads((tmp_path / "run" / "run.json").read_text())["plan"]["precision"] == "no"


def test_one_of_timms_backbones_trains_and_loads(edited, frames, tmp_path):
    run = digitus.train(edited(count=16), tmp_path / "run", epochs=1, **QUICK | {"model": "resnet18", "lr": 1e-4})
    loaded = digitus.load(run.folder)
    assert np.isfinite(loaded.predict(frames[0][0], frames[1][0]).points).all()
    torch.testing.assert_close(loaded.run.pipeline.state_dict(), run.pipeline.state_dict(), check_stride=False)
    assert loaded.run.pipeline.network.body.layer1[0].bn2.weight.mean() > 0.9  # as in torchvision, and not zero


@pytest.mark.parametrize("name", ["resnet50", "resnet152", "densenet121", "inception_v3"])
def test_the_examples_backbones_take_stacked_views_to_coordinates(name):
    with torch.device("meta"):
        assert backbone(name, 12, 9, pretrained=False).train()(torch.empty(2, 12, 96, 96)).shape == (2, 9)


def test_pretrained_weights_are_those_of_the_hub_and_loading_needs_no_network(edited, tmp_path, monkeypatch):
    import timm

    try:
        published = timm.create_model("resnet18.a1_in1k", pretrained=True)
    except Exception as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    options = {"model": "resnet18.a1_in1k", "pretrained": True, "lr": 1e-6}
    digitus.train(edited(count=16), tmp_path / "run", epochs=1, **QUICK | options)
    monkeypatch.delattr(timm.models._builder, "load_pretrained")
    ours = digitus.load(tmp_path / "run").run.pipeline.network.body
    torch.testing.assert_close(ours.layer3[0].conv1.weight, published.layer3[0].conv1.weight, atol=1e-4, rtol=0)


def test_a_users_module_trains_and_is_needed_to_load(scene, frames, tmp_path):
    def mine(outputs=12):
        return nn.Sequential(nn.Flatten(), nn.Linear(12 * 32 * 32, outputs))

    with pytest.raises(InputError, match=r"\(B, 12, 32, 32\) to 12 numbers a sample, but it gives 9"):
        digitus.train(scene, tmp_path / "run", **QUICK | {"model": mine(9)})
    digitus.train(scene, tmp_path / "run", epochs=8, **QUICK | {"model": mine()})
    with pytest.raises(InputError, match=r"digitus\.load\(run, module\)"):
        digitus.load(tmp_path / "run")
    error_mm = 1000 * (digitus.load(tmp_path / "run", mine()).predict(*frames[:2]).points - frames[2])
    assert np.sqrt(np.mean(error_mm**2)) < 0.7 * rmse_of_the_mean_mm(frames[2])


def test_a_runs_settings_file_gives_the_same_run_and_its_history_reaches_tensorboard(command, edited, tmp_path):
    first = digitus.train(edited(), tmp_path / "a", epochs=2, flip=True, split="random", tensorboard=True, **QUICK)
    assert command("train", edited(), "--out", tmp_path / "b", "--config", tmp_path / "a" / "settings.toml")[0] == 0
    assert digitus.load(tmp_path / "b").run.held_out == first.held_out
    logged = EventAccumulator(str(tmp_path / "a" / "tensorboard")).Reload().Scalars("held_out_rmse_mm")
    assert [event.value for event in logged] == pytest.approx([row["held_out_rmse_mm"] for row in first.history()])


def test_merging_the_validation_samples_trains_on_all_and_claims_no_error(edited, tmp_path):
    digitus.train(edited(), tmp_path / "run", epochs=1, merge_validation=True, **QUICK)
    run = digitus.load(tmp_path / "run").run
    assert (len(run.trained_on()), run.held_out) == (40, None)


def test_a_short_table_carries_a_run_over(run, edited, scene, tmp_path):
    new = digitus.train(edited(count=150), tmp_path / "new", init=run.folder, epochs=2)
    assert digitus.evaluate(new, scene).median_mm < 1.5 * digitus.evaluate(run, scene).median_mm


def test_the_error_is_called_unknown_where_few_poses_are_held_out(command, run, edited, brief_training, tmp_path):
    _, out, _ = command("train", edited(), "--out", tmp_path / "run")
    assert (
        "on a new recording is unknown" in out and "about 4 differ" in digitus.load(tmp_path / "run").run.error_unknown
    )
    assert not run.error_unknown
