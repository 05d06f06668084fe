"""A dense layer and the maximum over one cloud's points in one loop, so that the feature map stays in the cache."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pc_adv.backend.product_kernels import Packed, multiply_panel, pack, room_to_pack
from pc_adv.support.kernels import aligned, as_input, summing_kernel, summing_part
from pc_adv.support.lanes import (
    PANEL,
    WIDTH,
    bits_below,
    falloff,
    filled,
    filled_panel,
    if_below,
    least,
    load,
    load_panel,
    store,
)

# In temperatures. At the first distance a point has a thousandth of the winner's share, and at the last it has none.
_FARTHEST, _BEYOND_NEAREST, _UNDERFLOW = 7.0, 5.0, 87.0
Near = tuple[np.ndarray, np.ndarray, np.ndarray]  # Points, channels, and the points' shares of the channels' gradients.


@summing_part
def scan(products: np.ndarray, points: int, found: np.ndarray, start: int) -> None:
    """Fill a panel of the first three rows of `found` with each maximum, the first point that has it, and the mean."""
    for lane in range(0, PANEL, 2 * WIDTH):  # Two at a time, since each waits for its last comparison.
        best = other_best = filled(-np.inf)
        where = other_where = total = other_total = point = filled(0)
        for place in range(lane, points * PANEL, PANEL):
            own, other = load(products, place), load(products, place + WIDTH)
            where, other_where = if_below(best, own, point, where), if_below(other_best, other, point, other_where)
            best, other_best = if_below(best, own, own, best), if_below(other_best, other, other, other_best)
            total, other_total, point = total + own, other_total + other, point + filled(1)
        share = filled(1 / points)
        for number, lanes in enumerate((best, other_best, where, other_where, total * share, other_total * share)):
            store(found, number // 2 * found.shape[1] + start + lane + number % 2 * WIDTH, lanes)
    for channel in range(start, start + PANEL):
        if np.isnan(found[2, channel]):
            found[0, channel] = np.nan


@summing_part
def _list_near(
    products: np.ndarray, nearest: np.ndarray, found: np.ndarray, start: int, heat: float, near: Near, count: int
) -> int:
    """Append a panel's points that are near their maximum, each with its distance in temperatures.

    A step by the gradient's sign moves a point however small its share is. So one that is near no maximum gets the
    channels in which it is least far. `nearest` has each point's least distance in the panels so far.
    """
    maxima, means = load_panel(found, start), load_panel(found, 2 * found.shape[1] + start)
    zero, floors = filled_panel(0), load_panel(found, 3 * found.shape[1] + start)
    steepness = filled_panel(1) / (
        filled_panel(heat) * if_below(means, maxima, maxima - means, zero) + filled_panel(1e-30)
    )
    handicaps = if_below(floors, maxima, zero, filled_panel(np.inf))
    for point in range(len(nearest)):
        distances = (maxima - load_panel(products, point * PANEL)) * steepness + handicaps
        store(products, point * PANEL, distances)
        nearest[point] = min(nearest[point], least(distances))
        mask = bits_below(distances, filled_panel(min(max(_FARTHEST, nearest[point] + _BEYOND_NEAREST), _UNDERFLOW)))
        while mask:
            lane, place = np.int64(trailing_zeros(mask)), np.uint64(count)
            mask &= mask - np.uint64(1)
            near[0][place], near[1][place], count = point, start + lane, count + 1
            near[2][place] = products[np.uint64(point * PANEL + lane)]
    return count


@summing_kernel
def _highest(
    cloud: np.ndarray,
    panels: np.ndarray,
    channels: int,
    heat: float,
    packed: Packed,
    products: np.ndarray,
    found: np.ndarray,
    near: Near,
) -> int:
    points, count, nearest = len(cloud), 0, np.full(len(cloud), np.inf, np.float32)
    pack(cloud, cloud[:0], packed)
    for start in range(0, channels, PANEL):
        multiply_panel(packed, points, panels[start // PANEL], filled_panel(0), products)
        scan(products, points, found, start)
        if heat:
            count = _list_near(products, nearest, found, start, heat, near, count)
    for place in range(0, count, WIDTH):
        store(near[2], place, falloff(load(near[2], place)))
    return count


def highest(inputs: np.ndarray, panels: np.ndarray, floors: np.ndarray, heats: np.ndarray) -> tuple[np.ndarray, ...]:
    """The maxima of `inputs @ kernel` for `[batch, points, width]`, the clouds' `Near` lists, and where each ends.

    `heats` has a temperature for each cloud. At 0 its list has each channel's first point with the maximum, in order.
    Otherwise it leaves out the channels whose maximum is not above their value in `floors`.
    """
    channels = len(floors)
    (batch, points, width), panels = (inputs := as_input(inputs, PANEL)).shape, as_input(panels)
    room = points * channels + WIDTH if heats.any() else 0  # Only the pages that are written take memory.
    near = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.float32)
    found, scratch = aligned(batch, 4, len(panels) * PANEL), (room_to_pack(points, width), aligned(points * PANEL))
    found[:, 3, :channels], found[:, 3, channels:] = floors, np.inf
    lists, exact = [], (np.arange(channels, dtype=np.int32), np.ones(channels, np.float32))
    for cloud, heat, own in zip(inputs, np.broadcast_to(heats, batch).tolist(), found, strict=True):
        count = _highest(cloud, panels, channels, heat, *scratch, own, near)
        lists.append([part[:count].copy() for part in near] if heat else [own[1, :channels].astype(np.int32), *exact])
    ends = np.cumsum([len(own[0]) for own in lists], dtype=np.int64)
    return found[:, 0, :channels].copy(), *(np.concatenate(parts) for parts in zip(*lists, strict=True)), ends


@summing_kernel
def _share_out(upstream: np.ndarray, rows: np.ndarray, near: Near, ends: np.ndarray, out: np.ndarray) -> None:
    points, channels, shares = near
    for number in range(len(ends)):
        place, pulls = ends[number - 1] if number else 0, np.zeros(upstream.shape[1], np.float32)
        for each in range(place, ends[number]):
            pulls[channels[each]] += shares[each]
        for channel in range(len(pulls)):
            pulls[channel] = upstream[number, channel] / pulls[channel]
        for each in range(place, ends[number]):
            pull = pulls[channels[each]] * shares[each]
            if pull != 0:
                source, target = channels[each] * rows.shape[1], (number * out.shape[1] + points[each]) * rows.shape[1]
                for column in range(0, rows.shape[1], PANEL):
                    pulled = filled_panel(pull) * load_panel(rows, source + column)
                    store(out, target + column, load_panel(out, target + column) + pulled)


def share_out(points: int, upstream: np.ndarray, rows: np.ndarray, *lists: np.ndarray) -> np.ndarray:
    """From the maxima's gradient and the `lists` of `highest`, to the inputs'. `rows` is the kernel transposed."""
    (*near, ends), padded = map(as_input, lists), as_input(rows, PANEL)
    (out := aligned(len(upstream), points, padded.shape[1])).fill(0)
    _share_out(as_input(upstream), padded, (near[0], near[1], near[2]), ends, out)
    return np.ascontiguousarray(out[..., : rows.shape[1]])
