"""Everything that attacks and training need from TensorFlow itself.

The rest of the project is written in `keras.ops`; only the readers of TensorFlow's own files also import it.
"""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from pc_adv.core.errors import InputError

if keras.backend.backend() != "tensorflow":
    raise InputError(f"Keras is set to use {keras.backend.backend()}, but pc-adv needs KERAS_BACKEND=tensorflow.")

Tensor = Any
Tensors = tuple[Tensor, ...]


def on_cpu() -> bool:
    """Whether models run on the processor, where NumPy calls and small pieces pay off."""
    return not tf.config.get_visible_devices("GPU")


def versions() -> dict[str, str]:
    """The framework's version, by its package name."""
    return {"tensorflow": tf.__version__}


def device_names() -> list[str]:
    """The names of the visible GPUs."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [detail.get("device_name", "GPU") for detail in details]


def keep_freed_memory() -> None:
    """Ask glibc to reuse freed blocks, for the rest of the process.

    By default it hands each feature map back to the kernel and faults it in again, which costs a third of a step.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3  # From malloc.h.
        for option, megabytes in ((trim_threshold, 512), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


def _batch_specs(arrays: Sequence[Tensor]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in arrays]


def compile_for_batches(function: Callable[..., Any], like: Sequence[np.ndarray]) -> Callable[..., Any]:
    """Compile `function` once for arrays shaped as `like`, at any batch size. It returns NumPy arrays."""
    compiled = tf.function(function, autograph=False).get_concrete_function(*_batch_specs(like))
    return lambda *arrays: tf.nest.map_structure(np.array, compiled(*map(tf.constant, arrays)))


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` compiled by XLA, which makes one pass over memory of a chain of elementwise operations."""
    return cast(Callable[..., Any], tf.function(function, jit_compile=True, autograph=False))


def input_gradient(function: Callable[[Tensor], tuple[Tensor, Tensor]], inputs: Tensor) -> tuple[Tensor, Tensor]:
    """For `function(inputs) -> (losses, extra)`: `extra`, and the gradient of the summed losses.

    The gradient is None if no differentiable path leads from the inputs to the losses.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        losses, extra = function(inputs)
    gradient = tape.gradient(losses, inputs)
    return extra, None if gradient is None else tf.convert_to_tensor(gradient)


def with_gradient(function: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]]) -> Callable[..., Tensor]:
    """Turn `function(*inputs) -> (output, backward)` into a differentiable operation."""
    return cast(Callable[..., Tensor], tf.custom_gradient(function))


def call_numpy(
    function: Callable[..., Any], inputs: Sequence[Tensor], outputs: Sequence[tuple[Sequence[int | None], str]]
) -> Tensors:
    """Call NumPy from compiled code; `outputs` lists each result's shape and dtype.

    A graph that holds such a call cannot be exported, so only fast paths use it.
    """
    results = tf.numpy_function(function, inputs, [dtype for _, dtype in outputs], stateful=False)
    shapes = [shape for shape, _ in outputs]
    return tuple(map(tf.ensure_shape, tf.nest.flatten(results), shapes))


def map_pieces(function: Callable[..., Tensors], arrays: Sequence[Tensor], size: int | None) -> Tensors:
    """Apply `function` to `size` rows of the arrays at a time, one piece for each core, and join the results.

    With `size` None the batch stays whole. Results are not meant to be differentiated.
    """
    if size is None:
        return function(*arrays)
    keep_freed_memory()
    on_piece = tf.function(function, autograph=False).get_concrete_function(*_batch_specs(arrays))
    count = (tf.shape(arrays[0])[0] + size - 1) // size
    stores = [
        tf.TensorArray(output.dtype, size=count, infer_shape=False, element_shape=(None, *output.shape[1:]))
        for output in on_piece.structured_outputs
    ]

    def run_piece(number: Tensor, stores: list[tf.TensorArray]) -> tuple[Tensor, list[tf.TensorArray]]:
        results = on_piece(*(array[number * size : (number + 1) * size] for array in arrays))
        return number + 1, [store.write(number, result) for store, result in zip(stores, results, strict=True)]

    _, stores = tf.while_loop(
        lambda number, _: number < count, run_piece, (0, stores), parallel_iterations=core_count()
    )
    return tuple(store.concat() for store in stores)


def update_rows(function: Callable[..., Tensors], active: Tensor, state: Tensors, fixed: Tensors) -> Tensors:
    """Replace the `active` rows of `state` by `function(*state, *fixed)`, computed on those rows only."""
    rows = tf.where(active)
    results = function(*(tf.gather_nd(array, rows) for array in (*state, *fixed)))
    return tuple(tf.tensor_scatter_nd_update(old, rows, new) for old, new in zip(state, results, strict=True))


def sparse_product(rows: Tensor, columns: Tensor, values: Tensor, height: Tensor | int, dense: Tensor) -> Tensor:
    """`S @ dense`, for the matrix S of `height` rows that holds `values` at (`rows`, `columns`)."""
    indices = tf.cast(tf.stack([tf.reshape(rows, [-1]), tf.reshape(columns, [-1])], axis=1), tf.int64)
    shape = tf.cast(tf.stack([height, tf.shape(dense)[0]]), tf.int64)
    return tf.sparse.sparse_dense_matmul(tf.SparseTensor(indices, tf.reshape(values, [-1]), shape), dense)


def random_uniform(shape: Sequence[int], seed: Tensor, low: float, high: float) -> Tensor:
    """Uniform values that depend only on `seed`, two int32s. Keras's own generators take no tensor as a seed."""
    return tf.random.stateless_uniform(shape, seed, low, high)


def random_normal(shape: Sequence[int], seed: Tensor) -> Tensor:
    """Standard normal values that depend only on `seed`, two int32s."""
    return tf.random.stateless_normal(shape, seed)


def stream(batches: Callable[[], Iterator[tuple[np.ndarray, ...]]]) -> tf.data.Dataset:
    """Feed `fit` from a generator whose batches keep their rank and dtype, but may change shape."""
    specs = tuple(tf.TensorSpec([None] * array.ndim, array.dtype) for array in next(batches()))

    def generate() -> Iterator[tuple[np.ndarray, ...]]:
        keep_freed_memory()  # Starting a generator data set makes TensorFlow ask glibc for the opposite.
        yield from batches()

    return tf.data.Dataset.from_generator(generate, output_signature=specs).prefetch(2)


def with_shape(tensor: Tensor, shape: Sequence[int | None]) -> Tensor:
    """Tell the compiler a shape that it cannot infer."""
    return tf.ensure_shape(tensor, shape)


def core_count() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
