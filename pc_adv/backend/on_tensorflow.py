"""The backend on TensorFlow: `tf.GradientTape` and `tf.function`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from pc_adv.backend import static_shapes
from pc_adv.backend.static_shapes import Tensor, Tensors
from pc_adv.backend.tf_activations import before_activation as before_activation
from pc_adv.backend.tf_activations import inlined as inlined
from pc_adv.backend.tf_activations import last_activation as last_activation
from pc_adv.backend.tf_operations import operation_types
from pc_adv.backend.tf_relaxation import pools_by_maximum as pools_by_maximum
from pc_adv.backend.tf_relaxation import relaxed as relaxed
from pc_adv.backend.tf_replicas import Replicas as Replicas
from pc_adv.backend.tf_replicas import StepTrainer as StepTrainer
from pc_adv.backend.tf_replicas import compiles_training as compiles_training
from pc_adv.backend.tf_replicas import distribution_scope as distribution_scope
from pc_adv.support import processor

_CONVOLUTIONS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative"}  # A `Conv1D` is traced as the first.


def versions() -> dict[str, str]:
    """The framework's version, by its package name."""
    return {"tensorflow": tf.__version__}


def device_names() -> list[str]:
    """The names of the visible GPUs."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return [detail.get("device_name", "GPU") for detail in details]


def uses_xla() -> bool:
    """Whether XLA compiles our own models' attacks and training: on a GPU, unless PC_ADV_XLA is 0 or 1."""
    return os.environ.get("PC_ADV_XLA", "1" if tf.config.get_visible_devices("GPU") else "0") == "1"


def tuned_for_cpu() -> bool:
    """Whether compiled code should call NumPy, and work in pieces that stay in a processor's cache."""
    return not tf.config.get_visible_devices("GPU") and not uses_xla()


def _is_tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply float32 as such. By default a recent GPU rounds the factors to 10 bits."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _batch_specs(arrays: Sequence[Tensor]) -> list[tf.TensorSpec]:
    return [tf.TensorSpec((None, *array.shape[1:]), array.dtype) for array in arrays]


