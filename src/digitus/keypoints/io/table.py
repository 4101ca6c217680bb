"""The table layout: one CSV row a sample."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from digitus.errors import InputError
from digitus.keypoints.io.complaints import STRICT, Complaints
from digitus.keypoints.io.dataset import Dataset, Frame, require_counts, require_distinct
from digitus.keypoints.io.frames import colour_reader, read_depth
from digitus.keypoints.io.keypoints import is_position
from digitus.keypoints.io.paths import Folder, fold, moved_root
from digitus.keypoints.io.units import DepthUnit
from digitus.tables import NO_VALUE, Table, read_rows

KINDS = ("rgb", "depth")
AXES = ("x", "y", "z")


class Paths:
    """The files that some of a table's columns name. A large table has millions, so each is found when it is wanted."""

    def __init__(self, table: Table, columns: list[int]) -> None:
        self.header, self.beside = table.header, Folder(table.path.parent)
        self.cells: dict[int, list[str]] = {}
        for column, cells in zip(columns, table.texts(columns), strict=True):
            cells = ["" if cell.lower() in NO_VALUE else cell.replace("\\", "/") for cell in cells]
            root = moved_root(next(filter(None, cells), ""), self.beside)
            self.cells[column] = [cell.removeprefix(root) for cell in cells] if root else cells

    def get(self, row: int, column: int) -> Path:
        return self.beside.find(self.cells[column][row])

    def __iter__(self) -> Iterator[tuple[str, Path]]:
        for column, cells in self.cells.items():
            for row, cell in enumerate(cells):
                if cell:
                    yield f"{row} {self.header[column]} {cell}", self.get(row, column)


def read_table(path: Path, complaints: Complaints = STRICT) -> Dataset:
    def is_header(row: list[str]) -> bool:
        names = [{parts[0] for cell in row if (parts := split_name(cell, ends))} for ends in (KINDS, AXES[:1])]
        require_counts(path, *map(len, names))  # here, so that the rows need not be read first
        return any(not re.search("[,;\t|]", name) for name in names[0])

    table = read_rows(path, is_header, "a header: it needs a column called <camera>_rgb or <camera>_depth")
    cameras = columns_by_name(table, KINDS)
    keypoints, labels = read_points(table)
    paths = Paths(table, [column for columns in cameras.values() for column in columns.values()])
    ids, times, lines = read_ids(table), read_times(table), table.lines
    groups = read_groups(table, times, complaints)
    recorded = np.zeros((len(table), len(cameras), len(KINDS)), bool)
    for place, columns in enumerate(cameras.values()):
        for kind, column in columns.items():
            recorded[:, place, KINDS.index(kind)] = list(map(bool, paths.cells[column]))

    def load(reader: Callable[[Path], np.ndarray], row: int, column: int | None) -> tuple[np.ndarray | None, str]:
        if column is None or not paths.cells[column][row]:
            return None, ""
        file, where = paths.get(row, column), f"{path}, row {lines[row]}, {paths.header[column]}: "
        return complaints.attempt(lambda: reader(file), where), str(file)

    def depth_in(column: int, row: int) -> np.ndarray:
        return read_depth(paths.get(row, column))

    units = {
        name: DepthUnit(name, functools.partial(depth_in, columns.get("depth", -1)), np.flatnonzero(rows), complaints)
        for (name, columns), rows in zip(cameras.items(), recorded[..., 1].T, strict=True)
    }

    def colour_of(column: int, rows: np.ndarray) -> Callable[[Path], np.ndarray]:
        return colour_reader(len(rows), lambda number: paths.get(rows[number], column))

    colours = {
        name: colour_of(columns.get("rgb", -1), np.flatnonzero(rows))
        for (name, columns), rows in zip(cameras.items(), recorded[..., 0].T, strict=True)
    }

    def frame(row: int, name: str) -> Frame:
        rgb, rgb_source = load(colours[name], row, cameras[name].get("rgb"))
        depth, depth_source = load(read_depth, row, cameras[name].get("depth"))
        return Frame(rgb, units[name].convert(depth, depth_source), rgb_source, depth_source)

    def read(row: int, names: Sequence[str]) -> list[Frame]:
        return [frame(row, name) for name in names]

    return Dataset(path, ids, list(cameras), keypoints, labels, read, recorded, paths, times, groups)


