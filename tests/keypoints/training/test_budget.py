import json
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import digitus
from digitus.keypoints.training import budget, state
from digitus.keypoints.training.budget import SIZES, USUAL, USUAL_SPEED, ComputeBudget, compute_budget
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.settings import Settings


@given(samples=st.floats(0, 1e7), more=st.floats(1, 100))
def test_more_time_never_brings_a_smaller_model_or_a_higher_rate(samples, more):
    short, long = (ComputeBudget(count, True, count) for count in (samples, samples * more))
    assert short.size.side <= long.size.side and short.size.trunk <= long.size.trunk
    assert short.lr_scale >= long.lr_scale >= 1


def test_the_size_follows_the_minutes_and_the_hardware(monkeypatch):
    def side(minutes, speed=USUAL_SPEED):
        monkeypatch.setattr(budget, "product_speed", lambda _: speed)
        monkeypatch.setattr(time, "monotonic", lambda: 0)
        clock = Clock(0, 60 * minutes)
        return compute_budget(Settings(minutes=minutes), 3000, 3, clock, SimpleNamespace(num_processes=1)).size.side

    assert [side(1), side(5), side(20)] == [64, 96, 112]
    assert [side(2, USUAL_SPEED / 8), side(2), side(2, USUAL_SPEED * 100)] == [64, 96, 112]


def test_counted_steps_give_one_model_on_any_hardware():
    counted = compute_budget(Settings(epochs=1), 30, 3, Clock(0), accelerator=None)
    assert (counted.size, counted.lr_scale) == (USUAL, 1)


@pytest.mark.parametrize("samples", [min(SIZES), max(SIZES)])
def test_a_run_of_another_size_opens_with_that_size(
    edited, scene, frames, without_report, tmp_path, monkeypatch, samples
):
    monkeypatch.setattr(state, "compute_budget", lambda *_: ComputeBudget(samples, True, samples))
    run = digitus.train(edited(), tmp_path / "run", epochs=1, views="top", steady=False)
    config = json.loads((run.folder / "run.json").read_text())["config"]
    assert config["transforms"]["side"] == SIZES[samples].side
    assert tuple(config["architecture"]["refiner"]) == SIZES[samples].refiner
    trained = digitus.predict(run, scene, tmp_path / "points.csv").points
    assert digitus.load(run.folder).predict(*frames[:2]).points == pytest.approx(trained, abs=1e-5)
