"""Distances from clouds to boxes in three dimensions, without ever storing one for each point and box.

A subtraction rounds alike everywhere, and a maximum not at all, so these give the same bits as the stock operations.
Clouds are `[batch, points, 3]` and faces `[boxes, 2, 3]`, the low ones first.

A cloud is first cut into groups of eight neighbours. No point is nearer to a box than its group's own bounding box is,
so most groups are never looked into.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pc_adv.support.kernels import inlined_kernel, kernel
from pc_adv.support.lanes import WIDTH, bits_below, count_below, filled, greatest, if_below, lane, least, load, store

Lanes = Any
_ONE, _FAR, _LEAST_SHARE = np.float32(1), np.float32(np.inf), np.float32(0.15)
_CELLS = 16  # Along each axis. Points are put in the order of Morton's curve through these.
_SPREAD_BITS = np.array([sum((cell >> bit & 1) << 3 * bit for bit in range(4)) for cell in range(_CELLS)])
_GROUPS_A_MASK = 64


@kernel
def _grouped(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points' order, their coordinates `[3, points]` in it, and the groups' bounds `[2, 3, groups]`.

    Infinitely far points fill the last groups.
    """
    count, cells, starts = len(cloud), np.zeros(len(cloud), np.int64), np.zeros(_CELLS**3 + 1, np.int32)
    for axis in range(3):
        low = high = np.float64(cloud[0, axis])
        for point in range(count):
            low, high = min(low, cloud[point, axis]), max(high, cloud[point, axis])
        scale = (_CELLS - 0.001) / max(high - low, 1e-30)
        for point in range(count):
            cells[point] |= _SPREAD_BITS[int((cloud[point, axis] - low) * scale)] << axis
    for point in range(count):
        starts[cells[point] + 1] += 1
    for cell in range(_CELLS**3):
        starts[cell + 1] += starts[cell]
    groups = -(-count // (WIDTH * _GROUPS_A_MASK)) * _GROUPS_A_MASK
    order, points = np.zeros(groups * WIDTH, np.int32), np.full((3, groups * WIDTH), np.inf, np.float32)
    bounds = np.full((2, 3, groups), np.inf, np.float32)
    for point in range(count):
        place = starts[cells[point]]
        starts[cells[point]], order[place] = place + 1, point
        for axis in range(3):
            points[axis, place] = cloud[point, axis]
    for axis in range(3):
        for group in range(-(-count // WIDTH)):
            values = load(points, (axis * groups + group) * WIDTH)
            bounds[0, axis, group], bounds[1, axis, group] = least(values), greatest(values)
    return order, points, bounds


@inlined_kernel
def _larger(first: Lanes, second: Lanes) -> Lanes:
    return if_below(second, first, first, second)


@inlined_kernel
def _smaller(first: Lanes, second: Lanes) -> Lanes:
    return if_below(first, second, first, second)


@inlined_kernel
def _in_lanes(faces: np.ndarray, box: int) -> tuple[Lanes, ...]:
    low = filled(faces[box, 0, 0]), filled(faces[box, 0, 1]), filled(faces[box, 0, 2])
    return low + (filled(faces[box, 1, 0]), filled(faces[box, 1, 1]), filled(faces[box, 1, 2]))  # noqa: RUF005


@inlined_kernel
def _distances(box: tuple[Lanes, ...], values: np.ndarray, lows: int, highs: int, stride: int) -> Lanes:
    """From eight bounding boxes, whose ends along each axis lie `stride` apart. A point's two ends are the same."""
    by_x = _larger(box[0] - load(values, highs), load(values, lows) - box[3])
    by_y = _larger(box[1] - load(values, highs + stride), load(values, lows + stride) - box[4])
    by_z = _larger(box[2] - load(values, highs + 2 * stride), load(values, lows + 2 * stride) - box[5])
    return _larger(_larger(by_x, by_y), by_z)


@inlined_kernel
def _to_group(box: tuple[Lanes, ...], points: np.ndarray, group: int) -> Lanes:
    return _distances(box, points, group * WIDTH, group * WIDTH, points.shape[1])


@inlined_kernel
def _to_bounds(box: tuple[Lanes, ...], bounds: np.ndarray, first_group: int) -> Lanes:
    return _distances(box, bounds, first_group, 3 * bounds.shape[2] + first_group, bounds.shape[2])


@inlined_kernel
def _lowest(values: Lanes) -> int:
    """The first lane that holds the least value."""
    return int(trailing_zeros(~bits_below(filled(least(values)), values)))


@inlined_kernel
def _likeliest(box: tuple[Lanes, ...], bounds: np.ndarray, floors: np.ndarray) -> tuple[Lanes, Lanes]:
    """Fill in the groups' `floors`. Each lane's least, and the first group of the eight among which it stands."""
    best, where = filled(np.inf), filled(0)
    for start in range(0, len(floors), WIDTH):
        own = _to_bounds(box, bounds, start)
        store(floors, start, own)
        best, where = if_below(own, best, own, best), if_below(own, best, filled(start), where)
    return best, where


@inlined_kernel
def _groups_below(floors: np.ndarray, first: int, limit: Lanes) -> np.uint64:
    """A bit for each of the 64 groups from the `first` on."""
    mask = np.uint64(0)
    for start in range(0, _GROUPS_A_MASK, WIDTH):
        mask |= bits_below(load(floors, first + start), limit) << np.uint64(start)
    return mask


@inlined_kernel
def _nearest(box: tuple[Lanes, ...], points: np.ndarray, bounds: np.ndarray, floors: np.ndarray) -> tuple[float, int]:
    """The least distance, and the place of a point at it."""
    best, where = _likeliest(box, bounds, floors)
    likeliest = int(lane(where, _lowest(best))) + _lowest(best)
    best, where = _to_group(box, points, likeliest), filled(likeliest)
    for first in range(0, len(floors), _GROUPS_A_MASK):
        mask = _groups_below(floors, first, filled(least(best)))
        while mask:
            group, mask = first + int(trailing_zeros(mask)), mask & (mask - np.uint64(1))
            own = _to_group(box, points, group)
            best, where = if_below(own, best, own, best), if_below(own, best, filled(group), where)
    return least(best), int(lane(where, _lowest(best))) * WIDTH + _lowest(best)


@inlined_kernel
def _bisected(values: np.ndarray, count: int, rank: int, limit: Any) -> Any:
    """The value of that rank among the first `count`, but at most `limit`. Both ends always move onto a value."""
    lows, highs, below_limit = filled(limit), filled(-np.inf), 0
    for start in range(0, count, WIDTH):
        own = load(values, start)
        lows, highs = _smaller(own, lows), _larger(if_below(own, filled(limit), own, highs), highs)
        below_limit += count_below(own, filled(limit))
    if below_limit < rank:
        return limit
    low, high, fewer, more = least(lows), greatest(highs), 0, below_limit
    while low < high:
        # As if the values between the ends were evenly spread. A far end cannot hold the search up for long.
        share = min(max(np.float32(rank - fewer) / np.float32(more - fewer + 1), _LEAST_SHARE), _ONE - _LEAST_SHARE)
        guess = low * (_ONE - share) + high * share
        middle, lows, highs, found = filled(guess if low < guess < high else high), filled(low), filled(high), 0
        for start in range(0, count, WIDTH):
            own = load(values, start)
            lows = _larger(if_below(own, middle, own, filled(low)), lows)
            highs = _smaller(if_below(own, middle, filled(high), own), highs)
            found += count_below(own, middle)
        if found >= rank:
            high, more = greatest(lows), found
            low = high if found == rank else low
        else:
            low, fewer = least(highs), found
            high = low if found == rank - 1 else high
    return low


@inlined_kernel
def _of_rank(
    box: tuple[Lanes, ...], points: np.ndarray, bounds: np.ndarray, floors: np.ndarray, rank: int, scratch: Any
) -> tuple[float, int]:
    """The distance of that rank, and the place of a point at it.

    That rank among eight likely groups is an upper limit. Only the groups that reach below it are searched.
    """
    (distances, groups), (_, where), count = scratch, _likeliest(box, bounds, floors), 0
    for each in range(WIDTH):
        store(distances, each * WIDTH, _to_group(box, points, int(lane(where, each)) + each))
    limit = np.nextafter(_bisected(distances, WIDTH * WIDTH, rank, _FAR), _FAR)
    for first in range(0, len(floors), _GROUPS_A_MASK):
        mask = _groups_below(floors, first, filled(limit))
        while mask:
            groups[count], mask = first + int(trailing_zeros(mask)), mask & (mask - np.uint64(1))
            own = _to_group(box, points, groups[count])
            store(distances, count * WIDTH, own)
            count += min(count_below(own, filled(limit)), 1)
    distance = _bisected(distances, count * WIDTH, rank, limit)
    for each in range(count):
        own = load(distances, each * WIDTH)
        own = if_below(own, filled(distance), filled(_FAR), own)
        if count_below(filled(distance), own) < WIDTH:
            return distance, groups[each] * WIDTH + _lowest(own)
    return distance, 0


@kernel
def ranked(clouds: np.ndarray, faces: np.ndarray, ranks: np.ndarray, found: np.ndarray, which: np.ndarray) -> None:
    """Fill `found`, `[batch, boxes]`, with each box's distance of its rank, and `which` with a point at it."""
    for row in range(len(clouds)):
        order, points, bounds = _grouped(clouds[row])
        floors = np.empty(bounds.shape[2], np.float32)
        scratch = np.empty(points.shape[1], np.float32), np.empty(len(floors), np.int64)
        for number in range(len(faces)):
            box = _in_lanes(faces, number)
            if ranks[number] == 1:
                distance, place = _nearest(box, points, bounds, floors)
            else:
                distance, place = _of_rank(box, points, bounds, floors, ranks[number], scratch)
            found[row, number], which[row, number] = distance, order[place]


@kernel
def pull_back(
    clouds: np.ndarray,
    faces: np.ndarray,
    which: np.ndarray,
    upstream: np.ndarray,
    to_clouds: np.ndarray,
    to_faces: np.ndarray,
) -> None:
    """Add the exact gradients, which pass through one point and one face of each box."""
    for row in range(len(clouds)):
        for box in range(len(faces)):
            point, farthest, side, axis = which[row, box], np.float32(-np.inf), 0, 0
            for face in range(6):
                own_side, own_axis = face // 3, face % 3
                beyond = np.float32(2 * own_side - 1) * (clouds[row, point, own_axis] - faces[box, own_side, own_axis])
                if beyond > farthest:
                    farthest, side, axis = beyond, own_side, own_axis
            pull = (2 * side - 1) * upstream[row, box]
            to_clouds[row, point, axis] += pull
            to_faces[box, side, axis] -= pull


@kernel
def pull_back_smoothly(
    clouds: np.ndarray,
    faces: np.ndarray,
    found: np.ndarray,
    upstream: np.ndarray,
    reach: np.ndarray,
    to_clouds: np.ndarray,
) -> None:
    """Fill in a gradient that each box shares among the points within `reach` of the distance that counted."""
    zero, one = filled(0), filled(1)
    for row in range(len(clouds)):
        order, points, bounds = _grouped(clouds[row])
        pulls, stride, steepness = np.zeros_like(points), points.shape[1], filled(1 / reach[row])
        near, shares = np.empty(bounds.shape[2], np.int64), np.empty(stride, np.float32)
        for number in range(len(faces)):
            box, picked, count, totals = _in_lanes(faces, number), filled(found[row, number]), 0, zero
            for first in range(0, len(near), _GROUPS_A_MASK):
                limit, mask = picked + filled(reach[row]), np.uint64(0)
                for start in range(0, _GROUPS_A_MASK, WIDTH):
                    mask |= bits_below(_to_bounds(box, bounds, first + start), limit) << np.uint64(start)
                while mask:
                    near[count], mask = first + int(trailing_zeros(mask)), mask & (mask - np.uint64(1))
                    own = _to_group(box, points, near[count])
                    share = _larger(one - _larger(own - picked, picked - own) * steepness, zero)
                    store(shares, count * WIDTH, share * share)
                    count, totals = count + 1, totals + share * share
            total = np.float32(0)
            for each in range(WIDTH):
                total += lane(totals, each)
            scale = filled(upstream[row, number] / max(total, _ONE))
            for each in range(count):
                own, pull = _to_group(box, points, near[each]), scale * load(shares, each * WIDTH)
                for axis in range(3):
                    place = axis * stride + near[each] * WIDTH
                    values = load(points, place)
                    outward = if_below(values - box[3 + axis], own, zero, pull) - if_below(
                        box[axis] - values, own, zero, pull
                    )
                    store(pulls, place, load(pulls, place) + outward)
        for place in range(clouds.shape[1]):
            for axis in range(3):
                to_clouds[row, order[place], axis] = pulls[axis, place]
