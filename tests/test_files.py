import pytest
from hypothesis import given
from hypothesis import strategies as st

from digitus import InputError
from digitus.files import atomic, read_text


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(InputError, match=r"a\.txt cannot be written: No space"), atomic(tmp_path / "a.txt") as scratch:
        scratch.write_text("ne")
        raise OSError(28, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_a_folder_never_replaces_one_that_holds_something(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").write_text("keep")
    with pytest.raises(InputError), atomic(tmp_path / "mine") as scratch:
        scratch.mkdir()
    assert (tmp_path / "mine" / "notes").read_text() == "keep"


@given(st.text("aé−Ü日,\n"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_another_encoding(tmp_path_factory, text, encoding):
    path = tmp_path_factory.mktemp("text") / "a.csv"
    path.write_bytes(f"id,{text}".encode(encoding))
    assert read_text(path) == f"id,{text}"
