import csv
import math
import re
import tracemalloc
from contextlib import suppress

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


NAMES = st.text("ab7é=+-@',;\" \t\n", min_size=1, max_size=6).filter(lambda name: name == name.strip())


@given(st.lists(st.tuples(NAMES, st.floats(allow_infinity=False)), min_size=1, max_size=5))
def test_what_is_written_reads_back_and_no_text_is_a_formula(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_csv(path, ["id", "x"], rows)
    table = read(path)
    assert [row[0] for row in table.rows] == [name for name, _ in rows]
    np.testing.assert_array_equal(table.numbers([1])[:, 0], [value for _, value in rows])
    with path.open(encoding="utf-8", newline="") as file:
        for cell, _ in csv.reader(file):
            for part in re.split("[;\t\n]", cell):  # as a spreadsheet that expects another separator would
                assert not part.lstrip().startswith(tuple("=+-@")) or math.isfinite(int(cell))


@pytest.mark.parametrize(
    ("start", "repeated", "message"),
    [
        (b"id,x\n", b"1,2\n", "limit of 2,000,000 rows"),
        (b"id", b",col", "limit of 4,096 columns"),
        (b"id,x\n", b"aaaa", "row past the limit"),
        (b"PK\x03\x04", b"\0\n\0\0", "is a workbook"),
    ],
)
def test_a_table_past_the_limits_is_refused_without_being_held(tmp_path, start, repeated, message):
    (tmp_path / "t.csv").write_bytes(start + repeated * 5_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read(tmp_path / "t.csv")
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


def test_a_long_table_is_judged_as_a_whole_and_its_rows_are_named(tmp_path):
    rows = "id,x\n" + "".join(f'{row},"{row % 999 + 1},250"\n' for row in range(2500))
    (tmp_path / "t.csv").write_text(rows + 'last,"0,5"\n')
    assert read(tmp_path / "t.csv").numbers([1])[[0, 1500, -1], 0].tolist() == [1.25, 502.25, 0.5]
    (tmp_path / "t.csv").write_text(rows + "last,soon\n")
    with pytest.raises(InputError, match="row 2502: x 'soon'"):
        read(tmp_path / "t.csv").numbers([1])


@given(
    st.sampled_from([b"", b"\xff\xfe", b"id,x\n", b"id;x\r"]),
    st.binary(max_size=30) | st.text('id,;x1."\n\r\x1f\0').map(str.encode),
)
def test_any_bytes_give_a_table_or_a_clear_error(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "fuzzed.csv"
    path.write_bytes(start + rest)
    with suppress(InputError):
        table = read(path)
        assert all(len(row) == len(table.header) for row in table.rows)
        assert table.numbers([len(table.header) - 1]).shape == (len(table.lines), 1)
