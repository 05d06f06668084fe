"""Reaching behind a model's last softmax or sigmoid, which rounds a sure answer to 0 and 1 and hides its gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from pc_adv.backend.static_shapes import Tensor
from pc_adv.backend.tf_relaxation import relaxed_operations

Forward = Callable[[Tensor], Tensor]
_KEEPING_ORDER = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "EnsureShape")


def last_activation(forward: Forward, like: np.ndarray, *, may_freeze: bool) -> tuple[str, Forward] | None:
    """If `forward` ends in "softmax" or "sigmoid": which, and the pass that stops before it, for compiled code.

    With `may_freeze` it looks inside a SavedModel or a `tf.function` too, on a copy of their present weights.
    """
    last = _last_operation(_traced(forward, like.shape[1:]).outputs[0])
    if last.type in ("Softmax", "Sigmoid"):
        return last.type.lower(), lambda inputs: before_activation(forward(inputs))
    if not (may_freeze and last.type.endswith("PartitionedCall")):
        return None
    try:
        last = _last_operation(_inlined(forward, like.shape[1:]).outputs[0])
    except (ValueError, tf.errors.OpError):  # Such as a graph with a lookup table.
        return None
    return (last.type.lower(), _frozen_before_last(forward)) if last.type in ("Softmax", "Sigmoid") else None


def before_activation(scores: Tensor) -> Tensor:
    """What went into the softmax or sigmoid that made these scores, in the graph that is being traced."""
    return _last_operation(scores).inputs[0]


def inlined(forward: Forward, inputs: Tensor) -> Tensor:
    """`forward(inputs)` without any calls of functions, on a copy of their present weights."""
    with tf.init_scope():
        whole = _inlined(forward, tuple(inputs.shape[1:]))
    names = {whole.inputs[0].name: inputs}, [whole.outputs[0].name]
    return tf.graph_util.import_graph_def(whole.graph.as_graph_def(), *names, name="model")[0]


def _traced(forward: Forward, shape: tuple[int, ...]) -> Any:
    return tf.function(forward, autograph=False).get_concrete_function(tf.TensorSpec((None, *shape), tf.float32))


def _inlined(forward: Forward, shape: tuple[int, ...]) -> Any:
    return convert_variables_to_constants_v2(_traced(forward, shape), lower_control_flow=False)


def _last_operation(scores: Tensor) -> Any:
    while scores.op.type in _KEEPING_ORDER:
        scores = scores.op.inputs[0]
    return scores.op


def _frozen_before_last(forward: Forward) -> Forward:
    copies: dict[tuple[Any, ...], Forward] = {}

    def logits(inputs: Tensor) -> Tensor:
        # A function keeps the first backward pass that is made for it, so each relaxed one has its own copy.
        key = (tuple(inputs.shape[1:]), relaxed_operations())
        if key not in copies:
            with tf.init_scope():
                whole = _inlined(forward, key[0])
                copies[key] = whole.prune(whole.inputs[0], before_activation(whole.outputs[0]))
        return copies[key](inputs)

    return logits
