"""CSV files, read as people save them and written so that spreadsheets run nothing in them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from digitus.errors import InputError, reading
from digitus.files import atomic, read_text

MAX_BYTES = 1 << 30
SEPARATORS = ",;\t|"
LINES_ABOVE_HEADER = 50
NO_VALUE = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}
AS_PYTHON = str.maketrans(",−_", ".-?")  # `float` would read 1_000, which no table means as a number
FORMULA = re.compile(r"'*[=+\-@\t\r]")
WHOLE_NUMBER = re.compile(r"-\d+")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Table:
    """A CSV file's cells, without their surrounding spaces. Every row is as long as the header."""

    path: Path
    separator: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # where each row is in the file, for messages

    def place(self, row: int, column: int) -> str:
        """Name a cell for a message."""
        return f"{self.path}, row {self.lines[row]}: {self.header[column]} {self.rows[row][column]!r}"

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """Return these columns as floats (rows, columns), NaN where a cell has no value."""
        cells = [row[column] for row in self.rows for column in columns]
        values = np.empty(len(cells))

        def place(index: int) -> str:
            return self.place(index // len(columns), columns[index % len(columns)])

        for index, cell in enumerate(cells):
            try:
                values[index] = math.nan if cell.lower() in NO_VALUE else float(cell.translate(AS_PYTHON))
            except ValueError:
                raise InputError(f"{place(index)} is not a number. Correct it, or leave the cell empty.") from None
        commas = [index for index, cell in enumerate(cells) if "," in cell]
        mixed = commas and any("." in cell for cell in cells)
        if mixed or (commas and self.separator != ";" and all(THOUSANDS.fullmatch(cells[i]) for i in commas)):
            raise InputError(
                f"{place(commas[0])} has a comma that may mark decimals or thousands. "
                "Save the table with one decimal mark throughout, and no thousands separator."
            )
        return values.reshape(len(self.rows), len(columns))


def read_rows(path: Path, is_header: Callable[[list[str]], bool], expected: str = "a header") -> Table:
    """Read the table that starts at the first row for which `is_header` holds, under any usual separator."""
    with reading(path, "a table"):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 30} GB, the limit for a table. Split it.")
        text = read_text(path)
        for separator in SEPARATORS:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
            cleaned = ([unguard(cell.strip()) for cell in row] for row in reader)
            if header := next(filter(is_header, itertools.islice(cleaned, LINES_ABOVE_HEADER)), None):
                break
        else:
            raise InputError(f"{path} has no row that looks like {expected}.")
        while not header[-1]:
            header.pop()
        table = Table(path, separator, header, [], [])
        for row in cleaned:
            if not any(row) or row[: len(header)] == header:  # tables that were joined repeat their header
                continue
            if len(row) < len(header) or any(row[len(header) :]):
                raise InputError(
                    f"{path}, row {reader.line_num}: has {len(row)} cells, and the header has {len(header)}. "
                    f"Complete or remove the row, and put quotes around any cell that holds {separator!r}."
                )
            table.rows.append(row[: len(header)])
            table.lines.append(reader.line_num)
    return table


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table atomically. Text that a spreadsheet would run gets a leading apostrophe; NaN is an empty cell."""
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(map(guard, row) for row in itertools.chain([header], rows))


def guard(cell: object) -> object:
    if isinstance(cell, str):
        return f"'{cell}" if FORMULA.match(cell) and not WHOLE_NUMBER.fullmatch(cell) else cell
    return "" if isinstance(cell, float | np.floating) and math.isnan(cell) else cell


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
