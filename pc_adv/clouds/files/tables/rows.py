"""Telling a table's points from rows of numbers that are none: pandas' header, and a total without a label."""

from pathlib import Path

import numpy as np

from pc_adv.clouds.files.tables.cells import is_integer, split_cells
from pc_adv.clouds.files.tables.values import Table
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log

# Among fewer, a point may well be the sum of the others, as a tetrahedron's (1, 1, 1) is.
_FEW_ROWS = 10


def point_rows(table: Table, path: Path) -> np.ndarray:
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
