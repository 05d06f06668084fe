"""Telling a table's points from its other numbers: IDs, pandas' header, and a total without a label."""

from pathlib import Path

import numpy as np

from pc_adv.clouds.files.tables.cells import has_thousands_marks, is_integer, split_cells
from pc_adv.clouds.files.tables.layout import axis_columns
from pc_adv.clouds.files.tables.values import TITLE_CURE, Table
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log

# Among fewer, a point may well be the sum of the others, as a tetrahedron's (1, 1, 1) is.
_FEW_ROWS = 10
_ID_WORDS = {"id", "ids", "index", "idx", "unnamed", "uid", "fid", "oid", "pid", "objectid", "pointid"}
# These name an ID only if no value repeats.
_COUNTER_WORDS = {"point", "pt", "no", "nr", "num", "number", "row", "name", "key"}
_OTHER_WORDS = set("time timestamp frame label class intensity reflectance ring red green blue".split())
_WIDEST = 64
_CURE = "Add a header that names the columns x, y and z."


def read_table(path: Path) -> np.ndarray:
    """float64 `[points, columns]`: x, y and z, then the other measurements, with NaN for a missing value."""
    table = Table(path)
    return _point_columns(_point_rows(table, path), table)


def _point_rows(table: Table, path: Path) -> np.ndarray:
    """The rows of `table.values` that are points."""
    if table.layout.counting_row is None or len(table.values) < 2:
        return _without_total(table.values, path)
    number, line = table.layout.counting_row
    first, rest = table.values[0], _without_total(table.values[1:], path)
    others = rest[(rest != first).any(axis=1)]  # Joined files repeat their header.
    is_near = _is_near(first[:3], others[:, :3])
    is_bare = sum(map(is_integer, split_cells(line, table.layout.separator))) >= 3  # As pandas writes it.
    if is_near and (table.layout.has_integer_rows or not is_bare):
        if not (is_bare and np.array_equal(first[:3], (0, 1, 2))):
            if not is_bare:
                log.warning(f"{path}: line {number} ({line[:60]!r}) is taken as a point. If it is a header, delete it.")
            return np.vstack([first, rest])
        raise InputError(
            f"line {number} ({line[:60]!r}) may be a header or a point, since other rows hold integers too. "
            "Put a header that names x, y and z in its place, or above it if it is a point."
        )
    if is_near or not is_bare:
        log.warning(
            f"{path}: line {number} ({line[:60]!r}) is taken as a header. If it is a point, name x, y and z above it."
        )
    return np.asarray(others)


def _is_near(point: np.ndarray, others: np.ndarray) -> bool:
    others = others[np.isfinite(others).all(axis=1)]
    if len(others) < _FEW_ROWS:
        return True
    low, high = others.min(axis=0), others.max(axis=0)
    margin = (high - low).max() / 4
    return bool(np.all((point >= low - margin) & (point <= high + margin)))


def _without_total(values: np.ndarray, path: Path) -> np.ndarray:
    if len(values) <= _FEW_ROWS:
        return values
    rest, last, finite = values[:-1], values[-1], np.isfinite(values[:-1])
    sums = rest.sum(axis=0, where=finite)
    low, high = rest.min(axis=0, where=finite, initial=np.inf), rest.max(axis=0, where=finite, initial=-np.inf)
    error = np.abs(last - sums)
    if np.any((error < 1e-3 * np.abs(sums)) & (np.abs(sums) > 3 * np.maximum(np.abs(low), np.abs(high)))):
        return rest
    # A centred cloud's total lies among its points. A symmetric grid may end with its centre, which is no total.
    matches = error < 1e-4 * (high - low)
    if matches.sum() >= 3 and (last[matches].any() or np.mod(rest[:, matches], 1).any()):
        log.warning(f"{path}: the last row is the sum of the others, so it is taken as a total.")
        return rest
    return values


def _point_columns(values: np.ndarray, table: Table) -> np.ndarray:
    """x, y and z, then the other columns in their order, less those that number the rows."""
    layout, places = table.layout, range(values.shape[1])
    names = [layout.header[column] if column < len(layout.header) else None for column in layout.columns]
    ids = {place for place in places if _is_named_id(names[place], values[:, place])}
    if (named := axis_columns(layout.header)) and set(named) <= set(layout.columns):
        axes = [layout.columns.index(column) for column in named]
    else:
        candidates = [place for place in places if place not in ids and not _OTHER_WORDS & (names[place] or set())]
        while len(candidates) > 3 and _numbers_rows(values[:, candidates[:4]]):
            ids.add(candidates.pop(0))
        if len(values) == 3 and len(candidates) > 9:  # A row for each axis.
            return values[:, candidates].T
        if len(candidates) < 3:
            raise InputError(f"apart from IDs and labels it has only {len(candidates)} columns of numbers. {_CURE}")
        if len(candidates) > max(len(values), _WIDEST):
            raise InputError(f"it has {len(values)} rows of {len(candidates):,} numbers. Write one point on each row.")
        kinds = "".join("i" if _is_whole(values[:, place]) else "f" for place in candidates[:5])
        if kinds.startswith(("ifff", "iifff")):
            raise InputError(f"its rows start with integers, which may be labels or coordinates. {_CURE}")
        axes = candidates[:3]
    for number, cell in sorted(table.first_text[place] for place in axes if place in table.first_text):
        cure = "Export it without thousands marks." if has_thousands_marks(cell) else TITLE_CURE
        raise InputError(f"line {number} has {cell[:40]!r} where a number belongs. {cure}")
    others = [place for place in places if place not in {*axes, *ids} and not _counts_up(values[:, place])]
    return values[:, [*axes, *others]]


def _is_whole(column: np.ndarray) -> bool:
    known = column[np.isfinite(column)]
    return bool(len(known)) and bool(np.all(known == np.floor(known)))


def _is_distinct(column: np.ndarray) -> bool:
    known = column[np.isfinite(column)]
    return len(known) > 2 and len(np.unique(known)) == len(known)


def _counts_up(column: np.ndarray) -> bool:
    """Whether it is a row counter. That of joined tables starts again now and then."""
    return len(column) > 2 and bool(np.mean(np.diff(column) == 1) > 0.99) and _is_whole(column)


def _is_named_id(name: set[str] | None, column: np.ndarray) -> bool:
    if name is None:
        return False
    if name & _ID_WORDS:
        return _is_whole(column)
    return name <= _COUNTER_WORDS and _is_whole(column) and _is_distinct(column)


def _numbers_rows(four: np.ndarray) -> bool:
    """Whether the first of four columns is an ID, judged by its values."""
    first = four[:, 0]
    if _counts_up(first):
        return True
    if not (_is_whole(first) and _is_distinct(first)):
        return False
    if not _is_whole(four[:, 1]):
        return True
    # Integer coordinates that lay this close together would repeat, as birthdays do.
    spans = np.nanmax(four, axis=0) - np.nanmin(four, axis=0)
    if spans[0] == len(first) - 1 or len(first) ** 2 > 40 * spans[0]:
        return True
    if np.all(np.diff(first) > 0) or spans[0] > 10 * spans[1:].max():
        raise InputError(f"its first column of numbers may be an ID or x, since no value in it repeats. {_CURE}")
    return False
