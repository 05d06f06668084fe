"""Matrix products that skip the zeros of their left factor, of which a ReLU leaves half or more.

The right factor comes in *panels*, `[columns / PANEL, rows, PANEL]`. All widths are multiples of `PANEL`.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pc_adv.support.kernels import aligned, as_input, summing_kernel, summing_part
from pc_adv.support.lanes import PANEL, Lanes, filled_panel, if_below, load_panel, multiply_add, nonzero_bits, store

_ROWS = 256  # At a time. Their sums for one panel stay in the second cache, and 64 rows of the panel in the first.
_NOTHING = as_input(np.zeros((0, PANEL), np.float32))
Packed = tuple[np.ndarray, np.ndarray]


def room_to_pack(rows: int, width: int) -> Packed:
    """For the rows' values in blocks of `PANEL`, and for the bits that say which of those are not zero."""
    return aligned(rows * width), np.empty(rows * width // PANEL, np.uint64)


@summing_part
def pack(left: np.ndarray, gate: np.ndarray, packed: Packed) -> None:
    """Unless `gate` is empty, only the values count where it is positive."""
    (rows, width), zero = left.shape, filled_panel(0)
    for row in range(rows):
        for block in range(width // PANEL):
            start = row * width + block * PANEL
            values = load_panel(left, start)
            if len(gate):
                values = if_below(zero, load_panel(gate, start), values, zero)
            store(packed[0], (block * rows + row) * PANEL, values)
            packed[1][block * rows + row] = nonzero_bits(values)


@summing_part
def multiply_panel(packed: Packed, rows: int, panel: np.ndarray, first: Lanes, sums: np.ndarray) -> None:
    """Fill `sums`, `[rows, PANEL]`, with `first` plus the packed rows times the panel."""
    values, masks = packed
    for block in range(-(-len(panel) // PANEL)):
        for row in range(rows):
            place = block * rows + row
            total, mask = load_panel(sums, row * PANEL) if block else first, masks[place]
            while mask:
                column = np.int64(trailing_zeros(mask))
                mask &= mask - np.uint64(1)
                factor = filled_panel(values[np.uint64(place * PANEL + column)])
                total = multiply_add(factor, load_panel(panel, (block * PANEL + column) * PANEL), total)
            store(sums, row * PANEL, total)


@summing_kernel
def _multiply(
    left: np.ndarray,
    gate: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    floor: float,
    packed: Packed,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    lowest = filled_panel(floor)
    for start in range(0, len(left), _ROWS):
        own = left[start : start + _ROWS]
        pack(own, gate[start : start + _ROWS], packed)
        for number in range(len(panels)):
            first = load_panel(bias, number * PANEL) if len(bias) else filled_panel(0)
            multiply_panel(packed, len(own), panels[number], first, sums)
            for row in range(len(own)):
                total = load_panel(sums, row * PANEL)
                store(out, (start + row) * out.shape[1] + number * PANEL, if_below(total, lowest, lowest, total))


def multiply(
    left: np.ndarray,
    panels: np.ndarray,
    columns: int,
    *,
    gate: np.ndarray | None = None,
    bias: np.ndarray | None = None,
    rectified: bool = False,
) -> np.ndarray:
    """`left @ right + bias` along the last axis, of any widths, where `right` has that many `columns`.

    With a `gate`, `left` counts as zero wherever that is not positive.
    """
    rows, gates, biases = (
        _NOTHING if own is None else as_input(own.reshape(-1, own.shape[-1]), PANEL) for own in (left, gate, bias)
    )
    out, room = aligned(len(rows), len(panels) * PANEL), room_to_pack(min(_ROWS, len(rows)), rows.shape[1])
    _multiply(rows, gates, as_input(panels), biases, 0.0 if rectified else -np.inf, room, aligned(_ROWS * PANEL), out)
    return np.ascontiguousarray(out[:, :columns]).reshape(*left.shape[:-1], columns)
