"""Distances from clouds to boxes in three dimensions, without ever storing one for each point and box.

A subtraction rounds alike everywhere, and a maximum not at all, so these give the same bits as the stock operations.
Clouds are `[batch, 3, points]` and faces `[boxes, 2, 3]`, the low ones first.
"""

import numpy as np

from pc_adv.support.kernels import kernel, summing_kernel

_MOST = np.int32(2**31 - 1)
_ZERO, _ONE = np.float32(0), np.float32(1)


@kernel
def _larger(first: np.float32, second: np.float32) -> np.float32:
    return first if first > second else second


@kernel
def _beyond(low: np.float32, value: np.float32, high: np.float32) -> np.float32:
    return _larger(low - value, value - high)


@kernel
def _mirrored(bits: np.int32) -> np.int32:
    """Between a float's bits and an integer key in the same order. Only integers' minima use vector instructions."""
    return np.int32(bits ^ ((bits >> 31) & _MOST))


@kernel
def _value(key: np.int32) -> np.float32:
    return np.int32(_mirrored(key)).view(np.float32)


@kernel
def _key(value: np.float32) -> np.int32:
    return _mirrored(np.float32(value).view(np.int32))


@kernel
def _ranked_key(keys: np.ndarray, rank: int, low: np.int32) -> np.int32:
    """By bisection between the smallest key, `low`, and the largest. Both ends always move onto a key."""
    high = low
    for point in range(len(keys)):
        high = max(high, keys[point])
    share = np.float32(min(0.5, 0.1 + rank / len(keys)))
    while low < high:
        middle = np.int32(max(low, min(_key(_value(low) * (_ONE - share) + _value(high) * share), high - 1)))
        count, below, above = np.int32(0), low, high
        for point in range(len(keys)):
            key = keys[point]
            count = np.int32(count + np.int32(key <= middle))
            below, above = max(below, key if key <= middle else low), min(above, high if key <= middle else key)
        low = below if count == rank else above if count < rank else low
        high = above if count == rank - 1 else below if count >= rank else high
        share = np.float32(0.5)
    return low


@kernel
def ranked(clouds: np.ndarray, faces: np.ndarray, ranks: np.ndarray, found: np.ndarray, which: np.ndarray) -> None:
    """Fill `found`, `[batch, boxes]`, with each box's distance of its rank, and `which` with the first point at it."""
    keys = np.empty(clouds.shape[2], np.int32)
    for row in range(len(clouds)):
        xs, ys, zs = clouds[row, 0], clouds[row, 1], clouds[row, 2]
        for box in range(len(faces)):
            low_x, low_y, low_z = faces[box, 0, 0], faces[box, 0, 1], faces[box, 0, 2]
            high_x, high_y, high_z = faces[box, 1, 0], faces[box, 1, 1], faces[box, 1, 2]
            picked = _MOST
            for point in range(len(keys)):
                flat = _larger(_beyond(low_x, xs[point], high_x), _beyond(low_y, ys[point], high_y))
                key = _key(_larger(flat, _beyond(low_z, zs[point], high_z)))
                keys[point], picked = key, min(picked, key)
            if ranks[box] > 1:
                picked = _ranked_key(keys, ranks[box], picked)
            first = _MOST
            for point in range(len(keys)):
                first = min(first, np.int32(point) if keys[point] == picked else _MOST)
            found[row, box], which[row, box] = _value(picked), first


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
                beyond = np.float32(2 * own_side - 1) * (clouds[row, own_axis, point] - faces[box, own_side, own_axis])
                if beyond > farthest:
                    farthest, side, axis = beyond, own_side, own_axis
            pull = (2 * side - 1) * upstream[row, box]
            to_clouds[row, axis, point] += pull
            to_faces[box, side, axis] -= pull


@summing_kernel
def pull_back_smoothly(
    clouds: np.ndarray,
    faces: np.ndarray,
    found: np.ndarray,
    upstream: np.ndarray,
    reach: np.ndarray,
    to_clouds: np.ndarray,
) -> None:
    """Add a gradient that each box shares among the points whose distance is within `reach` of the one that counted."""
    pulls = np.empty(clouds.shape[1:], np.float32)
    pull_x, pull_y, pull_z = pulls[0], pulls[1], pulls[2]
    for row in range(len(clouds)):
        xs, ys, zs, steepness = clouds[row, 0], clouds[row, 1], clouds[row, 2], _ONE / reach[row]
        for box in range(len(faces)):
            low_x, low_y, low_z = faces[box, 0, 0], faces[box, 0, 1], faces[box, 0, 2]
            high_x, high_y, high_z = faces[box, 1, 0], faces[box, 1, 1], faces[box, 1, 2]
            picked, total = found[row, box], _ZERO
            for point in range(len(xs)):
                x, y, z = xs[point], ys[point], zs[point]
                by_x, by_y, by_z = _beyond(low_x, x, high_x), _beyond(low_y, y, high_y), _beyond(low_z, z, high_z)
                distance = _larger(_larger(by_x, by_y), by_z)
                share = _larger(_ONE - abs(distance - picked) * steepness, _ZERO)
                share *= share
                total += share
                pull_x[point] = _ZERO if by_x < distance else share if x - high_x == by_x else -share
                pull_y[point] = _ZERO if by_y < distance else share if y - high_y == by_y else -share
                pull_z[point] = _ZERO if by_z < distance else share if z - high_z == by_z else -share
            scale = upstream[row, box] / _larger(total, _ONE)
            for axis in range(3):
                target, pull = to_clouds[row, axis], pulls[axis]
                for point in range(len(xs)):
                    target[point] += scale * pull[point]