def read_points(table: Table) -> tuple[list[str], np.ndarray]:
    """Return the keypoints' names, and their coordinates (N, K, 3)."""
    found = columns_by_name(table, AXES)
    for name, columns in found.items():
        if len(columns) == 2 and is_position(name):  # a lone `offset_x` is just another column
            (axis,) = set(AXES) - set(columns)
            raise InputError(f"{table.path} has no column {name}_{axis}. Add it, or rename the other two of {name}.")
    quaternions = set(map(fold, columns_by_name(table, ("w",))))
    keypoints = {
        name: columns for name, columns in found.items() if len(columns) == 3 and fold(name) not in quaternions
    }
    values = table.numbers([columns[axis] for columns in keypoints.values() for axis in AXES])
    return list(keypoints), values.reshape(len(table), len(keypoints), 3)


def read_ids(table: Table) -> list[str]:
    ids = text_column(table, "id") or [str(row) for row in range(len(table))]
    if "" in ids:
        raise InputError(f"{table.path}, row {table.lines[ids.index('')]}: the id is empty. Give each sample one.")
    require_distinct(ids, table.path, table.lines)
    return ids


def read_times(table: Table) -> np.ndarray | None:
    column = find_column(table, "time")
    if column is None:
        return None
    times = table.numbers([column])[:, 0]
    known = np.flatnonzero(np.isfinite(times))
    if len(known) in (0, len(times)):
        return times if len(known) else None
    filled, rates = np.interp(np.arange(len(times)), known, times[known]), np.diff(times[known]) / np.diff(known)
    step, groups = np.median(rates) if len(rates) else 0, text_column(table, "group") or [""] * len(times)
    for row in np.flatnonzero(~np.isfinite(times)).tolist():  # at a recording's end, its own clock is carried on
        place = int(np.searchsorted(known, row))
        above, below = known[max(place - 1, 0)], known[min(place, len(known) - 1)]
        if above == below or not 0 <= rates[place - 1] <= 2.5 * step:
            nearest = below if groups[below] == groups[row] != groups[above] else above
            filled[row] = times[nearest] + (row - nearest) * step
    return filled


def read_groups(table: Table, times: np.ndarray | None, complaints: Complaints) -> list[str] | None:
    """An empty cell continues the group above, unless the clock shows that the one below has begun."""
    cells = text_column(table, "group") or []
    spellings = {fold(cell): cell for cell in reversed(dict.fromkeys(cells))}
    same = {cell: spellings[fold(cell)] for cell in set(cells)}
    groups = [same[cell] for cell in cells]
    named = [row for row, group in enumerate(groups) if group.lower() not in NO_VALUE - {"none"}]
    if named and len(named) < len(groups):
        for above, below in itertools.pairwise([-1, *named, len(groups)]):
            if below - above == 1:
                continue
            start = 0 if above < 0 else below  # of the group below
            if times is not None and above >= 0 and below < len(groups):
                steps = np.diff(times[above : below + 1])
                start = below - int(np.where(steps < 0, np.inf, steps.round(3))[::-1].argmax())  # the widest break
            for row in range(above + 1, below):
                groups[row] = groups[below if row >= start else above]
        text = f"The group is empty in {len(groups) - len(named):,} of the rows, which join the rows beside them."
        complaints.odd("samples", text, "Fill in the cells if that is wrong.")
    return groups if named else None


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
            columns = found.setdefault(spellings.setdefault(fold(name), name), {})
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
    return None if column is None else table.texts([column])[0]


def repeated(table: Table, name: str) -> InputError:
    return InputError(f"{table.path} has the column {name!r} twice. Rename or remove one.")
