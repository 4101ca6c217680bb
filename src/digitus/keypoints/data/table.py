"""The table layout: one CSV row a sample."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.data.dataset import Dataset, Frame
from digitus.keypoints.data.frames import read_colour, read_depth
from digitus.tables import Table, read_rows

KINDS = ("rgb", "depth")
AXES = ("x", "y", "z")


def read_table(path: Path) -> Dataset:
    def is_header(row: list[str]) -> bool:
        return any(split_name(cell, KINDS) and not re.search("[,;\t|]", cell) for cell in row)

    table = read_rows(path, is_header, "a header: it needs a column called <camera>_rgb or <camera>_depth")
    cameras = {name: [found.get(kind, -1) for kind in KINDS] for name, found in columns_by_name(table, KINDS).items()}
    keypoints, labels = read_points(table)
    paths = {
        (row, column): path.parent / cells[column].replace("\\", "/")
        for row, cells in enumerate(table.rows)
        for columns in cameras.values()
        for column in columns
        if column >= 0 and cells[column]
    }

    def load(reader: Callable[[Path], np.ndarray], row: int, column: int) -> np.ndarray | None:
        try:
            return reader(paths[row, column]) if (row, column) in paths else None
        except InputError as error:
            raise InputError(f"{path}, row {table.lines[row]}, {table.header[column]}: {error}") from error

    def read(row: int, names: Sequence[str]) -> list[Frame]:
        return [
            Frame(load(read_colour, row, rgb), load(read_depth, row, depth), source(row, rgb), source(row, depth))
            for rgb, depth in map(cameras.__getitem__, names)
        ]

    def source(row: int, column: int) -> str:
        return str(paths.get((row, column)))

    ids, times, groups = read_ids(table), read_times(table), text_column(table, "group")
    recorded = np.array([[[(row, c) in paths for c in pair] for pair in cameras.values()] for row in range(len(ids))])
    files = [(f"{row} {table.header[column]} {table.rows[row][column]}", file) for (row, column), file in paths.items()]
    return Dataset(path, ids, list(cameras), keypoints, labels, read, recorded, files, times, groups)


def read_points(table: Table) -> tuple[list[str], np.ndarray]:
    """Return the keypoints' names, and their coordinates (N, K, 3)."""
    found = columns_by_name(table, AXES)
    for name, columns in found.items():
        if len(columns) == 2:  # a lone `offset_x` is just another column
            (axis,) = set(AXES) - set(columns)
            raise InputError(f"{table.path} has no column {name}_{axis}. Add it, or rename the other two of {name}.")
    keypoints = {name: columns for name, columns in found.items() if len(columns) == 3}
    values = table.numbers([columns[axis] for columns in keypoints.values() for axis in AXES])
    return list(keypoints), values.reshape(len(table.rows), len(keypoints), 3)


def read_ids(table: Table) -> list[str]:
    ids = text_column(table, "id") or [str(row) for row in range(len(table.rows))]
    if "" in ids:
        raise InputError(f"{table.path}, row {table.lines[ids.index('')]}: the id is empty. Give each sample one.")
    return ids


def read_times(table: Table) -> np.ndarray | None:
    column = find_column(table, "time")
    if column is None:
        return None
    times = table.numbers([column])[:, 0]
    known = np.flatnonzero(np.isfinite(times))
    return np.interp(np.arange(len(times)), known, times[known]) if len(known) else None


def split_name(cell: str, suffixes: tuple[str, ...]) -> tuple[str, str] | None:
    name, _, suffix = cell.rpartition("_")
    return (name, suffix.lower()) if name and suffix.lower() in suffixes else None


def columns_by_name(table: Table, suffixes: tuple[str, ...]) -> dict[str, dict[str, int]]:
    """Group the columns called `<name>_<suffix>`, in any letter case, as {name: {suffix: column}}."""
    spellings: dict[str, str] = {}
    found: dict[str, dict[str, int]] = {}
    for column, cell in enumerate(table.header):
        if parts := split_name(cell, suffixes):
            name, suffix = parts
            columns = found.setdefault(spellings.setdefault(name.casefold(), name), {})
            if columns.setdefault(suffix, column) != column:
                raise repeated(table, cell)
    return found


def find_column(table: Table, name: str) -> int | None:
    columns = [column for column, cell in enumerate(table.header) if cell.lower() == name]
    if len(columns) > 1:
        raise repeated(table, name)
    return columns[0] if columns else None


def text_column(table: Table, name: str) -> list[str] | None:
    column = find_column(table, name)
    return None if column is None else [row[column] for row in table.rows]


def repeated(table: Table, name: str) -> InputError:
    return InputError(f"{table.path} has the column {name!r} twice. Rename or remove one.")
