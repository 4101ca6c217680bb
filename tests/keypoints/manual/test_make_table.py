import numpy as np
import pytest

from digitus.keypoints.io.layouts import open_dataset
from digitus.tables import read_rows, write_csv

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
def make(script, tmp_path):
    """Run the script, and give the table as digitus reads it, or else the error."""

    def run(*arguments):
        usual = "--urdf", tmp_path / "arm.urdf", "--time-unit", "ns", "--tip", "index=end@0.02,0,0"
        status, _, error = script("examples/make_table.py", *usual, "--out", tmp_path / "out" / "table.csv", *arguments)
        assert status in (0, 2)
        return error if status else open_dataset(tmp_path / "out" / "table.csv", "train")

    return run


@pytest.mark.parametrize(
    ("how", "options"),
    [({}, []), ({"degrees": True}, ["--degrees"]), ({"log_unit": 1e9}, ["--log-time-unit", "s"])],
    ids=["radians", "degrees", "seconds"],
)
def test_labels_are_the_tips_at_the_frames_times(record, make, how, options):
    table = make(record(top_rgb=range(0, 1990, 10), **how), *options)  # one of which falls where the turn wraps
    np.testing.assert_allclose(table.times, np.arange(199) / 100, atol=2e-6)
    np.testing.assert_allclose(table.labels[:, 0], fingertip(np.arange(199) / 100), atol=1e-6)


def test_labels_are_in_the_frame_of_the_base_and_need_only_the_joints_between(record, make):
    table = make(record(edit=lambda ms, row: [*row[:3], "", ""]), "--base", "palm")
    np.testing.assert_allclose(table.labels[:, 0], fingertip(table.times, in_palm=True), atol=1e-6)


def test_there_are_no_labels_outside_the_log_or_in_its_gaps(record, make):
    logged = [*range(100, 801, 10), *range(1010, 1900, 10)]
    folder = record(logged=logged, edit=lambda ms, row: ["", *row[1:]] if 1300 < ms < 1500 else row)
    table = make(folder, "--tip", "wrist=palm")
    ms = np.arange(0, 2000, 40)
    wrist = ((ms >= 100) & (ms <= 800)) | ((ms >= 1010) & (ms <= 1890))
    np.testing.assert_array_equal(np.isfinite(table.labels[:, 1, 0]), wrist)
    index = wrist & ~((ms > 1300) & (ms < 1500))
    np.testing.assert_array_equal(np.isfinite(table.labels[:, 0, 0]), index)
    np.testing.assert_allclose(table.labels[index, 0], fingertip(table.times[index]), atol=1e-6)


def test_each_row_has_the_nearest_frames_or_none(record, make, tmp_path):
    monday = record(top_rgb=[0, 40, 80, 120, 160], top_depth=[1, 41, 121, 161], side_rgb=[-30, 35, 50, 135])
    table = make(monday, record("tuesday", top_rgb=[0, 40]))
    assert table.groups == 5 * ["monday"] + 2 * ["tuesday"] and all(path.is_file() for _, path in table.files)
    written = read_rows(tmp_path / "out" / "table.csv", lambda row: "id" in row)

    def moments(column):
        cells = (row[written.header.index(column)] for row in written.rows)
        return [(int(cell[-23:-4]) - EPOCH) // 10**6 if cell else None for cell in cells]

    assert moments("top_rgb") == [0, 40, 80, 120, 160, 0, 40]
    assert moments("top_depth") == [1, 41, None, 121, 161, None, None]
    assert moments("side_rgb") == [None, 35, None, 135, None, None, None]
    assert len(make(monday, "--lead", "side_rgb", "--overwrite")) == 4


@pytest.mark.parametrize(
    ("how", "options", "message"),
    [
        ({"degrees": True}, [], "'knuckle' goes far past its limits of 0 to 1.5. Is it in degrees"),
        ({"edit": lambda ms, row: [*row[:3], 1000 * row[3], row[4]]}, [], "Log it in metres"),
        ({"log_unit": 1e9}, [], "covers none of the frames"),
        ({}, ["--time-unit", "s"], "too slow for a camera. Check --time-unit"),
        ({"top_rgb": [0, 0.01]}, [], "too fast for a camera. Check --time-unit"),
        ({}, ["--tip", "thumb"], "each of the joints ['unlogged']"),
        ({}, ["--base", "table"], "has no link 'table'"),
        ({}, ["--tip", "index=first"], "A name is repeated"),
        ({}, ["--tip", "ring=end@1,2"], "invalid tip value"),
        ({}, ["--lead", "side_rgb"], "has no folder side_rgb"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(record, make, tmp_path, how, options, message):
    assert message in make(record(**how), *options)
    assert not (tmp_path / "out").exists()


def test_an_existing_file_is_kept_unless_asked_and_an_input_always(record, make):
    folder = record()
    assert len(make(folder)) == 50 and "pass --overwrite" in make(folder)
    assert "one of the inputs" in make(folder, "--overwrite", "--out", folder / "joints.csv")
