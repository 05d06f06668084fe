"""Telling a table's x, y and z from its other measurements, and both from its row numbers."""

import numpy as np

from pc_adv.clouds.files.tables.cells import has_thousands_marks
from pc_adv.clouds.files.tables.values import TITLE_CURE, Table
from pc_adv.support.errors import InputError

_ID_WORDS = {"id", "ids", "index", "idx", "unnamed", "uid", "fid", "oid", "pid", "objectid", "pointid"}
# These name an ID only if no value repeats.
_COUNTER_WORDS = {"point", "pt", "no", "nr", "num", "number", "row", "name", "key"}
_OTHER_WORDS = {
    "time",
    "timestamp",
    "frame",
    "label",
    "class",
    "intensity",
    "reflectance",
    "ring",
    "red",
    "green",
    "blue",
}
_WIDEST = 64
_CURE = "Add a header that names the columns x, y and z."


def point_columns(values: np.ndarray, table: Table) -> np.ndarray:
    """x, y and z, then the other columns in their order, less those that number the rows."""
    layout, places = table.layout, range(values.shape[1])
    words = layout.header.words if layout.header else []
    names = [words[column] if column < len(words) else None for column in layout.columns]
    ids = {place for place in places if _is_named_id(names[place], values[:, place])}
    if layout.header and (named := layout.header.axes()) and set(named) <= set(layout.columns):
        axes = [layout.columns.index(column) for column in named]
    else:
        candidates = [place for place in places if place not in ids and not _OTHER_WORDS & (names[place] or set())]
        while len(candidates) > 3 and _numbers_rows(values[:, candidates[:4]]):
            ids.add(candidates.pop(0))
        if len(values) == 3 and len(candidates) > 9:  # A row for each axis.
            return values[:, candidates].T
        _check_candidates(values, candidates)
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


def _check_candidates(values: np.ndarray, candidates: list[int]) -> None:
    if len(candidates) < 3:
        raise InputError(f"apart from IDs and labels it has only {len(candidates)} columns of numbers. {_CURE}")
    if len(candidates) > max(len(values), _WIDEST):
        raise InputError(f"it has {len(values)} rows of {len(candidates):,} numbers. Write one point on each row.")
    kinds = "".join("i" if _is_whole(values[:, place]) else "f" for place in candidates[:5])
    if kinds.startswith(("ifff", "iifff")):
        raise InputError(f"its rows start with integers, which may be labels or coordinates. {_CURE}")
