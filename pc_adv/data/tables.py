"""Points from text tables, as scanners and spreadsheets write them."""

import csv
import math
import re
from array import array
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pc_adv.core.errors import InputError
from pc_adv.core.files import SPREADSHEET_ERROR
from pc_adv.data.limits import MAX_POINTS, check_count

# On a tie the earlier wins: beside any other separator, a comma is a decimal comma.
_SEPARATORS = (";", "\t", "|", " ", ",")
_SAMPLE_LINES = 200
_MISSING = ("", "na", "n/a", "null", "none", "nan", "-nan(ind)", "1.#qnan", "-1.#ind")
_AXIS_WORDS = ({"x", "easting", "east"}, {"y", "northing", "north"}, {"z", "elevation", "elev", "height", "altitude"})
_NOT_A_POSITION = {"normal", "norm", "n", "pixel", "sigma", "error", "std"}
_TITLE_CURE = "Start a title or a note with #."

Line = tuple[int, str]


def read_table(path: Path) -> np.ndarray:
    """The x, y and z columns as float64 `[points, 3]`, with NaN for a missing value.

    They are the columns that a header calls so, or else the first three that hold numbers, a row counter aside.
    """
    _check_length(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        stripped = ((number, line.rstrip("\r\n")) for number, line in enumerate(file, 1))
        lines = (line for line in stripped if line[1].strip(' \t,;|"\x1a'))
        sample = list(islice(lines, _SAMPLE_LINES))
        layout = _Layout.of(sample)
        values = array("d")
        headings = {line for _, line in sample[: layout.first_row]}  # Joined files repeat them.
        for number, line in chain(sample, lines):
            if line not in headings and not _is_comment(line):
                values.extend(layout.point(number, line))
    return np.frombuffer(values).reshape(-1, 3)


def _check_length(path: Path) -> None:
    if path.stat().st_size > MAX_POINTS:
        with path.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b""))
        if lines > MAX_POINTS + _SAMPLE_LINES:
            check_count(lines, "lines")


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "%")) and not SPREADSHEET_ERROR.match(line.lstrip())


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.replace('"', "").split()
    return (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else line.split(separator)
    )


def _number(cell: str) -> float | None:
    """The cell's value, NaN if it is marked as missing, and None if it is text."""
    try:
        return float(cell)
    except ValueError:
        cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    if cell.lower() in _MISSING or SPREADSHEET_ERROR.fullmatch(cell):
        return math.nan
    try:
        # A comma at either end is a separator beside a space, and no decimal comma.
        return None if cell[0] == "," or cell[-1] == "," else float(cell.replace(",", "."))
    except ValueError:
        return None


def _numeric_columns(cells: list[str]) -> tuple[int, ...]:
    return tuple(column for column, cell in enumerate(cells) if cell.strip() and _number(cell) is not None)


@dataclass(frozen=True)
class _Layout:
    """Where the points are in a table, judged from its first lines."""

    separator: str
    first_row: int
    width: int
    columns: tuple[int, ...]

    @classmethod
    def of(cls, sample: list[Line]) -> "_Layout":
        if any("\0" in line for _, line in sample):
            raise InputError("it is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as CSV UTF-8).")
        tables = {separator: _rows_of_numbers(sample, separator) for separator in _SEPARATORS}
        separator = max(_SEPARATORS, key=lambda separator: len(tables[separator]))
        rows = tables[separator]
        if not rows:
            example = f" (line {sample[-1][0]} is {sample[-1][1][:60]!r})" if sample else ""
            raise InputError(
                f"no row has three numbers{example}. Write x, y and z on each row, without units or thousands marks."
            )
        shapes = [(_numeric_columns(cells), len(cells)) for cells in rows.values()]
        usual, length = Counter(shapes).most_common(1)[0][0]
        usual_rows = [cells for cells, shape in zip(rows.values(), shapes, strict=True) if shape == (usual, length)]
        _check_commas(usual_rows, separator)

        # Rows with missing or broken values may come first; they are data all the same.
        first_row = [_looks_like_data(line, separator, usual_rows[0]) for _, line in sample].index(True)
        # A row of units or a count may stand between the header and the data.
        named = (_named_columns(line, separator, usual_rows[0]) for _, line in reversed(sample[:first_row]))
        columns = next(filter(None, named), None) or _leading_columns(usual_rows, usual)
        whole_rows = [len(cells) for position, cells in rows.items() if first_row <= position < len(sample) - 1]
        return cls(separator, first_row, max(min([usual[-1] + 1, *whole_rows]), max(columns) + 1), columns)

    def point(self, number: int, line: str) -> list[float]:
        cells = _cells(line, self.separator)
        if len(cells) < self.width:
            raise InputError(
                f"line {number} ({line[:60]!r}) has fewer columns than the others, so the file may be cut off. "
                + _TITLE_CURE
            )
        point = []
        for column in self.columns:
            value = _number(cells[column])
            if value is None:
                raise InputError(f"line {number} has {cells[column][:40]!r} where a number belongs. {_TITLE_CURE}")
            point.append(value)
        return point


