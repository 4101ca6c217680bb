from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from digitus import InputError
from digitus.keypoints.data.frames import read_colour, read_depth
from digitus.keypoints.data.layouts import open_dataset

PICTURE = np.arange(20 * 30, dtype=np.uint16).reshape(20, 30) * 100


def table(folder, text):
    (folder / "Train.CSV").write_text(text)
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
    assert dataset.in_time_order(np.arange(2)).tolist() == [1, 0]
    np.testing.assert_array_equal(dataset.read(0, ["my_cam"])[0].depth, PICTURE)
    assert dataset.read(1, ["my_cam"])[0][:2] == (None, None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a_rgb\n1,a\n1,b\n", "id '1' more than once"),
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


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P", "16-bit"])
def test_any_kind_of_grey_picture_gives_the_same_colour(tmp_path, mode):
    grey = (PICTURE >> 8).astype(np.uint8)
    (Image.fromarray(PICTURE) if mode == "16-bit" else Image.fromarray(grey).convert(mode)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_colour(tmp_path / "a.png"), np.dstack([grey] * 3))


@pytest.mark.parametrize(("name", "dtype"), [("d.png", "u2"), ("d.tif", "u2"), ("d.tif", "f4"), ("d.npy", ">f8")])
def test_depth_keeps_its_values_in_every_format(tmp_path, name, dtype):
    depth = PICTURE.astype(dtype)
    np.save(tmp_path / name, depth) if name == "d.npy" else Image.fromarray(depth).save(tmp_path / name)
    np.testing.assert_array_equal(read_depth(tmp_path / name), PICTURE)


def test_a_picture_of_depth_is_refused(tmp_path):
    Image.fromarray(PICTURE.astype(np.uint8)).save(tmp_path / "d.png")
    with pytest.raises(InputError, match=r"row 2, a_depth: .*d\.png is 8-bit"):
        table(tmp_path, "a_depth\nd.png\n").read(0, ["a"])


def test_frames_past_the_limit_or_larger_than_their_file_are_refused(tmp_path):
    Image.new("L", (9000, 20)).save(tmp_path / "wide.png")
    with pytest.raises(InputError, match="past the limit"):
        read_colour(tmp_path / "wide.png")
    with (tmp_path / "d.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (4000, 4000)})
    with pytest.raises(InputError, match=r"d\.npy cannot be read"):
        read_depth(tmp_path / "d.npy")
