import numpy as np
import pytest

import digitus
from digitus.keypoints.io.layouts import open_dataset
from digitus.tables import write_csv

EPOCH = 1_730_000_000 * 10**9
JOINTS = [  # name, type, parent, child, the rest
    ("turn", "continuous", "world", "arm", '<origin xyz="0.1 0 0.2"/><axis xyz="0 0 1"/>'),
    ("slide", "prismatic", "arm", "palm", '<axis xyz="2 0 0"/><limit lower="0" upper="0.1"/>'),
    ("mount", "fixed", "palm", "root", f'<origin xyz="0.05 0 0" rpy="{np.pi / 2} 0 0"/>'),
    (
        "curl",
        "revolute",
        "middle",
        "end",
        '<origin xyz="0.03 0 0"/><axis xyz="0 0 1"/><mimic joint="bend" multiplier="2"/>',
    ),
    ("knuckle", "revolute", "root", "first", '<axis xyz="0 0 1"/><limit lower="0" upper="1.5"/>'),
    (
        "bend",
        "revolute",
        "first",
        "middle",
        '<origin xyz="0.04 0 0"/><axis xyz="0 0 1"/><mimic joint="knuckle" multiplier="0.5" offset="0.1"/>',
    ),
    ("unlogged", "revolute", "palm", "thumb", '<axis xyz="0 1 0"/>'),
]


def pose(seconds):
    """The turn, which passes 180° at 0.57 s, the slide and the knuckle."""
    return 2 + 2 * seconds, 0.02 + 0.03 * seconds, 0.2 + 0.6 * seconds


def fingertip(seconds, in_palm=False):
    """By trigonometry: a finger of three links, whose plane stands upright on the arm."""
    turn, slide, knuckle = pose(seconds)
    bend = 0.5 * knuckle + 0.1
    angles, lengths = np.array([knuckle, knuckle + bend, knuckle + 3 * bend]).T, [0.04, 0.03, 0.02]
    out, up = 0.05 + np.cos(angles) @ lengths, np.sin(angles) @ lengths
    if in_palm:
        return np.stack([out, 0 * out, up], -1)
    return np.stack([0.1 + (slide + out) * np.cos(turn), (slide + out) * np.sin(turn), 0.2 + up], -1)


@pytest.fixture
def record(tmp_path):
    """Write a recording of two seconds. Only the frames' names are read, so their files are empty."""
    links = "".join(f'<link name="{name}"/>' for name in ("world", *(joint[3] for joint in JOINTS)))
    joint = '<joint name="{}" type="{}"><parent link="{}"/><child link="{}"/>{}</joint>'
    (tmp_path / "arm.urdf").write_text(f'<robot name="arm">{links}{"".join(joint.format(*j) for j in JOINTS)}</robot>')

    def write(name="monday", logged=range(-3, 2000, 7), degrees=False, log_unit=1, edit=lambda ms, row: row, **streams):
        for stream, moments in (streams or {"top_rgb": range(0, 2000, 40)}).items():
            (tmp_path / name / stream).mkdir(parents=True)
            for file in (".DS_Store", *(f"cam2_{EPOCH + round(ms * 10**6)}.png" for ms in moments)):
                (tmp_path / name / stream / file).touch()
        rows, angle = [], np.degrees if degrees else float
        for ms in logged:
            turn, slide, knuckle = pose(ms / 1000)
            wrapped = np.arctan2(np.sin(turn), np.cos(turn))
            rows.append(edit(ms, [angle(knuckle), "ok", (EPOCH + ms * 10**6) / log_unit, slide, angle(wrapped)]))
        write_csv(tmp_path / name / "joints.csv", ["knuckle", "status", "time", "slide", "turn"], rows[::-1])
        return tmp_path / name

    return write


@pytest.fixture
def make(tmp_path):
    """Draft a robot.toml for what was recorded, and open it with that."""

    def run(*tips, **options):
        digitus.robot(
            tmp_path, tmp_path / "robot.toml", urdf=tmp_path / "arm.urdf", tip=["index=end@0.02,0,0", *tips], **options
        )
        return open_dataset(tmp_path, "train")

    return run


