import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from digitus import InputError
from digitus.keypoints.io.layouts import open_dataset
from digitus.keypoints.preprocess import cache
from digitus.keypoints.preprocess.cache import cached
from digitus.keypoints.preprocess.preprocessor import Preprocessor
from digitus.keypoints.preprocess.view import View

SAMPLE_GB = 3 * 96 * 96 * 4 / 1e9


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DIGITUS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "frames"


def load(dataset, rows=None, **options):
    """Return what the cache gives, and the rows that it had to read."""
    read = []
    counted = replace(dataset, read=lambda row, names: read.append(row) or dataset.read(row, names))
    preprocessor = Preprocessor([View(name, (96, 96), (96, 96), 1, 200.0) for name in dataset.cameras])
    return cached(counted, preprocessor, np.arange(len(dataset)) if rows is None else rows, **options), sorted(read)


def test_a_second_run_reads_no_file_and_nothing_is_written_beside_the_data(lazydata, frames):
    before = sorted(lazydata.parent.rglob("*"))
    assert load(open_dataset(lazydata, "train"))[1] == list(range(20))
    decoded, read = load(open_dataset(lazydata.parent, "train"))
    assert read == []
    np.testing.assert_array_equal(decoded.pictures[..., :3], frames[0][decoded.rows])
    assert sorted(lazydata.parent.rglob("*")) == before


def test_a_changed_file_is_noticed_and_the_outdated_entry_goes(lazydata, frames, folder):
    load(open_dataset(lazydata, "train"))
    shutil.copy2(lazydata / "train/X/1/rgb/0.png", lazydata / "train/X/0/rgb/0.png")
    decoded, _ = load(open_dataset(lazydata, "train"))
    np.testing.assert_array_equal(decoded.pictures[0, 0, ..., :3], frames[0][1, 0])
    assert len(list(folder.glob("*/pictures"))) == 1


def test_a_table_whose_cells_change_places_is_decoded_again(edited, frames):
    load(open_dataset(edited(part="test"), "test"))
    swapped = edited(lambda _, row: row | {"top_rgb": row["left_rgb"], "left_rgb": row["top_rgb"]}, part="test")
    np.testing.assert_array_equal(load(open_dataset(swapped, "test"))[0].pictures[:, 0, ..., :3], frames[0][:, 1])


def test_decoding_stops_at_the_deadline_and_a_later_run_goes_on(scene):
    dataset, order = open_dataset(scene, "train"), np.arange(400)[::-1]
    assert load(dataset, order, deadline=0)[0].rows.tolist() == order[: cache.FEWEST].tolist()
    assert load(dataset, order)[1] == list(range(400 - cache.FEWEST))


@pytest.mark.parametrize("name", ["pictures", "index.npy"])
def test_a_damaged_entry_is_made_again(lazydata, folder, name):
    dataset = open_dataset(lazydata, "train")
    whole = load(dataset)[0].pictures.clone()
    next(folder.glob(f"*/{name}")).write_bytes(b"cut")
    assert torch.equal(load(dataset)[0].pictures, whole)


def test_the_cap_drops_other_sets_first_and_then_thins(scene, lazydata, folder, monkeypatch, caplog):
    monkeypatch.setenv("DIGITUS_CACHE_GB", str(100.5 * SAMPLE_GB))
    load(open_dataset(lazydata, "train"))
    assert len(load(open_dataset(scene, "train"))[0].rows) == 100
    assert "room for 100 of 400" in caplog.text
    assert len(list(folder.glob("*/pictures"))) == 1


def test_a_full_disk_is_reported_before_decoding(scene, monkeypatch):
    full = shutil.disk_usage(scene)._replace(free=10**6)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    with pytest.raises(InputError, match=r"no room.*DIGITUS_CACHE"):
        load(open_dataset(scene, "train"))
