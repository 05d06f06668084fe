"""Sorting the points of eight channels at once, by Batcher's bitonic network, and the way back for a gradient.

A value and its point share one int32 *key*, which rises as the value falls. At 1,024 points the value keeps 22 bits
of its channel's range, and at `MOST_POINTS` 18. Values closer than that count as tied.
"""

from typing import Any

import numpy as np

from pc_adv.backend.smoothing import WIDEST_SPAN
from pc_adv.support.kernels import aligned, as_input, summing_kernel, summing_part
from pc_adv.support.lanes import (
    PANEL,
    WIDTH,
    Lanes,
    as_keys,
    falloff,
    filled,
    from_keys,
    if_below,
    in_order,
    load,
    multiply_add,
    store,
)

MOST_POINTS = 1 << 14
_GROUPS = PANEL // WIDTH  # They are read and written together, so that no cache line is fetched twice.
_LAST_KEY = np.iinfo(np.int32).max
_WIDEST_KEY = _LAST_KEY / 1.001
Eight = Any


@summing_part
def _four_merged(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> Any:
    (a, c), (b, d) = in_order(a, c), in_order(b, d)
    return in_order(a, b) + in_order(c, d)


@summing_part
def _eight_merged(keys: Eight, is_mirrored: bool) -> Eight:
    """Three layers of the network. A merge begins by comparing each key with its mirror image."""
    a, b, c, d, e, f, g, h = keys
    if is_mirrored:
        (a, h), (b, g), (c, f), (d, e) = in_order(a, h), in_order(b, g), in_order(c, f), in_order(d, e)
    else:
        (a, e), (b, f), (c, g), (d, h) = in_order(a, e), in_order(b, f), in_order(c, g), in_order(d, h)
    return _four_merged(a, b, c, d) + _four_merged(e, f, g, h)


@summing_part
def _four_at(keys: np.ndarray, start: int, step: int) -> Any:
    return load(keys, start), load(keys, start + step), load(keys, start + 2 * step), load(keys, start + 3 * step)


@summing_part
def _store_eight(keys: np.ndarray, lower: int, upper: int, step: int, eight: Eight) -> None:
    for number in range(4):
        store(keys, lower + number * step, eight[number])
        store(keys, upper + number * step, eight[4 + number])


@summing_part
def _four_sorted(keys: np.ndarray, start: int) -> Any:
    a, b, c, d = _four_at(keys, start, WIDTH)
    (a, b), (c, d) = in_order(a, b), in_order(c, d)
    return _four_merged(a, b, d, c)


@summing_part
def _merge_blocks(keys: np.ndarray, end: int, size: int, is_mirrored: bool) -> None:
    """Three layers within each block of `size` values. Blocks from `end` on hold only padding."""
    step = size // 8
    for block in range(0, end, size):
        for offset in range(0, step, WIDTH):
            lower, upper = block + offset, block + 4 * step + (step - WIDTH - offset if is_mirrored else offset)
            eight = _four_at(keys, lower, step) + _four_at(keys, upper, step)
            _store_eight(keys, lower, upper, step, _eight_merged(eight, is_mirrored))


@summing_part
def _sort_keys(keys: np.ndarray, points: int) -> None:
    """In place, for `[ranks, WIDTH]` with a power of two of ranks, of which those from `points` on are padding."""
    end, smallest = points * WIDTH, 8 * WIDTH
    for start in range(0, end, smallest):
        eight = _four_sorted(keys, start) + _four_sorted(keys, start + 4 * WIDTH)
        _store_eight(keys, start, start + 4 * WIDTH, WIDTH, _eight_merged(eight, True))
    merged = 2 * smallest
    while merged <= keys.size:
        size = merged
        _merge_blocks(keys, end, size, True)
        while size > smallest:
            size = max(size // 8, smallest)  # A layer that is repeated does no harm.
            _merge_blocks(keys, end, size, False)
        merged *= 2


@summing_part
def _make_keys(keys: np.ndarray, points: int, index_bits: int, scales: np.ndarray) -> None:
    """In the values' place. `scales` gets each channel's value for a key of 0, and then its change for a key of 1.

    The first is NaN if any value is not finite.
    """
    low, high, zero, half = filled(np.inf), filled(-np.inf), filled(0), filled(0.5)
    spoilt = zero
    for point in range(points):
        own = load(keys, point * WIDTH)
        low, high, spoilt = if_below(own, low, own, low), if_below(high, own, own, high), spoilt + own * zero
    centre = low * half + high * half
    reach = if_below(high - centre, centre - low, centre - low, high - centre) + filled(1e-18)
    scale, limit = filled(-_WIDEST_KEY) / reach, filled(1.0005 * _WIDEST_KEY)
    store(scales, 0, if_below(spoilt, half, centre, spoilt))
    store(scales, WIDTH, reach / filled(-_WIDEST_KEY))
    for point in range(points):
        own = (load(keys, point * WIDTH) - centre) * scale
        store(keys, point * WIDTH, as_keys(if_below(own * own, limit * limit, own, zero), ~index_bits, point))
    for point in range(points, len(keys)):
        store(keys, point * WIDTH, as_keys(zero, 0, _LAST_KEY))


@summing_kernel
def _sort(values: np.ndarray, index_bits: int, keys: np.ndarray, scales: np.ndarray, ranked: np.ndarray) -> None:
    (points, channels), integers, kept = values.shape, keys.view(np.int32), np.int32(~index_bits)
    for first in range(0, channels // WIDTH, _GROUPS):
        for point in range(points):
            for group in range(first, first + _GROUPS):
                store(keys, (group * keys.shape[1] + point) * WIDTH, load(values, point * channels + group * WIDTH))
        for group in range(first, first + _GROUPS):
            _make_keys(keys[group], points, index_bits, scales)
            _sort_keys(keys[group], points)
            for lane in range(min(WIDTH, len(ranked) - group * WIDTH)):
                own, row = integers[group, :, lane], ranked[group * WIDTH + lane]
                centre, unit = scales[lane], scales[WIDTH + lane]
                for rank in range(points):
                    row[rank] = np.float32(np.int32(own[rank] & kept)) * unit + centre


def sort(values: np.ndarray, ranked: np.ndarray, keys: np.ndarray) -> None:
    """For one cloud's `[points, channels]`, fill `ranked`, `[channels, points]` or empty, and `room_for_keys`."""
    padded = as_input(values, PANEL)
    _sort(padded, keys.shape[1] - 1, keys.view(np.float32), np.empty(2 * WIDTH, np.float32), ranked)


def room_for_keys(batch: int, points: int, channels: int) -> np.ndarray:
    """`[batch, groups, ranks, WIDTH]`. A key's remainder by the number of ranks is its point."""
    ranks = max(8, 1 << (points - 1).bit_length())
    return aligned(batch, -(-channels // PANEL) * _GROUPS, ranks, WIDTH, dtype=np.int32)


@summing_part
def _share_between_ranks(pulls: np.ndarray, keys: np.ndarray, heat: float, decays: np.ndarray, sums: Any) -> None:
    """`shared_between_ranks` in place, for `[points, WIDTH]`, as two running sums that decay from rank to rank."""
    end, kept, one, zero = pulls.size, ~(len(keys) - 1), filled(1), filled(0)
    top, total = from_keys(load(keys, 0), kept), zero
    for place in range(0, end, WIDTH):
        total = total + (from_keys(load(keys, place), kept) - top)
    span = from_keys(load(keys, end - WIDTH), kept) - top
    unit, least = total * filled(heat / len(pulls)), span / filled(WIDEST_SPAN)
    steepness, last, above = one / (if_below(unit, least, least, unit) + one), top, zero
    for place in range(0, end, WIDTH):
        own = from_keys(load(keys, place), kept)
        decay, last = falloff((own - last) * steepness), own
        store(decays, place, decay)
        above = multiply_add(above, decay, one)
        store(sums, place, above)
    below = pulled = zero
    for place in range(end - WIDTH, -1, -WIDTH):
        weight, decay = load(pulls, place) / (load(sums, place) + below), load(decays, place)
        store(pulls, place, weight)
        store(sums, place, pulled)
        below, pulled = (below + one) * decay, (pulled + weight) * decay
    pulled = zero
    for place in range(0, end, WIDTH):
        pulled = multiply_add(pulled, load(decays, place), load(pulls, place))
        store(pulls, place, pulled + load(sums, place))


@summing_kernel
def _unsort(upstream: np.ndarray, keys: np.ndarray, heat: float, scratch: np.ndarray, out: np.ndarray) -> None:
    (points, channels), index_bits = out.shape, np.int32(keys.shape[1] - 1)
    pulls, decays, sums = scratch[_GROUPS], scratch[_GROUPS + 1], scratch[_GROUPS + 2]
    for first in range(0, len(keys), _GROUPS):
        for group in range(first, first + _GROUPS):
            own, by_point = keys[group], scratch[group - first]
            for lane in range(WIDTH):
                row = upstream[min(group * WIDTH + lane, len(upstream) - 1)]
                for rank in range(points):
                    pulls[rank, lane] = row[rank]
            if heat:
                _share_between_ranks(pulls, own.view(np.float32), heat, decays, sums)
            for rank in range(points):
                for lane in range(WIDTH):
                    by_point[np.uint32(own[rank, lane] & index_bits), lane] = pulls[rank, lane]
        for point in range(points):
            for group in range(_GROUPS):
                store(out, point * channels + (first + group) * WIDTH, load(scratch, (group * points + point) * WIDTH))


def unsort(upstream: np.ndarray, keys: np.ndarray, heat: float, out: np.ndarray) -> None:
    """From the gradient of what `sort` ranked, to that of its values. A `heat` above 0 shares it between near ranks.

    `out` is `[points, channels]`, with as many channels as the keys have.
    """
    _unsort(as_input(upstream), as_input(keys), heat, aligned(_GROUPS + 3, len(out), WIDTH), out)
