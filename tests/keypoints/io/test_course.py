import pickle
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import digitus
from digitus import InputError
from digitus.keypoints.io.course import read_id
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.preprocess.timeline import timeline


class Touch:
    """Makes a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def assert_holds_the_training_part(dataset, frames):
    rgb, depth, labels = frames
    assert dataset.ids == [str(110 - number) for number in range(20)]
    assert dataset.keypoints == ["index", "middle", "ring", "thumb"]
    np.testing.assert_array_equal(dataset.labels, labels[:20])
    assert timeline(dataset).order.tolist() == list(range(20))[::-1]
    for row in (2, 10):
        for view, frame in enumerate(dataset.read(row, ["0", "1", "2"])):
            np.testing.assert_array_equal(frame.rgb, rgb[row, view])
            np.testing.assert_array_equal(frame.depth, depth[row, view])


@pytest.mark.parametrize("place", [".", "..", "train", "train/X"])
def test_folders_are_found_from_wherever_users_point(lazydata, frames, place):
    assert_holds_the_training_part(open_dataset(lazydata / place, "train"), frames)


def test_predicting_takes_the_test_part(lazydata):
    dataset = open_dataset(lazydata, "test")
    assert dataset.ids == ["90", "89", "88", "87"]
    assert not dataset.labelled.any()


@pytest.mark.parametrize("folder", [".", "train/train"])
@pytest.mark.parametrize("kind", ["uint8", "float", "numpy", "old file"])
def test_tensors_give_the_same_dataset_as_folders(tmp_path, frames, folder, kind):
    rgb, depth, labels = (array[:20] for array in frames)
    parts = [rgb.transpose(0, 1, 4, 2, 3), depth.astype(np.float32), labels.reshape(20, 12)]
    ids = np.arange(110, 90, -1).astype(str)
    if kind != "numpy":
        parts, ids = [torch.tensor(part) for part in parts], tuple(ids)
    if kind == "float":
        parts[0] = parts[0].double()
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    torch.save((*parts[:2], ids), tmp_path / folder / "trainX.pt", _use_new_zipfile_serialization=kind != "old file")
    torch.save([parts[2], ids], tmp_path / folder / "trainY.pt")
    assert_holds_the_training_part(open_dataset(tmp_path, "train"), frames)


@pytest.mark.parametrize("name", ["train/X/3/field_id.pkl", "train/X/3/depth.npy", "train/Y/3.npy", "trainX.pt"])
def test_no_file_runs_code(lazydata, tmp_path, name):
    payload, path = Touch(tmp_path / "ran"), lazydata / name
    if path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(payload))
    elif path.suffix == ".npy":
        np.save(path, np.array([payload]))
    else:
        torch.save((np.array([payload]), 2, 3), path)
    with pytest.raises(InputError, match=name):
        digitus.train(path if path.suffix == ".pt" else lazydata, tmp_path / "run", epochs=1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("place", ["header", "object", "array"])
def test_a_file_from_before_torch_1_6_runs_no_code(tmp_path, place):
    payload, path = Touch(tmp_path / "ran"), tmp_path / "trainX.pt"
    held = np.array([payload]) if place == "array" else payload
    torch.save((torch.zeros(2), held, 3), path, _use_new_zipfile_serialization=False)
    if place == "header":
        path.write_bytes(pickle.dumps(payload, 2) + path.read_bytes())
    with pytest.raises(InputError, match="could run code"):
        open_dataset(path, "train")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["X/9/rgb/2.png", "X/9/depth.npy", "X/9/field_id.pkl", "Y/9.npy"])
@pytest.mark.parametrize("damage", ["is missing", "cannot be read"])
def test_a_missing_or_truncated_file_is_named_and_no_run_is_left(lazydata, tmp_path, name, damage):
    path = lazydata / "train" / name
    if damage == "is missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=f"{name} {damage}"):
        digitus.train(lazydata, tmp_path / "run", epochs=1)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("X/9/depth.npy", (2, 96, 96), "there are 3 views"),
        ("X/9/depth.npy", (3, 48, 96), r"has the shape \(48, 96\)"),
        ("Y/0.npy", (9,), "holds 9 numbers"),
    ],
)
def test_a_mismatched_file_is_named(lazydata, tmp_path, name, shape, message):
    np.save(lazydata / "train" / name, np.ones(shape))
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        digitus.train(lazydata, tmp_path / "run", epochs=1)


def test_the_real_course_files_are_read(real_data):
    dataset = open_dataset(real_data / "course", "test")
    (frame,) = dataset.read(0, ["2"])
    assert (dataset.ids, frame.rgb.shape, frame.depth.shape) == (["146"], (224, 224, 3), (224, 224))
    assert open_dataset(real_data / "course", "train").labels.shape == (1, 4, 3)


def test_capitals_and_what_macos_adds_change_nothing(lazydata, frames):
    shutil.copytree(lazydata, lazydata.parent / "__MACOSX" / "lazydata")
    for name in ("X/2/rgb/._0.png", "X/._3", "Y/._3.npy"):
        (lazydata / "train" / name).write_bytes(b"\0")
    for path in sorted(lazydata.rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.swapcase()))
    assert_holds_the_training_part(open_dataset(lazydata.parent, "train"), frames)


def test_view_10_comes_after_view_2(lazydata, frames):
    for sample in (lazydata / "test" / "X").glob("[0-9]"):
        (sample / "rgb" / "2.png").rename(sample / "rgb" / "10.png")
        (sample / "rgb" / "1.png").rename(sample / "rgb" / "2.png")
    (frame,) = open_dataset(lazydata, "test").read(0, ["10"])
    np.testing.assert_array_equal(frame.rgb, frames[0][20, 2])
    np.testing.assert_array_equal(frame.depth, frames[1][20, 2])


def test_8_bit_depth_is_refused_in_folders(lazydata):
    np.save(lazydata / "train/X/0/depth.npy", np.ones((3, 96, 96), np.uint8))
    with pytest.raises(InputError, match=r"depth\.npy is 8-bit"):
        open_dataset(lazydata, "train").read(0, ["0"])


@pytest.mark.parametrize(
    ("count", "views", "side", "dtype", "message"),
    [
        (10**9, 3, 96, torch.float32, "from 1 to 2,000,000 samples"),
        (2, 10**6, 96, torch.float32, "cameras, past the limit"),
        (2, 3, 10**6, torch.float32, "past the limit of 8192"),
        (2, 3, 96, torch.uint8, "is 8-bit"),
    ],
)
def test_tensors_past_the_limits_are_refused_however_small_their_file(tmp_path, count, views, side, dtype, message):
    one = torch.ones((), dtype=dtype)
    parts = one.expand(count, views, 3, side, side), one.expand(count, views, side, side), one.expand(count)
    torch.save(parts, tmp_path / "trainX.pt")
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path, "train")


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("value", ["007", "1e5", "é", 7, 70_000, 2**70])
def test_an_id_is_read_from_any_pickle_protocol(tmp_path, protocol, value):
    (tmp_path / "id.pkl").write_bytes(pickle.dumps(value, protocol))
    assert read_id(tmp_path / "id.pkl") == str(value)


@given(
    st.binary(max_size=12) | st.builds(pickle.dumps, st.text(st.characters()) | st.lists(st.integers()) | st.floats())
)
def test_any_bytes_give_an_id_that_can_be_written_or_a_clear_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "id.pkl"
    path.write_bytes(content)
    with suppress(InputError):
        assert read_id(path).encode()
