"""CSV files, read as people save them and written so that spreadsheets run nothing in them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from digitus.errors import InputError, reading
from digitus.files import atomic, read_text

MAX_BYTES = 1 << 30
MAX_LINES = 2_000_000  # above the million empty rows that a spreadsheet may add
MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 4096
SEPARATORS = ",;\t|"
LINES_ABOVE_HEADER = 50
BLOCK = 1000  # rows that are parsed together
JOINT = "\x1f"  # ASCII's own mark between cells
NO_VALUE = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none"}
AS_PYTHON = str.maketrans(",−_", ".-?")  # `float` would read 1_000, which no table means as a number
# Where a formula could start. A spreadsheet that expects semicolons or tabs would begin a cell after one.
CELL_START, RUNS = r"(?:^|(?<=[;\t\r\n]))", r"(?='*(?:[ \"]*[=+\-@＝＋－＠]|[\t\r]))"
FORMULA, GUARDED = re.compile(CELL_START + RUNS), re.compile(f"{CELL_START}'{RUNS}")
WHOLE_NUMBER = re.compile(r"-\d+")
THOUSANDS = re.compile(r"\s*[+\-−]?[1-9]\d{0,2},\d{3}\s*")


@dataclass(frozen=True)
class Table:
    """A CSV file's cells, without their surrounding spaces. Every row is as long as the header."""

    path: Path
    separator: str
    header: list[str]
    records: list[str]  # each row's cells, joined: a string for each would take several times the file's size
    lines: list[int]  # where each row is in the file, for messages

    def __len__(self) -> int:
        return len(self.records)

    @property
    def rows(self) -> list[list[str]]:
        return [list(map(cleaned, record.split(JOINT))) for record in self.records]

    def texts(self, columns: Sequence[int]) -> list[list[str]]:
        """Return these columns, each as a list of its cells."""
        cells = [cleaned(cell) for block in self.blocks(columns) for cell in block]
        return [cells[place :: len(columns)] for place in range(len(columns))]

    def blocks(self, columns: Sequence[int]) -> Iterator[list[str]]:
        """Yield the cells of these columns as they are in the file, row by row, for some rows at a time."""
        needed = max(columns, default=0) + 1
        for start in range(0, len(self), BLOCK):
            rows = (record.split(JOINT, needed) for record in self.records[start : start + BLOCK])
            yield [row[column] for row in rows for column in columns]

    def place(self, row: int, column: int) -> str:
        """Name a cell for a message."""
        cell = cleaned(self.records[row].split(JOINT)[column])
        return f"{self.path}, row {self.lines[row]}: {self.header[column]} {cell[:80]!r}"

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return these columns as floats (rows, columns), NaN where a cell has no value."""
        values, done = np.empty(len(self) * len(columns)), 0
        first_comma, points, decimal_commas = None, False, self.separator == ";"

        def place(index: int) -> str:
            return self.place(index // len(columns), columns[index % len(columns)])

        for cells in self.blocks(columns):
            text = JOINT.join(cells)
            points |= "." in text
            if "," in text:
                first_comma = first_comma or place(done + text.count(JOINT, 0, text.index(",")))
                decimal_commas = decimal_commas or any("," in cell and not THOUSANDS.fullmatch(cell) for cell in cells)
            for index, cell in enumerate(text.translate(AS_PYTHON).split(JOINT) if cells else (), done):
                try:
                    values[index] = float(cell)
                except ValueError:
                    if cell.strip().lower() not in NO_VALUE:
                        cure = "Write it with no unit and no thousands separator, or leave the cell empty."
                        raise InputError(f"{place(index)} is not a number. {cure}") from None
                    values[index] = math.nan
            done += len(cells)
        if first_comma and (points or not decimal_commas):
            raise InputError(
                f"{first_comma} has a comma that may mark decimals or thousands. "
                "Save the table with one decimal mark throughout, and no thousands separator."
            )
        return values.reshape(len(self), len(columns))


def read_rows(path: Path, is_header: Callable[[list[str]], bool], expected: str = "a header") -> Table:
    """Read the table that starts at the first row for which `is_header` holds, under any usual separator."""
    with reading(path, "a table"):
        if path.is_file():  # a pipe can be read only once
            require_limits(path)
        content = read_text(path).replace(JOINT, " ").encode()

        def rows_by(separator: str) -> Iterator[tuple[int, list[str]]]:
            lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            return ((reader.line_num, row) for row in reader)

        def headers() -> Iterator[tuple[str, int, list[str]]]:
            for separator in SEPARATORS:
                for line, row in itertools.islice(rows_by(separator), LINES_ABOVE_HEADER + 1):
                    if is_header(cells := list(map(cleaned, row))):
                        yield separator, line, cells

        wide = (found for found in headers() if sum(map(bool, found[2])) > 1)  # a lone cell is more likely a title
        if not (found := next(wide, None) or next(headers(), None)):
            raise InputError(f"{path} has no row that looks like {expected}.")
        separator, header_line, header = found
        while not header[-1]:
            header.pop()
        table, width = Table(path, separator, header, [], []), len(header)
        for line, row in rows_by(separator):
            record = JOINT.join(row[:width])
            if line <= header_line or not (record.strip() or any(map(str.strip, row))):  # to `strip`, JOINT is a space
                continue
            if len(row) < width or any(map(str.strip, row[width:])):
                raise InputError(
                    f"{path}, row {line}: has {len(row)} cells, and the header has {width}. "
                    f"Complete or remove the row, and put quotes around any cell that holds {separator!r}."
                )
            if cleaned(row[width - 1]) != header[-1] or list(map(cleaned, row[:width])) != header:  # of a joined table
                table.records.append(record)
                table.lines.append(line)
    return table


def require_limits(path: Path) -> None:
    """Refuse a table that is too large, before any of it is held in memory."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is past the limit of {MAX_BYTES >> 30} GB for a table. Split it, or round its numbers."
        )
    feeds = returns = 0
    with path.open("rb") as file:
        start = file.read(MAX_LINE_BYTES)
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{path} is a workbook or an archive. Save its table as CSV, or unpack it.")
        lines = re.split(b"[\r\n]+", start, maxsplit=LINES_ABOVE_HEADER + 1)[: LINES_ABOVE_HEADER + 1]
        if any(line.count(separator) >= MAX_COLUMNS for line in lines for separator in SEPARATORS.encode()):
            raise InputError(f"{path} is past the limit of {MAX_COLUMNS:,} columns. Remove those that are not needed.")
        for block in itertools.chain([start], iter(lambda: file.read(MAX_LINE_BYTES), b"")):
            if len(block) == MAX_LINE_BYTES and b"\n" not in block and b"\r" not in block:
                raise InputError(f"{path} has a row past the limit of {MAX_LINE_BYTES >> 20} MB. Give a CSV table.")
            feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
            if max(feeds, returns) > MAX_LINES:
                raise InputError(f"{path} is past the limit of {MAX_LINES:,} rows. Split it, or keep fewer.")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically. Text that a spreadsheet would run gets a leading apostrophe; NaN is an empty cell."""
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(map(guard, row) for row in itertools.chain([header], rows))


def guard(cell: object) -> object:
    if isinstance(cell, str):
        return cell if WHOLE_NUMBER.fullmatch(cell) else FORMULA.sub("'", cell)
    return "" if isinstance(cell, float | np.floating) and math.isnan(cell) else cell


def unguard(cell: str) -> str:
    return GUARDED.sub("", cell) if "'" in cell else cell


def cleaned(cell: str) -> str:
    """Take off the spaces, a joined file's byte-order mark, and what `guard` put on."""
    return unguard(cell.lstrip("\ufeff").strip())
