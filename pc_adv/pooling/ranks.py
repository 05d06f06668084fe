"""Sorting each channel, and moving between point counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor

_by_numpy = ContextVar("by_numpy", default=False)


@contextmanager
def sorting_by_numpy() -> Iterator[None]:
    """On a CPU, `sort_channels` gives the same values sooner, but no gradient and nothing to export."""
    token = _by_numpy.set(backend.tuned_for_cpu())
    try:
        yield
    finally:
        _by_numpy.reset(token)


def sort_channels(features: Tensor) -> Tensor:
    """`[batch, points, channels]` to `[batch, channels, points]`, each channel descending (Equation 9)."""
    channels = ops.transpose(features, (0, 2, 1))
    if _by_numpy.get() and channels.dtype == "float32":
        return -backend.call_numpy(np.sort, [-channels], [(channels.shape, "float32")])[0]
    return ops.top_k(channels, ops.shape(features)[1])[0]


def resample_ranks(ranked: Tensor, ranks: int) -> Tensor:
    """Interpolate the last axis linearly to `ranks` values, keeping the first and the last."""
    if ranked.shape[-1] == ranks:
        return ranked
    points = ops.shape(ranked)[-1]
    last = points - 1 if isinstance(points, int) else ops.cast(points - 1, "int64")
    # Whole-number arithmetic makes this exactly the identity when an open point count turns out to be `ranks`.
    scaled, intervals = last * np.arange(ranks, dtype=np.int64), max(ranks - 1, 1)
    below = scaled // intervals
    weight = ops.cast(scaled % intervals, ranked.dtype) / intervals
    lower, upper = ops.take(ranked, below, axis=-1), ops.take(ranked, ops.minimum(below + 1, last), axis=-1)
    return lower + weight * (upper - lower)


def is_worth_folding(points: int, ranks: int) -> bool:
    """Whether a few more inputs cost the following weights less than the interpolation would."""
    return points != ranks and points <= 1.5 * ranks


def resampling_matrix(points: int, ranks: int, dtype: str) -> Tensor:
    """`resample_ranks` as a `[points, ranks]` matrix, to be folded into the weights that follow it."""
    return resample_ranks(ops.eye(points, dtype=dtype), ranks)
