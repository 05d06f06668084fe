"""What XLA needs under either backend: few distinct shapes, and none that depends on values."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Tensors = tuple[Tensor, ...]


def padded(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` on batches filled up to a power of two, since each batch size costs a compilation."""

    def run(*arrays: np.ndarray) -> Any:
        count = len(arrays[0])
        rows = np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)
        results = function(*(array[rows] for array in arrays))
        return keras.tree.map_structure(lambda result: np.array(result)[:count], results)

    return run


def by_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each example, `[batch]`, shaped to broadcast against `like`."""
    return ops.reshape(values, [-1] + [1] * (len(like.shape) - 1))


def update_rows(function: Callable[..., Tensors], active: Tensor, state: Tensors, fixed: Tensors) -> Tensors:
    """Compute all rows, and keep the results of the active ones."""
    results = function(*state, *fixed)
    return tuple(ops.where(by_row(active, old), new, old) for old, new in zip(state, results, strict=True))


def sparse_product(rows: Tensor, columns: Tensor, values: Tensor, height: Tensor | int, dense: Tensor) -> Tensor:
    """A gather and a segment sum, which XLA fuses."""
    terms = ops.reshape(values, (-1, 1)) * ops.take(dense, ops.reshape(columns, (-1,)), axis=0)
    return ops.segment_sum(terms, ops.reshape(rows, (-1,)), height)
