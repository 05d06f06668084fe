"""Sorting and selection in NumPy, whose vector instructions beat TensorFlow's CPU kernels several times over.

Only fast paths call these, so they never reach an export. Off the CPU they are the stock operations.

A value and its index share one integer key, so that a plain sort gives both. At 1,024 points the value keeps 21 bits
of its row's largest magnitude, and never fewer than 17. Values closer than that count as tied.
"""

import math
from collections.abc import Callable

import numpy as np
from keras import ops
from scipy.sparse import csr_array

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.support.processor import in_threads

_VALUES_PER_BLOCK = 1 << 18  # Its keys and results stay in cache.
_BLOCKS_PER_PIECE = 4  # Up to here the array is one of an attack's pieces, and the other cores have their own.
_MOST_POINTS_IN_32_BITS = 1 << 14
_ALIGNMENT = 64  # TensorFlow copies a result that is not aligned to this.


def _empty(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _in_blocks(function: Callable[..., None], *arrays: np.ndarray) -> None:
    """Run `function` on blocks of the arrays' rows. It writes its results in place."""
    tables = [array.reshape(-1, array.shape[-1]) for array in arrays]
    step = max(1, _VALUES_PER_BLOCK // tables[0].shape[1])
    in_threads(lambda own: function(*(table[own] for table in tables)), len(tables[0]), step, alone=_BLOCKS_PER_PIECE)


def _keys(values: np.ndarray, scratch: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Keys that rise as the values fall, each row's value of one unit of them, and the mask of their index bits."""
    points = values.shape[1]
    dtype = np.int32 if points <= _MOST_POINTS_IN_32_BITS else np.int64
    mask = (1 << (points - 1).bit_length()) - 1
    largest = np.maximum(np.abs(values, out=scratch).max(axis=1, keepdims=True), 1e-18)
    unit = largest * np.float32(-1.001 / np.iinfo(dtype).max)
    with np.errstate(invalid="ignore"):  # A row that is not finite gets such a unit, and passes that on.
        keys = np.multiply(values, 1 / unit, out=scratch).astype(dtype)
    keys &= ~mask
    keys |= np.arange(points, dtype=dtype)
    return keys, unit, mask


def _sort_block(values: np.ndarray, ranked: np.ndarray, order: np.ndarray) -> None:
    keys, unit, mask = _keys(values, ranked)
    keys.sort()
    np.bitwise_and(keys, mask, out=order)
    ranked[:] = keys
    ranked *= unit


def _middle_block(values: np.ndarray, indices: np.ndarray) -> None:
    keys, _, mask = _keys(values, np.empty_like(values))
    half = values.shape[1] // 2
    keys.partition(half)
    indices[:, -1] = keys[:, half] & mask
    if indices.shape[1] == 2:
        indices[:, 0] = keys[:, :half].max(axis=1) & mask


def _unsort_block(ranked: np.ndarray, order: np.ndarray, values: np.ndarray) -> None:
    # SciPy's loop from a sparse matrix to a dense one is twice as fast as NumPy's indexed assignment.
    row_starts = np.arange(0, order.size + 1, order.shape[1], dtype=np.int32)
    csr_array((ranked.ravel(), order.ravel(), row_starts), shape=order.shape).toarray(out=values)


def _sort(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ranked, order = _empty(values.shape, np.float32), _empty(values.shape, np.int32)
    _in_blocks(_sort_block, values, ranked, order)
    return ranked, order


def _unsort(ranked: np.ndarray, order: np.ndarray) -> np.ndarray:
    values = _empty(ranked.shape, np.float32)
    _in_blocks(_unsort_block, ranked, order, values)
    return values


def _picked(pick: Callable[[np.ndarray], np.ndarray], values: Tensor, count: int) -> Tensors:
    def kernel(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = pick(values)
        return np.take_along_axis(values, indices, axis=-1), indices.astype(np.int32)

    shape = (*values.shape[:-1], count)
    return backend.call_numpy(kernel, [ops.cast(values, "float32")], [(shape, "float32"), (shape, "int32")])


def largest(values: Tensor) -> Tensors:
    """The first maximum along the last axis and its index, both `[..., 1]`. Not differentiable."""
    if not backend.tuned_for_cpu():
        return ops.max(values, axis=-1, keepdims=True), ops.cast(ops.argmax(values, axis=-1), "int32")[..., None]
    return _picked(lambda values: values.argmax(axis=-1, keepdims=True), values, 1)


def middle(values: Tensor) -> Tensors:
    """The one or two middle values of the last axis, and their indices. Not differentiable."""
    points = values.shape[-1]
    if not backend.tuned_for_cpu():
        return tuple(part[..., (points - 1) // 2 :] for part in ops.top_k(values, points // 2 + 1))

    def pick(values: np.ndarray) -> np.ndarray:
        indices = np.empty((*values.shape[:-1], 2 - points % 2), np.intp)
        _in_blocks(_middle_block, values, indices)
        return indices

    return _picked(pick, values, 2 - points % 2)


def sort_descending(values: Tensor) -> Tensor:
    """The last axis in descending order. Values and gradients are those of `top_k`, but for near-ties."""
    if not backend.tuned_for_cpu():
        return ops.top_k(values, values.shape[-1])[0]

    def forward(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        ranked, order = backend.call_numpy(_sort, [values], [(values.shape, "float32"), (values.shape, "int32")])
        return ranked, lambda upstream: backend.call_numpy(_unsort, [upstream, order], [(values.shape, "float32")])[0]

    return ops.cast(backend.with_gradient(forward)(ops.cast(values, "float32")), values.dtype)
