"""From a table's line to cells, and from a cell to a number."""

import csv
import math
import re

from pc_adv.support.files import SPREADSHEET_ERROR

_MISSING = ("", "na", "n/a", "<na>", "null", "none", "nan", "-nan(ind)", "1.#qnan", "-1.#ind")


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "%")) and not SPREADSHEET_ERROR.match(line.lstrip())


def split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.replace('"', "").split()
    if '"' in line:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split(separator)


def to_number(cell: str) -> float | None:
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


def has_thousands_marks(cell: str) -> bool:
    """Whether the cell is like 1,234.5 or 1 234,5."""
    return bool(re.fullmatch(r"-?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?", cell.strip()))


def is_integer(cell: str) -> bool:
    """Whether the cell is written without a decimal mark or an exponent."""
    return cell.strip().lstrip("-").isdecimal()
