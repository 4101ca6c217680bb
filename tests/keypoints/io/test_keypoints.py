import numpy as np
import pytest

from digitus import InputError
from digitus.keypoints.io.keypoints import choose_keypoints
from digitus.keypoints.io.table import read_table

POSITIONS = ["index", "Thumb", "force_sensor_pos", "magnet"]
OTHERS = ["force", "tip_force", "eeLinVel", "wrist.torques", "IMU_acc1", "rot"]


@pytest.fixture
def log(tmp_path):
    header = [f"{name}_{axis}" for name in OTHERS + POSITIONS for axis in "xyz"] + ["q_x", "q_y", "q_z", "Q_W"]
    (tmp_path / "log.csv").write_text(f"top_rgb,{','.join(header)}\na.png,{','.join(map(str, range(len(header))))}\n")
    return read_table(tmp_path / "log.csv")


def test_only_positions_become_keypoints_and_the_rest_are_named(log, caplog):
    chosen = choose_keypoints(log)
    assert chosen.keypoints == POSITIONS and ", ".join(OTHERS) in caplog.text
    np.testing.assert_array_equal(chosen.labels.ravel(), range(18, 30))


def test_keypoints_are_chosen_by_name(log):
    chosen = choose_keypoints(log, ["thumb", "force"])
    assert (chosen.keypoints, chosen.labels.tolist()) == (["Thumb", "force"], [[[21, 22, 23], [0, 1, 2]]])
    with pytest.raises(InputError, match=r"names 'elbow'.*index, Thumb"):
        choose_keypoints(log, ["elbow"])


@pytest.mark.parametrize(
    ("cells", "times", "groups"),
    [
        ("a-abbb", "012012", "aaabbb"),
        ("aa-bbb", "012012", "aaabbb"),
        ("aaa-bb", "012012", "aaabbb"),
        ("aaa-bb", "012789", "aaabbb"),
        ("a--b--", "012345", "aaabbb"),
        ("-aabb-", "012345", "aaabbb"),
        ("------", "012345", ""),
    ],
)
def test_an_empty_group_cell_joins_the_recording_that_it_lies_in(tmp_path, cells, times, groups):
    rows = (f"a.png,{cell.strip('-')},{time}\n" for cell, time in zip(cells, times, strict=True))
    (tmp_path / "log.csv").write_text("top_rgb,group,time\n" + "".join(rows))
    assert "".join(read_table(tmp_path / "log.csv").groups or ()) == groups


def test_an_empty_time_follows_its_own_recordings_clock(tmp_path):
    rows = (f"a.png,{group},{time.strip('-')}\n" for group, time in zip("aAaaabbbbb", "-1-3--123-", strict=True))
    (tmp_path / "log.csv").write_text("top_rgb,group,time\n" + "".join(rows))
    dataset = read_table(tmp_path / "log.csv")
    assert (dataset.times.tolist(), "".join(dataset.groups)) == ([0, 1, 2, 3, 4] * 2, "aaaaabbbbb")
