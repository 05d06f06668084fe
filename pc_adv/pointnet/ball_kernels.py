"""Compiled loops for set abstraction in an attack on a CPU.

A *row* is one point in one ball. Each ball's rows follow one another, and `balls` has each row's ball.
"""

import numpy as np

from pc_adv.backend.max_kernels import scan
from pc_adv.backend.product_kernels import Packed, multiply_panel, pack, room_to_pack
from pc_adv.support.kernels import aligned, as_input, summing_kernel
from pc_adv.support.lanes import PANEL, filled_panel


@summing_kernel
def _join(by_point: np.ndarray, by_centre: np.ndarray, members: np.ndarray, balls: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        point, centre, own = by_point[members[row]], by_centre[balls[row]], out[row]
        for column in range(len(own)):
            total = point[column] + centre[column]
            own[column] = 0 if total < 0 else total


def joined(by_point: np.ndarray, by_centre: np.ndarray, members: np.ndarray, balls: np.ndarray) -> np.ndarray:
    """`relu(by_point[members] + by_centre[balls])`"""
    out = aligned(len(members), by_point.shape[1])
    _join(as_input(by_point), as_input(by_centre), as_input(members), as_input(balls), out)
    return out


@summing_kernel
def _part(
    upstream: np.ndarray,
    rows: np.ndarray,
    members: np.ndarray,
    balls: np.ndarray,
    to_points: np.ndarray,
    to_centres: np.ndarray,
) -> None:
    for row in range(len(rows)):
        point, centre, pulls, own = to_points[members[row]], to_centres[balls[row]], upstream[row], rows[row]
        for column in range(len(own)):
            pull = pulls[column] * np.float32(own[column] > 0)
            point[column] += pull
            centre[column] += pull


def parted(points: np.ndarray, centres: np.ndarray, upstream: np.ndarray, *given: np.ndarray) -> tuple[np.ndarray, ...]:
    """The gradients of `joined`, for so many points and centres. `given` is its result, `members` and `balls`."""
    gradients = tuple(np.zeros((count, upstream.shape[1]), np.float32) for count in (points, centres))
    _part(*map(as_input, (upstream, *given)), *gradients)
    return gradients


@summing_kernel
def _highest(
    rows: np.ndarray, bounds: np.ndarray, panels: np.ndarray, packed: Packed, products: np.ndarray, found: np.ndarray
) -> None:
    for ball in range(len(found)):
        own = rows[bounds[ball] : bounds[ball + 1]]
        pack(own, own[:0], packed)
        for number in range(len(panels)):
            multiply_panel(packed, len(own), panels[number], filled_panel(0), products)
            scan(products, len(own), found[ball], number * PANEL)


def highest_by_ball(channels: int, rows: np.ndarray, balls: np.ndarray, panels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each ball's maxima of `rows @ kernel`, and the first rows that have them. No ball may be empty."""
    bounds, rows = np.searchsorted(balls, np.arange(balls[-1] + 2)), as_input(rows, PANEL)
    most, found = int(np.diff(bounds).max()), aligned(len(bounds) - 1, 3, len(panels) * PANEL)
    _highest(rows, bounds, as_input(panels), room_to_pack(most, rows.shape[1]), aligned(most * PANEL), found)
    return found[:, 0, :channels].copy(), found[:, 1, :channels].astype(np.int32) + bounds[:-1, None].astype(np.int32)


@summing_kernel
def _share_out(upstream: np.ndarray, winners: np.ndarray, transposed: np.ndarray, out: np.ndarray) -> None:
    for ball in range(len(winners)):
        for channel in range(len(transposed)):
            pull, source, target = upstream[ball, channel], transposed[channel], out[winners[ball, channel]]
            for column in range(len(target) if pull != 0 else 0):
                target[column] += pull * source[column]


def to_winners(rows: np.ndarray, upstream: np.ndarray, winners: np.ndarray, transposed: np.ndarray) -> np.ndarray:
    """From the gradient of those maxima to that of so many `rows`, given the kernel `transposed`."""
    (out := aligned(int(rows), transposed.shape[1])).fill(0)
    _share_out(as_input(upstream), as_input(winners), as_input(transposed), out)
    return out