def compile_for_batches(
    function: Callable[..., Any], like: Sequence[np.ndarray], variables: Sequence[keras.Variable], xla: bool
) -> Callable[..., Any]:
    """Compile `function`, which treats each row alone, for arrays shaped as `like` at any batch size.

    The result takes and returns NumPy arrays, and reads the `variables` as they are when it is called.
    """
    compiled = tf.function(function, autograph=False, jit_compile=xla or None)
    concrete = compiled.get_concrete_function(*_batch_specs(like))

    def run(*arrays: np.ndarray) -> Any:
        return tf.nest.map_structure(np.array, concrete(*map(tf.constant, arrays)))

    return static_shapes.padded(run) if xla else run


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` compiled by XLA, which makes one pass over memory of a chain of elementwise operations."""
    return cast(Callable[..., Any], tf.function(function, jit_compile=True, autograph=False))


def never_eager(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as a graph even outside compiled code, where a long loop of small operations would take seconds."""
    traced = tf.function(function, autograph=False)
    return lambda *arguments: (traced if tf.executing_eagerly() else function)(*arguments)


def input_gradient(function: Callable[[Tensor], tuple[Tensor, Any]], inputs: Tensor) -> tuple[Any, Tensor]:
    """For `function(inputs) -> (losses, extra)`: `extra`, and the gradient of the summed losses.

    The gradient is None if no differentiable path leads from the inputs to the losses.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(inputs)
        losses, extra = function(inputs)
    try:
        gradient = tape.gradient(losses, inputs)
    except LookupError:  # An operation on the way has no gradient registered.
        gradient = None
    return extra, None if gradient is None else tf.convert_to_tensor(gradient)


def with_gradient(function: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]]) -> Callable[..., Tensor]:
    """Turn `function(*inputs) -> (output, backward)` into a differentiable operation."""
    return cast(Callable[..., Tensor], tf.custom_gradient(function))


def call_numpy(
    function: Callable[..., Any], inputs: Sequence[Tensor], outputs: Sequence[tuple[Sequence[int | None], str]]
) -> Tensors:
    """Call NumPy from compiled code; `outputs` lists each result's shape and dtype.

    A graph that holds such a call cannot be exported.
    """
    results = tf.numpy_function(function, inputs, [dtype for _, dtype in outputs], stateful=False)
    shapes = [shape for shape, _ in outputs]
    return tuple(map(tf.ensure_shape, tf.nest.flatten(results), shapes))


def map_pieces(function: Callable[..., Tensors], arrays: Sequence[Tensor], size: int | None) -> Tensors:
    """Apply `function` to at most `size` rows of the arrays at a time, one piece for each core, and join the results.

    With `size` None the batch stays whole. Results are not meant to be differentiated.
    """
    by_onednn = tuned_for_cpu() and IsMklEnabled()
    if size is None and not by_onednn:
        return function(*arrays)
    traced = tf.function(function, autograph=False).get_concrete_function(*_batch_specs(arrays))
    convolves = by_onednn and bool(operation_types(traced) & _CONVOLUTIONS)
    on_piece = _never_alone(traced) if convolves else traced
    if size is None:
        return tuple(on_piece(*arrays))
    processor.keep_freed_memory()
    rows, cores = tf.shape(arrays[0])[0], processor.core_count()
    size = tf.maximum(-(-rows // (-(-rows // (size * cores)) * cores)), 1 + convolves)  # As many for each core.
    count = -(-rows // size)
    stores = [
        tf.TensorArray(output.dtype, size=count, infer_shape=False, element_shape=(None, *output.shape[1:]))
        for output in traced.structured_outputs
    ]

    def run_piece(number: Tensor, stores: list[tf.TensorArray]) -> tuple[Tensor, list[tf.TensorArray]]:
        results = on_piece(*(array[number * size : (number + 1) * size] for array in arrays))
        return number + 1, [store.write(number, result) for store, result in zip(stores, results, strict=True)]

    _, stores = tf.while_loop(lambda number, _: number < count, run_piece, (0, stores), parallel_iterations=cores)
    return tuple(store.concat() for store in stores)


def _never_alone(function: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """`function` with a lone row doubled. With AVX2, oneDNN convolves a batch of one 400 times more slowly than two."""

    def doubled(*arrays: Tensor) -> Tensors:
        rows = tf.shape(arrays[0])[0]
        taken = tf.minimum(tf.range(tf.maximum(rows, 2)), rows - 1)
        return tuple(result[:rows] for result in function(*(tf.gather(array, taken) for array in arrays)))

    return doubled


def update_rows(function: Callable[..., Tensors], active: Tensor, state: Tensors, fixed: Tensors) -> Tensors:
    """Replace the `active` rows of `state` by `function(*state, *fixed)`, computed on those rows only."""
    if _is_tracing_for_xla():
        return static_shapes.update_rows(function, active, state, fixed)
    rows = tf.where(active)
    results = function(*(tf.gather_nd(array, rows) for array in (*state, *fixed)))
    return tuple(tf.tensor_scatter_nd_update(old, rows, new) for old, new in zip(state, results, strict=True))


def sparse_product(rows: Tensor, columns: Tensor, values: Tensor, height: Tensor | int, dense: Tensor) -> Tensor:
    """`S @ dense`, for the matrix S of `height` rows that holds `values` at (`rows`, `columns`)."""
    if not tuned_for_cpu():
        return static_shapes.sparse_product(rows, columns, values, height, dense)
    indices = tf.cast(tf.stack([tf.reshape(rows, [-1]), tf.reshape(columns, [-1])], axis=1), tf.int64)
    shape = tf.cast(tf.stack([height, tf.shape(dense)[0]]), tf.int64)
    return tf.sparse.sparse_dense_matmul(tf.SparseTensor(indices, tf.reshape(values, [-1]), shape), dense)


def random_uniform(shape: Sequence[int], seed: Tensor, low: float, high: float) -> Tensor:
    """Uniform values that depend only on `seed`, two int32s. Keras's own generators take no tensor as a seed."""
    return tf.random.stateless_uniform(shape, seed, low, high)


def random_normal(shape: Sequence[int], seed: Tensor) -> Tensor:
    """Standard normal values that depend only on `seed`, two int32s."""
    return tf.random.stateless_normal(shape, seed)


def with_shape(tensor: Tensor, shape: Sequence[int | None]) -> Tensor:
    """Tell the compiler a shape that it cannot infer."""
    return tf.ensure_shape(tensor, shape)
