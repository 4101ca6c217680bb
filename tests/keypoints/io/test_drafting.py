import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import digitus
from digitus.keypoints.io.layouts import open_dataset
from digitus.tables import write_csv

RECORDED = Path(__file__).parent / "recorded"
RANGES = {"shoulder": (800, 3300), "elbow": (950, 3150)}
COUNTS = np.array([np.random.default_rng(0).integers(low + 700, high - 700, 200) for low, high in RANGES.values()]).T
DEGREES = (COUNTS - 2050) * 360 / 4095


def record(folder, names, values):
    (folder / "top_rgb").mkdir()
    for n in range(len(values)):
        (folder / "top_rgb" / f"{n / 10:.1f}.png").touch()
    write_csv(folder / "log.csv", ["time", *names], np.column_stack([np.arange(len(values)) / 10, values]))


def drafted(folder, **options):
    draft = digitus.robot(folder, folder / "robot.toml", urdf=RECORDED / "arm.urdf", **options)
    return draft, np.degrees(open_dataset(folder, "train").angles)


@pytest.mark.parametrize("names", [("kShoulder", "kElbow"), ("arm_shoulder", "arm_elbow"), ("q_9", "q_10")])
def test_joints_are_matched_by_their_words_or_their_order(tmp_path, names):
    record(tmp_path, names[::-1], np.radians(DEGREES)[:, ::-1])
    draft, angles = drafted(tmp_path)
    np.testing.assert_allclose(angles, DEGREES, atol=1e-6)
    assert draft.keypoints == ["tool"] and (names[0] in " ".join(draft.guesses)) == (names[0] != "kShoulder")


@pytest.mark.parametrize("in_percent", [True, False])
def test_lerobots_range_is_refused_as_degrees_and_its_calibration_cures_that(tmp_path, in_percent):
    low, high = np.array(list(RANGES.values())).T
    record(
        tmp_path, ["shoulder.pos", "elbow.pos"], (COUNTS - low) / (high - low) * 200 - 100 if in_percent else DEGREES
    )
    if in_percent:
        with pytest.raises(digitus.InputError, match="--calibration"):
            drafted(tmp_path)
        assert not (tmp_path / "robot.toml").exists()
    motors = {name: {"drive_mode": 0, "range_min": low, "range_max": high} for name, (low, high) in RANGES.items()}
    (tmp_path / "arm.json").write_text(json.dumps(motors))
    np.testing.assert_allclose(drafted(tmp_path, calibration=tmp_path / "arm.json")[1], DEGREES, atol=1e-3)


def test_a_bag_brings_its_own_urdf(command, tmp_path):
    status, out, _ = command("robot", RECORDED / "ros2.mcap", "--out", tmp_path / "robot.toml")
    assert status == 0 and "2 joints and the keypoints tool" in out
    dataset = open_dataset(RECORDED / "ros2.mcap", "train", robot=tmp_path / "robot.toml")
    np.testing.assert_allclose(dataset.angles[1], [0.3, 0.3], atol=1e-6)


def test_the_draft_for_a_real_humanoid_has_the_joints_of_its_own_file(real_data, tmp_path):
    known = tomllib.loads((real_data / "g1" / "robot.toml").read_text())
    digitus.robot(real_data / "g1", tmp_path / "robot.toml", urdf=real_data / "g1" / known["urdf"])
    draft = tomllib.loads((tmp_path / "robot.toml").read_text())
    assert draft["base"] == known["base"]
    assert {name: draft["joints"][name] for name in known["joints"]} == known["joints"]
