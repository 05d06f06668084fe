"""Sorting and selection in NumPy, whose vector instructions beat TensorFlow's CPU kernels several times over.

Only fast paths call these, so they never reach an export. Off the CPU they are the stock operations.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.core import backend
from pc_adv.core.backend import Tensor

_VALUES_PER_BLOCK = 1 << 16  # Its keys and results stay in a core's own cache.
_MAGNITUDE = np.int32(0x7FFFFFFF)


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(backend.core_count())


def _in_blocks(function: Callable[..., None], *arrays: np.ndarray) -> None:
    """Run `function` on blocks of the arrays' rows, on all cores. It writes its results in place."""
    length = arrays[0].shape[-1]
    tables = [array.reshape(-1, length) for array in arrays]
    step = max(1, _VALUES_PER_BLOCK // length)
    starts = range(0, len(tables[0]), step)
    list(_threads().map(lambda start: function(*(table[start : start + step] for table in tables)), starts))


def _sort_block(values: np.ndarray, ranked: np.ndarray, order: np.ndarray) -> None:
    # A plain sort of (value, index) pairs packed into 64 bits is three times as fast as argsort, and as exact.
    keys = np.empty(values.shape, "<i8")
    index_half, value_half = keys.view("<i4")[:, 0::2], keys.view("<i4")[:, 1::2]
    bits = values.view(np.int32)
    # Flipping a negative float's magnitude bits orders floats as integers; the complement reverses the order.
    value_half[:] = ~(bits ^ ((bits >> 31) & _MAGNITUDE))
    index_half[:] = np.arange(values.shape[1], dtype=np.int32)
    keys.sort()
    order[:] = index_half
    bits = ~value_half
    np.bitwise_xor(bits, (bits >> 31) & _MAGNITUDE, out=ranked.view(np.int32))


def _unsort_block(ranked: np.ndarray, order: np.ndarray, values: np.ndarray) -> None:
    row_starts = np.arange(0, order.size, order.shape[1])[:, None]
    values.reshape(-1)[(order + row_starts).reshape(-1)] = ranked.reshape(-1)


def _sort(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ranked, order = np.empty(values.shape, np.float32), np.empty(values.shape, np.int32)
    _in_blocks(_sort_block, values, ranked, order)
    return ranked, order


def _unsort(ranked: np.ndarray, order: np.ndarray) -> np.ndarray:
    values = np.empty(ranked.shape, np.float32)
    _in_blocks(_unsort_block, ranked, order, values)
    return values


def _largest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    indices = values.argmax(axis=-1, keepdims=True)
    return np.take_along_axis(values, indices, axis=-1), indices.astype(np.int32)


def _suits_numpy(values: Tensor) -> bool:
    return backend.on_cpu() and keras.backend.standardize_dtype(values.dtype) == "float32"


def _values_and_indices(kernel: Callable[[np.ndarray], Any], values: Tensor, count: int) -> backend.Tensors:
    """`top_k(values, count)`, by way of `kernel` where NumPy suits."""
    if not _suits_numpy(values):
        return tuple(ops.top_k(values, count))
    shape = (*values.shape[:-1], count)
    return backend.call_numpy(kernel, [values], [(shape, "float32"), (shape, "int32")])


def largest(values: Tensor) -> backend.Tensors:
    """The first maximum along the last axis and its index, both `[..., 1]`. Not differentiable."""
    return _values_and_indices(_largest, values, 1)


def sort_with_order(values: Tensor) -> backend.Tensors:
    """The last axis in descending order, and the indices that give it. Not differentiable."""
    return _values_and_indices(_sort, values, values.shape[-1])


def sort_descending(values: Tensor) -> Tensor:
    """The last axis in descending order. Values and gradients are those of `top_k`."""
    if not _suits_numpy(values):
        return sort_with_order(values)[0]

    def forward(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        ranked, order = sort_with_order(values)
        return ranked, lambda upstream: backend.call_numpy(_unsort, [upstream, order], [(values.shape, "float32")])[0]

    return backend.with_gradient(forward)(values)