@pytest.mark.parametrize("how", [{}, {"degrees": True}, {"log_unit": 1e9}], ids=["radians", "degrees", "seconds"])
def test_labels_are_the_tips_at_the_frames_times(record, make, how):
    record(top_rgb=range(0, 1990, 10), **how)  # one of which falls where the turn wraps
    dataset = make()
    np.testing.assert_allclose(dataset.times - EPOCH / 1e9, np.arange(199) / 100, atol=2e-6)
    np.testing.assert_allclose(dataset.labels[:, 0], fingertip(np.arange(199) / 100), atol=1e-6)


def test_labels_are_in_the_frame_of_the_base_and_need_only_the_joints_between(record, make):
    record(edit=lambda ms, row: [*row[:3], "", ""])
    np.testing.assert_allclose(make(base="palm").labels[:, 0], fingertip(np.arange(50) / 25, in_palm=True), atol=1e-6)


def test_there_are_no_labels_outside_the_log_or_in_its_gaps(record, make):
    logged = [*range(100, 801, 10), *range(1010, 1900, 10)]
    record(logged=logged, edit=lambda ms, row: ["", *row[1:]] if 1300 < ms < 1500 else row)
    dataset, ms = make("wrist=palm"), np.arange(0, 2000, 40)
    wrist = ((ms >= 100) & (ms <= 800)) | ((ms >= 1010) & (ms <= 1890))
    np.testing.assert_array_equal(np.isfinite(dataset.labels[:, 1, 0]), wrist)
    index = wrist & ~((ms > 1300) & (ms < 1500))
    np.testing.assert_array_equal(np.isfinite(dataset.labels[:, 0, 0]), index)
    np.testing.assert_allclose(dataset.labels[index, 0], fingertip(ms[index] / 1000), atol=1e-6)


def test_each_row_has_the_nearest_frames_or_none(record, make):
    record(top_rgb=[0, 40, 80, 120, 160], top_depth=[1, 41, 121, 161], side_rgb=[-30, 35, 50, 135])
    record("tuesday", top_rgb=[0, 40])
    dataset = make()
    assert dataset.groups == 5 * ["monday"] + 2 * ["tuesday"] and dataset.cameras == ["side", "top"]
    assert dataset.frame_numbers[:, 1].T.tolist() == [[0, 1, 2, 3, 4, 0, 1], [0, 1, -1, 2, 3, -1, -1]]
    assert dataset.frame_numbers[:, 0, 0].tolist() == [-1, 1, -1, 3, -1, -1, -1]


@pytest.mark.parametrize(
    ("how", "tip", "message"),
    [
        ({"edit": lambda ms, row: [*row[:3], 1000 * row[3], row[4]]}, "palm", "sliding joint is in metres"),
        ({"logged": range(9000, 9500, 10), "edit": lambda ms, row: [0.3, *row[1:3], 0, 0]}, "palm", "covers none"),
        ({}, "thumb", "has no 'unlogged'"),
        ({}, "table", "has no link 'table'"),
        ({}, "index=first", "A name is repeated"),
        ({}, "ring=end@1,2", "is not NAME=LINK"),
    ],
)
def test_mistakes_are_named(record, make, how, tip, message):
    record(**how)
    with pytest.raises(digitus.InputError, match=message):
        make(tip)


@pytest.mark.parametrize(("rows", "message"), [("", "a header and no rows"), ("0,1,2,\n0.1,1,3,", "empty columns")])
def test_a_log_without_readings_is_named_as_the_cause(record, rows, message):
    (folder := record(top_rgb=[0, 40])).joinpath("joints.csv").write_text(f"time,tip_x,tip_y,tip_z\n{rows}")
    for n, frame in enumerate(sorted(folder.glob("top_rgb/*.png"))):
        frame.rename(frame.with_name(f"{n * 0.04}.png"))
    with pytest.raises(digitus.InputError, match=message):
        open_dataset(folder, "train")


def test_degrees_that_are_said_to_be_radians_are_refused_and_the_edited_file_is_kept(record, make, tmp_path):
    record(degrees=True)
    make()
    (tmp_path / "robot.toml").write_text((tmp_path / "robot.toml").read_text().replace("degrees", "radians"))
    with pytest.raises(digitus.InputError, match="likely in degrees"):
        open_dataset(tmp_path, "train")
    with pytest.raises(digitus.InputError, match="pass --overwrite"):
        make()
