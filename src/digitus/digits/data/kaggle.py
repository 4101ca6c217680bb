"""Kaggle's CSV: a picture a row, with or without a header and a label.

These tables have tens of millions of cells, so NumPy parses them, and not `digitus.tables.read_rows`.
"""

import csv
import re
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from digitus.digits.data.idx import unpacked
from digitus.digits.data.samples import Samples, checked, square_side
from digitus.errors import InputError, reading
from digitus.files import decode
from digitus.tables import LINES_ABOVE_HEADER, MAX_BYTES, NO_VALUE, SEPARATORS, unguard

FEWEST_PIXELS = 9
LABEL_NAMES = ("label", "labels", "digit", "class", "target", "y")
PIXEL_NAME = re.compile(r"(?:pixel|pix|px|p|x)?[ _.-]*(\d+)(?:[x_](\d+))?")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


def read_csv(path: Path) -> Samples:
    """Read a table of pixels."""
    with reading(path, "a table"):
        with unpacked(path) as file:
            content = file.read(MAX_BYTES + 1) if path.stat().st_size <= MAX_BYTES else None
        if content is None or len(content) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 30} GB, the limit for a table. Split it.")
        lines = decode(content).splitlines()
        del content
        start, separator = find_start(path, lines)
        first, empty = cells(lines[start], separator), f'{separator} \t"\x1a'
        has_header = is_header(first)
        rows = {
            number: line
            for number, line in enumerate(lines[start:], start + 1)
            if line.strip(empty) and not (has_header and line == lines[start])  # joined tables repeat the header
        }
        if not rows:
            raise InputError(f"{path} has a header and no rows. Export it again.")
        label, pixels = named_columns(path, first) if has_header else bare_columns(rows, separator)
        for number, line in rows.items():
            if line.count(separator) != len(first) - 1:
                count = len(cells(line, separator))
                if not max(*pixels, label or 0) < count <= len(first):
                    raise InputError(
                        f"{path}, row {number}: has {count} cells, and the first row has {len(first)}. "
                        "Complete or remove the row. If the file is cut short, copy it again."
                    )
        labels = None if label is None else read_labels(path, rows, separator, label)
        return checked(read_pixels(path, rows, separator, pixels), labels, path)


def cells(line: str, separator: str) -> list[str]:
    """Return a line's cells, without spaces around them or empty ones at the end."""
    row = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    while row and not row[-1]:
        row.pop()
    return row


def find_start(path: Path, lines: list[str]) -> tuple[int, str]:
    """Return the first line that is wide enough for a picture, and its separator."""
    for index, line in enumerate(lines[:LINES_ABOVE_HEADER]):
        for separator in sorted(SEPARATORS, key=lambda separator: separator == ","):  # a comma may mark decimals
            if sum(map(bool, cells(line, separator))) >= FEWEST_PIXELS:
                return index, separator
    raise InputError(f"{path} has no row of pixels. Give a table of label,pixel0,pixel1,… with a picture a row.")


def is_header(row: list[str]) -> bool:
    """Return whether a row names columns: in words, or counting up as pandas does."""
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    counting = any(numbers == [str(first + index) for index in range(len(numbers))] for first in (0, 1))
    return counting or len(numbers) < len(row) / 2


def named_columns(path: Path, header: list[str]) -> tuple[int | None, list[int]]:
    """Return the label's column and the pixels' columns, in the order of their numbers."""
    names = [name.lower() for name in header]
    labels = [column for column, name in enumerate(names) if name in LABEL_NAMES]
    numbered = [
        (int(match[1]), int(match[2] or 0), column)
        for column, name in enumerate(names)
        if (match := PIXEL_NAME.fullmatch(name))
    ]
    if len(numbered) < FEWEST_PIXELS:
        raise InputError(f"{path} has no columns named pixel0, pixel1 and so on. Name them so, or remove the header.")
    if len(labels) > 1 or len({place[:2] for place in numbered}) < len(numbered):
        raise InputError(f"{path} has two columns for the label, or for one pixel. Remove or rename one.")
    pixels = [column for *_, column in sorted(numbered)]
    if not labels and square_side(len(pixels) - 1) and names[pixels[0]] == "0":  # pandas counted the label too
        return pixels[0], pixels[1:]
    return labels[0] if labels else None, pixels


def bare_columns(rows: dict[int, str], separator: str) -> tuple[int | None, list[int]]:
    """Return the same for a table with no header. Its label comes first, unless that column is a picture's corner."""
    some = [cells(line, separator) for line in list(rows.values())[:: len(rows) // 100 + 1]]
    columns = list(range(len(some[0])))
    if not square_side(len(columns) - 1):
        return None, columns
    is_last = len({row[0] for row in some}) == 1 < len({row[-1] for row in some}) and len(some) > 20
    return columns.pop(-1 if is_last else 0), columns


def read_labels(path: Path, rows: dict[int, str], separator: str, column: int) -> Array | None:
    """Return the labels as text, or None if the whole column is empty."""
    labels = [
        unguard((cells(line, separator) if '"' in line else line.split(separator, column + 1))[column].strip())
        for line in rows.values()
    ]
    missing = [number for number, label in zip(rows, labels, strict=True) if label.lower() in NO_VALUE - {"none"}]
    if len(missing) == len(rows):
        return None
    if missing:
        raise InputError(f"{path}, row {missing[0]}: has no label. Fill it in, or remove the row.")
    return np.array([plain(label) for label in labels])


def plain(label: str) -> str:
    """Return a whole number without the decimals or exponent that a program gave it, and other text as it is."""
    if (label.isascii() and label.isdecimal()) or not NUMBER.fullmatch(label):
        return label
    return str(int(value)) if (value := float(label.replace(",", "."))).is_integer() else label


def read_pixels(path: Path, rows: dict[int, str], separator: str, columns: list[int]) -> Array:
    """Return (rows, pixels), or say which cell is not a number."""
    lines = [line if separator == "," else line.replace(",", ".") for line in rows.values()]
    whole = all(line.encode().translate(None, separator.encode()).isdigit() for line in lines)
    dtype = np.uint32 if whole else np.float32  # whole numbers are parsed several times as fast
    try:
        return np.loadtxt(lines, dtype, None, separator, usecols=columns, ndmin=2, quotechar='"')
    except ValueError as error:
        if not (place := re.search(r"string (.*) to .* row (\d+), column (\d+)", str(error))):
            raise
        raise InputError(
            f"{path}, row {list(rows)[int(place[2])]}, column {place[3]}: {place[1]} is not a number. Correct it."
        ) from None
