"""A table's separator, header and numeric columns, judged from its first lines."""

import re
from collections import Counter

from pc_adv.clouds.files.tables.cells import has_thousands_marks, is_comment, is_integer, split_cells, to_number
from pc_adv.support.errors import InputError

# On a tie the earlier wins: beside any other separator, a comma is a decimal comma.
_SEPARATORS = (";", "\t", "|", " ", ",")
_AXIS_WORDS = ({"x", "easting", "east"}, {"y", "northing", "north"}, {"z", "elevation", "elev", "height", "altitude"})
_NOT_A_POSITION = {"normal", "norm", "n", "pixel", "sigma", "error", "std"}

Line = tuple[int, str]
Header = list[set[str]]  # Each column's name, as lower-case words.


class Layout:
    """Where the numbers are in a table that starts with these numbered lines.

    Attributes:
        first_row: How many of the first lines are titles and headers.
        width: How many cells a row must have.
        columns: Those that hold numbers.
        header: Empty if there is none.
        counting_row: The first row, if it is one like `0,1,2`, which may be a header or a point.
        has_integer_rows: Whether other rows are written in integers, as that one is.
    """

    def __init__(self, sample: list[Line]) -> None:
        separator, rows = _separated(sample)
        shapes = [(_numeric_columns(cells), len(cells)) for cells in rows.values()]
        usual, length = Counter(shapes).most_common(1)[0][0]
        usual_rows = [cells for cells, shape in zip(rows.values(), shapes, strict=True) if shape == (usual, length)]
        _check_commas(usual_rows, separator)

        # Rows with missing or broken values may come first; they are data all the same.
        first_row = [_looks_like_data(line, separator, usual_rows[-1]) for _, line in sample].index(True)
        header = _header(sample[:first_row], separator, usual_rows)
        first, counting_row = split_cells(sample[first_row][1], separator), None
        # Between spaces, any title with as many words as there are columns looks like a header.
        if _counts_columns(first) and not (axis_columns(header) if separator == " " else header):
            if len(_numeric_columns(first)) < len(usual) or len(usual) > 4:
                first_row += 1
                header = _header(sample[:first_row], separator, usual_rows)
            else:
                counting_row = sample[first_row]

        if not (axes := axis_columns(header)):
            for cell in usual_rows[-1][: usual[2]]:
                if to_number(cell) is None and has_thousands_marks(cell):
                    raise InputError(f"{cell!r} is not a plain number. Export it without thousands marks.")
        body = {position: cells for position, cells in rows.items() if position >= first_row}
        whole_rows = [len(cells) for position, cells in body.items() if position < len(sample) - 1]
        self.width = max(min([usual[-1] + 1, *whole_rows]), max(axes or usual[:3]) + 1)
        optional = {column for cells in body.values() for column in _numeric_columns(cells) if column > usual[2]}
        optional -= {column for row in body.values() for column, cell in enumerate(row) if to_number(cell) is None}
        self.columns = tuple(sorted({*usual, *axes, *optional}))
        others = (row for row in usual_rows if row != first)
        self.has_integer_rows = any(all(is_integer(row[column]) for column in usual[:3]) for row in others)
        self.separator, self.first_row, self.header, self.counting_row = separator, first_row, header, counting_row


