import os
import shutil

import pytest

from digitus import InputError
from digitus.outputs import check_output, note_written


@pytest.fixture
def ours(tmp_path):
    (path := tmp_path / "result.csv").write_text("id,a_x,a_y,a_z\n0,1,2,3\n")
    note_written(path)
    return path


def test_only_a_file_that_digitus_wrote_and_nobody_changed_is_replaced(ours, tmp_path):
    check_output(ours)
    truth = shutil.copyfile(ours, tmp_path / "truth.csv")
    ours.write_text("id,a_x,a_y,a_z\n0,1,2,4\n")
    for path in (truth, ours):
        with pytest.raises(InputError, match="--overwrite"):
            check_output(path)
        check_output(path, overwrite=True)


def test_an_empty_file_is_replaced_and_an_input_never_is(ours, tmp_path):
    (tmp_path / "empty").touch()
    check_output(tmp_path / "empty")
    (tmp_path / "link").symlink_to(ours)
    with pytest.raises(InputError, match="one of the inputs"):
        check_output(tmp_path / "link", [None, str(ours)], overwrite=True)


def test_a_result_is_known_on_a_file_system_without_attributes(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "setxattr", raising=False)
    (path := tmp_path / "result.csv").write_text("ours")
    note_written(path)
    check_output(path)
    path.write_text("theirs")
    with pytest.raises(InputError, match="changed since"):
        check_output(path)
