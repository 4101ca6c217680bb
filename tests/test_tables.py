import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from digitus import InputError
from digitus.tables import read_rows, write_csv


def read(path):
    return read_rows(path, lambda row: row[:1] == ["id"])


@pytest.mark.parametrize(
    "content",
    [
        "id,x\né,0.25\n007,-1000.5\n".encode(),
        "id;x\r\né;0,25\r\n007;-1000,5\r\n".encode("cp1252"),
        "id\tx\né\t0.25\n007\t-1.0005E+3\n".encode("utf-16"),
        'id,x\né,"0,25"\n007,"−1000,5"\n'.encode("utf-8-sig"),
        "My rig; day 2, morning\n\nid, x,,\n,,,\né , 0.25,,\n\nid, x,,\n007,-1000.5,,\n,,,\n".encode(),
        "sep=;\nid;x\ré;0.25\r007;-1000.5".encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    table = read(tmp_path / "t.csv")
    assert [row[0] for row in table.rows] == ["é", "007"]
    assert table.numbers([1]).tolist() == [[0.25], [-1000.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('id,x\na,"1,250"\nb,12\n', "row 2.*decimals or thousands"),
        ('id,x\na,1.5\nb,"2,5"\n', "row 3.*decimals or thousands"),
        ("id,x\na,12 mm\n", "row 2: x '12 mm' is not a number"),
        ("id,x\na,1_000\n", "is not a number"),
        ("id,x\na,0,25\n", "row 2: has 3 cells"),
        ("id,x\na,1\nb", "row 3: has 1 cells"),
        ("name,x\na,1\n", "no row that looks like"),
    ],
)
def test_an_ambiguous_table_gets_a_message_with_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv").numbers([1])


NAMES = st.text("ab7é=+-@',;\" ", min_size=1, max_size=6).filter(lambda name: name == name.strip())


@given(st.lists(st.tuples(NAMES, st.floats(allow_infinity=False)), min_size=1, max_size=5))
def test_what_is_written_reads_back_and_no_text_is_a_formula(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_csv(path, ["id", "x"], rows)
    table = read(path)
    assert [row[0] for row in table.rows] == [name for name, _ in rows]
    np.testing.assert_array_equal(table.numbers([1])[:, 0], [value for _, value in rows])
    for cell, _ in csv.reader(path.read_text(encoding="utf-8").splitlines()):
        assert cell[0] not in "=+-@" or math.isfinite(int(cell))
