"""Other backward passes for TensorFlow's own operations, so that they reach into anyone's model.

A `GradientTape` ignores `gradient_override_map`, so this swaps entries of the gradient registry while it traces.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.ops import gradient_registry

from pc_adv.backend.smoothing import shares_near, temperature_at
from pc_adv.backend.static_shapes import Tensor
from pc_adv.backend.tf_operations import operation_types

_ROUNDINGS = ("Round", "Rint", "Floor", "Ceil", "Sign")
_active: list[tuple[str, ...]] = [()]


def relaxed_operations() -> tuple[str, ...]:
    """The operations whose backward pass is replaced at this moment."""
    return _active[-1]


@contextmanager
def relaxed(*, straight_through: bool, progress: Tensor | None) -> Iterator[None]:
    """Pass gradients straight through rounding and, given each example's `progress`, smoothly through max pooling."""
    backwards: dict[str, Callable[..., Any]] = {}
    if straight_through:
        backwards |= dict.fromkeys(_ROUNDINGS, lambda _, upstream: upstream)
    if progress is not None:
        backwards["Max"] = _smooth_maximum(gradient_registry.lookup("Max"), progress)
    entries = {name: {**gradient_registry._registry[name], "type": backward} for name, backward in backwards.items()}
    _active.append(tuple(entries))
    try:
        with patch.dict(gradient_registry._registry, entries):
            yield
    finally:
        _active.pop()


def pools_by_maximum(forward: Callable[[Tensor], Tensor], like: np.ndarray) -> bool:
    """Whether `relaxed` would find a maximum to smooth in this forward pass, or in a function that it calls."""
    specs = tf.TensorSpec((None, *like.shape[1:]), like.dtype)
    return "Max" in operation_types(tf.function(forward, autograph=False).get_concrete_function(specs))


def _smooth_maximum(exact: Callable[..., Any], progress: Tensor) -> Callable[..., Any]:
    def backward(operation: Any, upstream: Tensor) -> Any:
        values, axes = operation.inputs[0], tf.get_static_value(operation.inputs[1])
        if axes is None or axes.size != 1 or (values.shape.rank or 0) < 3:  # A loss's own maximum has rank 2.
            return exact(operation, upstream)
        axis = int(axes.item())
        picked, upstream = (
            part if operation.get_attr("keep_dims") else tf.expand_dims(part, axis)
            for part in (operation.outputs[0], upstream)
        )
        # A nested function keeps its backward pass for later callers, so it cannot depend on this caller's tensors.
        is_nested = getattr(values, "graph", None) is not getattr(progress, "graph", None)
        temperature = temperature_at(0.5 if is_nested else tf.reduce_max(progress))
        return upstream * shares_near(picked, values, axis, tf.cast(temperature, values.dtype)), None

    return backward