def _separated(sample: list[Line]) -> tuple[str, dict[int, list[str]]]:
    """The separator, and the cells of each line that has three numbers, by its position."""
    if any("\0" in line for _, line in sample):
        raise InputError("it is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as CSV UTF-8).")
    tables = {separator: _rows_of_numbers(sample, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda separator: len(tables[separator]))
    tabs = {sample[position][1].count("\t") for position in tables[" "]}
    if separator == " " and len(tabs) == 1 and 2 * len(tables["\t"]) > len(tables[" "]):
        separator = "\t"  # A broken cell with a space in it must not shift its row.
    rows = tables[separator]
    if not rows:
        example = f" (line {sample[-1][0]} is {sample[-1][1][:60]!r})" if sample else ""
        raise InputError(f"no row has three numbers{example}. Write x, y and z, without units or thousands marks.")
    return separator, rows


def _header(titles: list[Line], separator: str, rows: list[list[str]]) -> Header:
    """The last line above the data that names x, y and z, or else the last that has a name for each column."""
    width = len(rows[0])
    headers = [_as_header(line, separator) for _, line in reversed(titles)]
    row_names = [row[0].strip() for row in rows]
    if len(set(row_names)) == len(rows) and all(is_integer(name) or to_number(name) is None for name in row_names):
        has_spare_column = len(_numeric_columns(rows[0][1:])) >= 3 and rows[0][-1].strip()
        # R and pandas can leave their column of row names out of the header.
        headers = [[set(), *names] if has_spare_column and len(names) == width - 1 else names for names in headers]
    # A row of units or a count may stand between the header and the data.
    naming_axes = (header for header in headers if max(axis_columns(header) or [width]) < width)
    whole = (header for header in headers if len(header) == width and sum(map(bool, header)) > 1)
    return next(naming_axes, None) or next(whole, [])


def _as_header(line: str, separator: str) -> Header:
    """The line read as a header. Units in brackets are left out."""
    line = re.sub(r"\(.*?\)|\[.*?]", "", line.lstrip(" #/%"))
    names = split_cells(line, separator)
    if separator == " " and re.search("[,;]", line):
        names = re.split(r"\s*[,;]\s*", line.strip())
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in names)
    return [set(re.findall(r"[^\W\d_]+", name)) or {name.strip()} - {""} for name in spaced]


def axis_columns(header: Header) -> tuple[int, ...]:
    """The columns called x, y and z, as in "X", "//X", "x (m)", "pos_x" or "Easting": all three, or none."""
    columns = []
    for axis in _AXIS_WORDS:
        if named := [column for column, name in enumerate(header) if name & axis and not name & _NOT_A_POSITION]:
            # Of several, the plainest: "z" before "height", and that before "antenna height".
            columns.append(min(named, key=lambda column: sum(map(len, header[column]))))
    return tuple(columns) if len(set(columns)) == 3 else ()


def _numeric_columns(cells: list[str]) -> tuple[int, ...]:
    return tuple(column for column, cell in enumerate(cells) if cell.strip() and to_number(cell) is not None)


def _counts_columns(cells: list[str]) -> bool:
    """Whether the numbers are those that pandas gives columns without names, in any order."""
    numbers = [to_number(cells[column]) for column in _numeric_columns(cells)]
    return any(set(numbers) == set(range(start, start + len(numbers))) for start in (0, 1))


def _rows_of_numbers(sample: list[Line], separator: str) -> dict[int, list[str]]:
    rows = {position: split_cells(line, separator) for position, (_, line) in enumerate(sample) if not is_comment(line)}
    return {position: cells for position, cells in rows.items() if len(_numeric_columns(cells)) >= 3}


def _looks_like_data(line: str, separator: str, usual_row: list[str]) -> bool:
    """Whether a line is a point, whole or broken, and no title."""
    if is_comment(line):
        return False
    cells, usual = split_cells(line, separator), _numeric_columns(usual_row)
    found = [column for column in _numeric_columns(cells) if column in usual]
    if len(cells) == len(usual_row):
        return 2 * len(found) > len(usual)
    # With a note more or a column less it is still a point, unless it is a date among decimals: "05 01 2024 scan".
    is_whole = [all(is_integer(row[column]) for column in found) for row in (cells, usual_row)]
    return found[:3] == list(usual[:3]) and is_whole != [True, False]


def _check_commas(rows: list[list[str]], separator: str) -> None:
    cells = [cell.strip() for row in rows for cell in row]
    # "-0,5" and "1,05", split at the comma, leave whole numbers that nobody writes.
    has_halves = any(re.fullmatch(r"-0|0\d+", cell) for row in rows for cell in row[1:])
    if separator == "," and has_halves and len(rows[0]) > 3 and not any("." in cell for cell in cells):
        raise InputError("commas seem to be both its separator and its decimal mark. Export it with semicolons.")
    numbers = [cell for cell in cells if to_number(cell) is not None]
    with_comma = next((cell for cell in numbers if "," in cell), None)
    with_point = next((cell for cell in numbers if "." in cell), None)
    if with_comma and with_point:
        raise InputError(
            f"it has both {with_comma!r} and {with_point!r}, so its decimal mark is unclear. "
            "Export it without thousands marks."
        )
