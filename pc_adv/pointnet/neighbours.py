"""Sampling, neighbour search and gathering, which the original code has as compiled CUDA operations.

Clouds are `[batch, points, 3]`, and indices are int32 and carry no gradient. A search takes its queries in blocks, so
that it never holds a distance for each pair of a large cloud. With `fast`, which is never for an export, XLA compiles
the search even where it compiles nothing else.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors

Count = Any  # An int, or a scalar tensor where the point count is open, as in an export.
_PAIRS_A_BLOCK = 1 << 22  # For each cloud. Up to 2,048 points, one block has them all.


def point_count(points: Tensor) -> Count:
    return ops.shape(points)[1]


def smaller(first: Count, second: Count) -> Count:
    """The minimum, which stays an int if both are."""
    return min(first, second) if isinstance(first, int) and isinstance(second, int) else ops.minimum(first, second)


_fused = cache(backend.fused)


def _search(function: Callable[..., Any], fast: bool) -> Callable[..., Any]:
    return _fused(function) if fast and backend.tuned_for_cpu() else function


def _in_blocks(search: Callable[[Tensor], Tensors], queries: Tensor, points: Tensor) -> Tensors:
    """`search(queries)`, whose results are `[batch, queries, slots]`, for a block of the queries at a time."""
    total, size = point_count(queries), point_count(points)
    if isinstance(total, int) and isinstance(size, int) and total * size <= _PAIRS_A_BLOCK:
        return search(queries)
    rows = smaller((_PAIRS_A_BLOCK - 1) // size + 1, total)
    blocks = (total - 1) // rows + 1
    positions = ops.minimum(ops.arange(blocks * rows, dtype="int32"), total - 1)  # The last query fills the last block.
    stacked = ops.take(queries, ops.reshape(positions, (blocks, rows)), axis=1)

    def joined(found: Tensor) -> Tensor:
        return ops.reshape(ops.swapaxes(found, 0, 1), (-1, blocks * rows, ops.shape(found)[3]))[:, :total]

    return tuple(map(joined, ops.map(search, ops.swapaxes(stacked, 0, 1))))


def flat_indices(indices: Tensor, count: Count) -> Tensor:
    """Indices `[batch, ...]` among `count` points of each cloud, as indices among those of the whole batch."""
    starts = ops.arange(ops.shape(indices)[0], dtype="int32") * count
    return indices + ops.reshape(starts, [-1] + [1] * (len(indices.shape) - 1))


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """From values `[batch, points, width]`, those at each cloud's indices `[batch, ...]`."""
    return ops.take(ops.reshape(values, (-1, values.shape[-1])), flat_indices(indices, point_count(values)), axis=0)


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """`[batch, queries, points]`, from differences: through a matrix product a duplicate would not be at 0."""
    return sum(ops.square(queries[:, :, None, axis] - points[:, None, :, axis]) for axis in range(3))


def farthest_point_sample(points: Tensor, count: Count, *, fast: bool = False) -> Tensor:
    """`[batch, count]`: point 0, and then always the first point that is farthest from all that were picked.

    Once only duplicates remain, that is point 0 again. Sampling from such a sample gives its first points, so one
    call serves all the levels of a network.
    """
    return _search(_farthest_points, fast)(ops.stop_gradient(points), count)


@backend.never_eager
def _farthest_points(points: Tensor, count: Count) -> Tensor:
    x, y, z = ops.unstack(points, 3, axis=-1)
    slots = ops.arange(count, dtype="int32")

    def pick(slot: Tensor, state: Tensors) -> Tensors:
        distances, picks = state
        farthest = ops.cast(ops.argmax(distances, axis=1), "int32")
        at = gather(points, farthest)
        to_it = ops.square(x - at[:, :1]) + ops.square(y - at[:, 1:2]) + ops.square(z - at[:, 2:])
        return ops.minimum(distances, to_it), ops.where(ops.equal(slots, slot), farthest[:, None], picks)

    picks = ops.zeros_like(x[:, :1], "int32") * slots
    return ops.fori_loop(0, smaller(count, point_count(points)), pick, (ops.zeros_like(x) + float("inf"), picks))[1]


def ball_query(points: Tensor, centres: Tensor, radius: float, count: int, *, fast: bool = False) -> Tensor:
    """`[batch, centres, count]`: the first points, in the cloud's order, that are strictly within `radius`.

    Empty slots repeat the first hit. Each centre must be one of the points. A cloud smaller than `count` fills
    fewer slots.
    """
    points, centres = map(ops.stop_gradient, (points, centres))
    return _in_blocks(lambda block: (_first_inside(points, block, radius, count, fast),), centres, points)[0]


def _first_inside(points: Tensor, centres: Tensor, radius: float, count: int, fast: bool) -> Tensor:
    is_inside = _search(_is_inside, fast)(points, centres, radius)
    size = point_count(points)
    slots = ops.arange(smaller(count, size), dtype="int32")
    if not backend.tuned_for_cpu():
        keys = ops.where(is_inside, ops.cast(size - ops.arange(size, dtype="int32"), "float32"), 0.0)
        keys, indices = ops.top_k(keys, smaller(count, size))
        return ops.cast(ops.where(keys > 0, indices, indices[:, :, :1]), "int32")
    # Listing the hits is several times quicker than `top_k`, but XLA allows no list of unknown length.
    batch, balls = ops.shape(centres)[:2]
    ball_of_hit, hits = ops.nonzero(ops.reshape(is_inside, (-1, size)))
    bounds = ops.cast(ops.searchsorted(ball_of_hit, ops.arange(batch * balls + 1, dtype="int32")), "int32")
    starts, ends = ops.reshape(bounds[:-1], (batch, balls, 1)), ops.reshape(bounds[1:], (batch, balls, 1))
    # A point that is not finite is in no ball, not even its own. The spare hit keeps its slots in range.
    return ops.take(ops.pad(hits, [(0, 1)]), ops.where(starts + slots < ends, starts + slots, starts))


def _is_inside(points: Tensor, centres: Tensor, radius: float) -> Tensor:
    return squared_distances(centres, points) < radius * radius


def nearest(queries: Tensor, points: Tensor, count: int, *, fast: bool = False) -> Tensors:
    """Squared distances to the `count` nearest points, rising, and their indices, both `[batch, queries, count]`.

    Of equally near points the first comes first. Neither result carries a gradient.
    """
    queries, points = map(ops.stop_gradient, (queries, points))
    return _in_blocks(lambda block: tuple(_search(_nearest, fast)(block, points, count)), queries, points)


def _nearest(queries: Tensor, points: Tensor, count: int) -> Tensors:
    negated, indices = ops.top_k(-squared_distances(queries, points), smaller(count, point_count(points)))
    return -negated, ops.cast(indices, "int32")
