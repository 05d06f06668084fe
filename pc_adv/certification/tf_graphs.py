"""Bounds through a traced TensorFlow graph, so that any way of writing a Keras model comes down to the same rules."""

import inspect
import math
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from pc_adv.certification import intervals
from pc_adv.certification.intervals import Bounds, Ops, Tensor
from pc_adv.support.errors import NotBoundedError

OPS = Ops(
    tf.minimum, tf.maximum, tf.where, partial(tf.reduce_sum, axis=-1), tf.transpose, partial(tf.cast, dtype=tf.float64)
)
_UNKNOWN = Bounds(None, None)  # Of an operation's further outputs, such as the positions that a sort chose.
_UNCHANGING = ("Identity", "StopGradient", "EnsureShape", "IdentityN")
# Of these the first output is bounded. Only those of `_JOINING` may have a bounded argument beside their first.
_JOINING = ("Maximum", "Minimum", "ConcatV2", "Pack")
_REARRANGING = (
    *_JOINING,
    *"Reshape Squeeze ExpandDims Transpose StridedSlice Slice GatherV2 Tile BroadcastTo Pad PadV2 MirrorPad".split(),
    *"ReverseV2 SpaceToBatchND BatchToSpaceND Round Floor Ceil".split(),
)
_CHOOSING = ("Max", "Min", "MaxPool", "MaxPool3D", "TopKV2", "Relu6", "Sign")
_RISING = ("Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softsign", "LeakyRelu")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def bounds_of(output: Tensor, inputs: Tensor, box: Bounds, *, training: bool = False) -> Bounds:
    """Those of `output`, which was traced from `inputs`, if these may lie anywhere in the `box`.

    In `training` they prove nothing: statistics over the batch stay those of the inputs, and dropout keeps its mask.
    """
    found: dict[Any, Bounds] = {inputs.ref(): box}
    for operation in _ancestors(output.op, inputs.op, training):
        if not training and ("Random" in operation.type or "PyFunc" in operation.type):
            raise _refusal(operation)
        arguments = [found.get(own.ref(), own) for own in operation.inputs]
        if operation.type not in ("Shape", "Size", "Rank") and any(isinstance(own, Bounds) for own in arguments):
            after = _through(operation, arguments)
            found |= {own.ref(): _UNKNOWN for own in operation.outputs} | {operation.outputs[0].ref(): after}
    if (after := found.get(output.ref(), _UNKNOWN)) is _UNKNOWN:
        raise _refusal(output.op)
    return after


def before_softmax(scores: Tensor) -> tuple[Tensor, str | None]:
    """The logits, if these scores are only their softmax or the sigmoid of a lone one, and which of the two."""
    last = scores
    while last.op.type in _UNCHANGING and last.value_index == 0:
        last = last.op.inputs[0]
    if last.op.type in ("Softmax", "LogSoftmax") or (last.op.type == "Sigmoid" and last.shape[-1] == 1):
        return last.op.inputs[0], last.op.type
    return scores, None


def _ancestors(last: Any, first: Any, training: bool) -> list[Any]:
    """The operations after `first` that `last` needs, in the order in which they were traced."""
    seen, pending = {first}, [last]
    while pending:
        if (operation := pending.pop()) not in seen and not (training and _is_over_batch(operation)):
            seen.add(operation)
            pending += [own.op for own in operation.inputs]
    operations = last.graph.get_operations()
    return [own for own in operations[operations.index(first) + 1 :] if own in seen]


def _is_over_batch(operation: Any) -> bool:
    return operation.type == "Mean" and 0 in np.ravel(tf.get_static_value(operation.inputs[1]))


def _through(operation: Any, arguments: list[Any]) -> Bounds:
    kind, first, again = operation.type, arguments[0], partial(_again, operation)
    is_first_alone = not any(isinstance(own, Bounds) for own in arguments[1:])
    if any(own is _UNKNOWN for own in arguments) or operation.outputs[0].dtype != tf.float32:
        raise _refusal(operation)
    if kind in _UNCHANGING and isinstance(first, Bounds):
        return first
    if kind in ("AddV2", "Add", "Sub") or (kind == "BiasAdd" and operation.get_attr("data_format") == b"NHWC"):
        return intervals.added(OPS, first, arguments[1], -1.0 if kind == "Sub" else 1.0)
    if kind == "Mul":
        return intervals.multiplied(OPS, *arguments)
    if kind in _CHOOSING and is_first_alone:
        return intervals.rearranged(again, [intervals.without_nan(OPS, first), *arguments[1:]])
    is_mask = kind == "SelectV2" and not isinstance(first, Bounds)
    if is_mask or kind in _JOINING or (kind in _REARRANGING and is_first_alone):
        return intervals.rearranged(again, arguments)
    if not is_first_alone:
        raise _refusal(operation)
    if kind == "Relu":
        return intervals.rectified(again, first)
    if kind in _RISING and not (kind == "LeakyRelu" and operation.get_attr("alpha") < 0):
        return intervals.rising(again, first)
    if kind in ("Neg", "RealDiv"):
        return intervals.scaled(OPS, first, -1.0 if kind == "Neg" else 1 / arguments[1], 0.0)
    if kind in ("MatMul", "BatchMatMulV2") and len(arguments[1].shape) == 2:
        names = ("transpose_a", "transpose_b") if kind == "MatMul" else ("adj_x", "adj_y")
        flips = list(map(operation.get_attr, names))
        if not flips[0]:
            return intervals.dense(first, tf.transpose(arguments[1]) if flips[1] else arguments[1])
    if kind in _CONVOLUTIONS:
        return intervals.linear(again, first, arguments[1], math.prod(arguments[1].shape[:-1]))
    if kind in ("Sum", "Mean", "AvgPool", "AvgPool3D") and (terms := _summed(operation)):
        return intervals.linear(lambda values, _: again(values, *arguments[1:]), first, None, terms)
    raise _refusal(operation)


def _summed(operation: Any) -> int | None:
    """How many values each output is made of, if that is known."""
    if operation.type.startswith("AvgPool"):
        return math.prod(operation.get_attr("ksize"))
    axes, shape = tf.get_static_value(operation.inputs[1]), operation.inputs[0].shape
    if axes is None or shape.rank is None:
        return None
    sizes = [shape[axis] for axis in axes.ravel().tolist()]
    return math.prod(sizes) if None not in sizes else None


def _again(operation: Any, *arguments: Tensor) -> Tensor:
    """The first output of the same operation on other arguments."""
    definition, raw = operation.op_def, getattr(tf.raw_ops, operation.type)
    inferred = {name for own in definition.input_arg for name in (own.type_attr, own.number_attr, own.type_list_attr)}
    named = {own.name: operation.get_attr(own.name) for own in definition.attr if own.name not in inferred}
    named, rest = {"axis" if name == "squeeze_dims" else name: own for name, own in named.items()}, list(arguments)
    for own, name in zip(definition.input_arg, inspect.signature(raw).parameters, strict=False):
        count = operation.get_attr(own.number_attr) if own.number_attr else None
        named[name], rest = (rest[:count], rest[count:]) if count else (rest[0], rest[1:])
    return tf.nest.flatten(raw(**named))[0]


def _refusal(operation: Any) -> NotBoundedError:
    where = f" in the layer {layer}" if (layer := operation.name.rpartition("/")[0]) else ""
    return NotBoundedError(f"The operation {operation.type}{where} cannot be bounded.")