def _rows_of_numbers(sample: list[Line], separator: str) -> dict[int, list[str]]:
    rows = {position: _cells(line, separator) for position, (_, line) in enumerate(sample) if not _is_comment(line)}
    return {position: cells for position, cells in rows.items() if len(_numeric_columns(cells)) >= 3}


def _looks_like_data(line: str, separator: str, usual_row: list[str]) -> bool:
    """Whether a line is a point, whole or broken, and no title."""
    if _is_comment(line):
        return False
    cells, usual = _cells(line, separator), _numeric_columns(usual_row)
    found = [column for column in _numeric_columns(cells) if column in usual]
    if len(cells) == len(usual_row):
        return 2 * len(found) > len(usual)
    # With a note more or a column less it is still a point, unless it is a date among decimals: "05 01 2024 scan".
    is_whole = [all(row[column].strip().lstrip("-").isdecimal() for column in found) for row in (cells, usual_row)]
    return found[:3] == list(usual[:3]) and is_whole != [True, False]


def _check_commas(rows: list[list[str]], separator: str) -> None:
    cells = [cell.strip() for row in rows for cell in row]
    # "-0,5" and "1,05", split at the comma, leave whole numbers that nobody writes.
    has_halves = any(re.fullmatch(r"-0|0\d+", cell) for row in rows for cell in row[1:])
    if separator == "," and has_halves and len(rows[0]) > 3 and not any("." in cell for cell in cells):
        raise InputError("commas seem to be both its separator and its decimal mark. Export it with semicolons.")
    numbers = [cell for cell in cells if _number(cell) is not None]
    with_comma = next((cell for cell in numbers if "," in cell), None)
    with_point = next((cell for cell in numbers if "." in cell), None)
    if with_comma and with_point:
        raise InputError(
            f"it has both {with_comma!r} and {with_point!r}, so its decimal mark is unclear. "
            "Export it without thousands marks."
        )


def _named_columns(header: str, separator: str, row: list[str]) -> tuple[int, ...] | None:
    """The columns that the header calls x, y and z, as in "X", "//X", "x (m)", "pos_x" or "Easting"."""
    header = re.sub(r"\(.*?\)|\[.*?]", "", header.lstrip(" #/%"))
    names = _cells(header, separator)
    if separator == " " and re.search("[,;]", header):
        names = re.split(r"\s*[,;]\s*", header.strip())
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in names)
    words = [set(re.findall(r"[^\W\d_]+", name)) for name in spaced]
    columns = []
    for axis in _AXIS_WORDS:
        named = [column for column, name in enumerate(words) if name & axis and not name & _NOT_A_POSITION]
        if not named:
            return None
        # Of several, the plainest: "z" before "height", and that before "antenna height".
        columns.append(min(named, key=lambda column: sum(map(len, words[column]))))
    # R leaves its column of row names out of the header.
    shift = 1 if len(row) == len(names) + 1 and row[0].strip() == "1" else 0
    is_header = len(set(columns)) == 3 and max(columns) + shift < len(row)
    return tuple(column + shift for column in columns) if is_header else None


def _leading_columns(rows: list[list[str]], numeric: tuple[int, ...]) -> tuple[int, ...]:
    first = [row[numeric[0]].strip() for row in rows]
    counts_rows = len(rows) > 2 and all(map(str.isdecimal, first)) and bool(np.all(np.diff(list(map(int, first))) > 0))
    columns = numeric[1:4] if counts_rows and len(numeric) > 3 else numeric[:3]
    for column, cell in enumerate(rows[0][: columns[-1]]):
        if column not in numeric and re.fullmatch(r"-?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell.strip()):
            raise InputError(f"{cell!r} is not a plain number. Export it without thousands marks.")
    return columns
