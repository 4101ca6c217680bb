import json
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import digitus
from digitus.keypoints.training import allowance, start
from digitus.keypoints.training.allowance import SIZES, USUAL, USUAL_SPEED, Allowance, allow
from digitus.keypoints.training.clock import Clock
from digitus.keypoints.training.settings import Settings


@given(samples=st.floats(0, 1e7), more=st.floats(1, 100))
def test_more_time_never_brings_a_smaller_model_or_a_higher_rate(samples, more):
    short, long = Allowance(samples, True), Allowance(samples * more, True)
    assert short.size.side <= long.size.side and short.size.glance <= long.size.glance
    assert short.haste >= long.haste >= 1


def test_the_size_follows_the_minutes_and_the_hardware(monkeypatch):
    def side(minutes, speed=USUAL_SPEED):
        monkeypatch.setattr(allowance, "product_speed", lambda _: speed)
        clock = Clock(time.monotonic(), 60 * minutes)
        return allow(Settings(minutes=minutes), 3000, 3, clock, SimpleNamespace(num_processes=1)).size.side

    assert [side(1), side(5), side(20)] == [64, 96, 112]
    assert [side(2, USUAL_SPEED / 8), side(2), side(2, USUAL_SPEED * 100)] == [64, 96, 112]


def test_counted_steps_give_one_model_on_any_hardware():
    counted = allow(Settings(epochs=1), 30, 3, Clock(0), accelerator=None)
    assert (counted.size, counted.haste) == (USUAL, 1)


@pytest.mark.parametrize("samples", [min(SIZES), max(SIZES)])
def test_a_run_of_another_size_opens_with_that_size(scene, frames, tmp_path, monkeypatch, samples):
    monkeypatch.setattr(start, "allow", lambda *_: Allowance(samples, True))
    run = digitus.train(scene, tmp_path, epochs=1)
    blueprint = json.loads((tmp_path / "run.json").read_text())["blueprint"]
    assert blueprint["transforms"]["side"] == SIZES[samples].side
    assert tuple(blueprint["widths"]["glance"]) == SIZES[samples].glance
    trained = digitus.predict(run, scene, tmp_path / "points.csv").points
    assert digitus.load(tmp_path).predict(*frames[:2]).points == pytest.approx(trained, abs=1e-5)
