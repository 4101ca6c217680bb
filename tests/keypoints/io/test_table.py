from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from digitus import InputError
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.io.predictions import read_labels, write_predictions
from digitus.keypoints.preprocess.timeline import timeline
from digitus.keypoints.runtime.description import Description
from digitus.keypoints.runtime.prediction import Prediction
from digitus.outputs import check_output

PICTURE = np.arange(20 * 30, dtype=np.uint16).reshape(20, 30) * 100


def table(folder, text):
    (folder / "Train.CSV").write_text(text, encoding="utf-8")
    return open_dataset(folder, "train")


def test_columns_are_understood_by_name_in_any_order_and_case(tmp_path):
    (tmp_path / "d").mkdir()
    Image.fromarray(PICTURE).save(tmp_path / "d" / "1.png")
    dataset = table(
        tmp_path,
        ",Tip_Z,ID,my_cam_DEPTH,tip_x,note,tip_y,gain_x,Time,Group,side_rgb\n"
        "0,3,007,d\\1.png,1,hello,2,9,0.5,a,\n"
        "1,6,1e5,,,,5,9,0.1,a,\n",
    )
    assert (dataset.ids, dataset.cameras, dataset.keypoints) == (["007", "1e5"], ["my_cam", "side"], ["Tip"])
    np.testing.assert_array_equal(dataset.labels, [[[1, 2, 3]], [[np.nan] * 3]])
    assert timeline(dataset).order.tolist() == [1, 0]
    np.testing.assert_array_equal(dataset.read(0, ["my_cam"])[0].depth, PICTURE)
    assert dataset.read(1, ["my_cam"])[0][:2] == (None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a_rgb\n1,a\n1,b\n", "id '1' more than once, in rows 2 and 3"),
        ("id,a_rgb\n,a\n", "row 2: the id is empty"),
        ("a_rgb,A_RGB\na,b\n", "column 'A_RGB' twice"),
        ("a_rgb,t_x,t_y\na,1,2\n", "no column t_z"),
        ("id,picture\n1,a\n", "<camera>_rgb"),
        ("id,a_rgb\n", "holds no samples"),
    ],
)
def test_a_faulty_table_gets_a_message_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


def test_a_test_set_is_never_taken_for_training(tmp_path):
    (tmp_path / "test.csv").write_text("a_rgb\na.png\n")
    assert len(open_dataset(tmp_path, "test")) == 1
    with pytest.raises(InputError, match="no data set to train on"):
        open_dataset(tmp_path, "train")


@given(st.lists(st.lists(st.text('01.,;"e-\n\0 ', max_size=4), min_size=6, max_size=6), max_size=4))
def test_any_cells_give_a_consistent_dataset_or_a_clear_error(tmp_path_factory, rows):
    text = "\n".join(["id,time,a_rgb,t_x,t_y,t_z", *map(",".join, rows)])
    with suppress(InputError):
        dataset = table(tmp_path_factory.mktemp("table"), text)
        assert dataset.labels.shape == (len(set(dataset.ids)), 1, 3)


def test_a_picture_of_depth_is_refused(tmp_path):
    Image.fromarray(PICTURE.astype(np.uint8)).save(tmp_path / "d.png")
    with pytest.raises(InputError, match=r"row 2, a_depth: .*d\.png is 8-bit"):
        table(tmp_path, "a_depth\nd.png\n").read(0, ["a"])


@pytest.mark.parametrize(
    "cell", ["Côté\\D1.PNG", "co\u0302te\u0301/d1.png", ".\\côté\\..\\côté\\d1.png", "C:\\Users\\me\\rig\\côté\\d1.png"]
)
def test_a_path_from_windows_or_macos_finds_its_file(tmp_path, cell):
    (tmp_path / "côté").mkdir()
    Image.fromarray(PICTURE).save(tmp_path / "côté" / "d1.png")
    dataset = table(tmp_path, f"id,a_depth\n1,{cell}\n2,NaN\n")
    np.testing.assert_array_equal(dataset.read(0, ["a"])[0].depth, PICTURE)
    assert [path.samefile(tmp_path / "côté" / "d1.png") for _, path in dataset.files] == [True]
    assert dataset.read(1, ["a"])[0].depth is None


def test_paths_from_two_windows_folders_are_not_taken_for_the_same_file(tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "1.png")
    with pytest.raises(InputError, match=r"tuesday/1\.png is missing"):
        table(tmp_path, "a_depth\nD:\\monday\\1.png\nD:\\tuesday\\1.png\n").read(1, ["a"])


@pytest.mark.parametrize(("floats", "steps", "unit"), [(1, 1000, 1), (4, 1000, 1e-3), (1, 10_000, 1), (1, 1, 1)])
def test_a_camera_whose_files_mix_metres_and_whole_numbers_gives_one_unit(tmp_path, caplog, floats, steps, unit):
    for row in range(5):
        np.save(tmp_path / f"{row}.npy", PICTURE / steps if row < floats else PICTURE)
    dataset = table(tmp_path, "a_depth\n" + "".join(f"{row}.npy\n" for row in range(5)))
    for row in range(5):
        np.testing.assert_allclose(dataset.read(row, ["a"])[0].depth, PICTURE * unit)
    assert caplog.text.count("mix metres") == (steps > 1)


def test_a_title_that_ends_like_a_column_is_not_the_header(tmp_path):
    dataset = table(tmp_path, "monday_rgb\n;id;cam10_rgb;cam2_rgb\n0;007;a;b\n")
    assert (dataset.ids, dataset.cameras) == (["007"], ["cam10", "cam2"])


@pytest.mark.parametrize(("suffixes", "count", "kind"), [(["rgb"], 33, "cameras"), ("xyz", 257, "keypoints")])
def test_too_many_cameras_or_keypoints_are_refused_by_the_header(tmp_path, suffixes, count, kind):
    header = ",".join(f"n{number}_{suffix}" for number in range(count) for suffix in suffixes)
    with pytest.raises(InputError, match=f"{count} {kind}, past the limit"):
        table(tmp_path, f"{header},n0_depth\nnot a row\n")


def test_predictions_under_odd_names_are_inert_and_can_be_read_and_replaced(tmp_path):
    dataset = table(tmp_path, 'id,a_rgb,"=a,b_x","=a,b_y","=a,b_z"\n@id,,1,2,3\n-1+1,,4,5,6\n')
    about, yes = Description(["a"], ["a"], {}, dataset.keypoints, "m", np.ones(1), 1, 1), np.ones((2, 1), bool)
    seen = Prediction(dataset.labels, dataset.labels, yes, 0 * yes, yes, np.zeros((2, 1, 3, 3)), about)
    write_predictions(tmp_path / "out.csv", dataset, seen, uncertainty=True)
    assert [line[:9] for line in (tmp_path / "out.csv").read_text().splitlines()] == [
        "id,\"'=a,b",
        "'@id,1.0,",
        "'-1+1,4.0",
    ]
    np.testing.assert_array_equal(read_labels(tmp_path / "out.csv", dataset.ids, dataset.keypoints), dataset.labels)
    check_output(tmp_path / "out.csv")


def test_labels_are_joined_whichever_way_their_accents_are_stored(tmp_path):
    (tmp_path / "labels.csv").write_text("id,e\u0301_x,e\u0301_y,e\u0301_z\ne\u03013,1,2,3\n", encoding="utf-8")
    assert read_labels(tmp_path / "labels.csv", ["\xe93"], ["\xc9"]).tolist() == [[[1, 2, 3]]]
