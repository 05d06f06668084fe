"""Bounds through a traced TensorFlow graph, so that any way of writing a Keras model comes down to the same rules."""

import inspect
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from pc_adv.certification import intervals
from pc_adv.certification.intervals import Bounds, Largest, Ops, Stacked, Tensor
from pc_adv.certification.own_rules import Recounted, Rules
from pc_adv.certification.spreads import spreads
from pc_adv.support.errors import NotBoundedError

_PROVING = Ops(
    minimum=tf.minimum,
    maximum=tf.maximum,
    where=tf.where,
    sum_last=partial(tf.reduce_sum, axis=-1),
    argmax_last=partial(tf.argmax, axis=-1),
    one_hot=tf.one_hot,
    transpose=tf.transpose,
    widen=partial(tf.cast, dtype=tf.float64),
    spreads=spreads,
    is_proof=True,
)
_UNKNOWN = Bounds(None, None)  # Of an operation's further outputs, such as the positions that a sort chose.
_NEEDS_BOXES = "Added and dropped points can be bounded only if box pooling alone sees the cloud."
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


def operations(*, training: bool) -> Ops:
    return _PROVING._replace(widen=partial(tf.cast, dtype=tf.float32), is_proof=False) if training else _PROVING


def bounds_of(
    output: Tensor, inputs: Tensor, box: Bounds | Recounted, rules: Rules, *, training: bool = False
) -> Bounds:
    """Those of `output`, which was traced from `inputs`, if these may lie anywhere in the `box`.

    In `training` they prove nothing: statistics over the batch stay those of the inputs, and dropout keeps its mask.
    """
    ops = operations(training=training)
    found: dict[Any, Any] = {inputs.ref(): box}
    for operation in _ancestors(output.op, inputs.op, rules, training):
        if not (training or operation in rules) and ("Random" in operation.type or "PyFunc" in operation.type):
            raise _refusal(operation)
        arguments = [found.get(own.ref(), own) for own in _inputs(operation, rules)]
        if any(isinstance(own, Recounted) for own in arguments):
            if not (operation in rules or operation.type in _UNCHANGING[:-1]):
                raise NotBoundedError(_NEEDS_BOXES)
        elif operation.type in ("Shape", "Size", "Rank") or not any(isinstance(own, Bounds) for own in arguments):
            continue
        if operation in rules and (first := arguments[0]) is not _UNKNOWN:
            after = rules[operation].bounds(intervals.without_nan(ops, first) if isinstance(first, Bounds) else first)
        else:
            after = _through(ops, operation, arguments)
        found |= {own.ref(): _UNKNOWN for own in operation.outputs} | {operation.outputs[0].ref(): after}
    if not isinstance(last := found.get(output.ref()), Bounds) or last is _UNKNOWN:
        raise _refusal(output.op)
    return last


def before_softmax(scores: Tensor) -> tuple[Tensor, str | None]:
    """The logits, if these scores are only their softmax or the sigmoid of a lone one, and which of the two."""
    last = scores
    while last.op.type in _UNCHANGING and last.value_index == 0:
        last = last.op.inputs[0]
    if last.op.type in ("Softmax", "LogSoftmax") or (last.op.type == "Sigmoid" and last.shape[-1] == 1):
        return last.op.inputs[0], last.op.type
    return scores, None


def _inputs(operation: Any, rules: Rules) -> list[Tensor]:
    return [rules[operation].inputs] if operation in rules else list(operation.inputs)


def _ancestors(last: Any, first: Any, rules: Rules, training: bool) -> list[Any]:
    """The operations after `first` that `last` needs, in the order in which they were traced."""
    seen, pending = {first}, [last]
    while pending:
        if (operation := pending.pop()) not in seen and not (training and _is_over_batch(operation)):
            seen.add(operation)
            pending += [own.op for own in _inputs(operation, rules)]
    traced = last.graph.get_operations()
    return [own for own in traced[traced.index(first) + 1 :] if own in seen]


def _is_over_batch(operation: Any) -> bool:
    return operation.type == "Mean" and 0 in np.ravel(tf.get_static_value(operation.inputs[1]))


def _through(ops: Ops, operation: Any, arguments: list[Any]) -> Any:
    kind, first, again = operation.type, arguments[0], partial(_again, operation)
    is_first_alone = not any(isinstance(own, Bounds) for own in arguments[1:])
    if any(own is _UNKNOWN for own in arguments) or operation.outputs[0].dtype != tf.float32:
        raise _refusal(operation)
    if kind in _UNCHANGING and isinstance(first, Bounds | Recounted):
        return first
    if is_first_alone and (source := _among_parts(operation, first)):
        first = intervals.without_nan(ops, first) if kind == "Max" else first
        return replace(intervals.rearranged(again, [first, *arguments[1:]]), source=source)
    if kind in ("AddV2", "Add", "Sub") or (kind == "BiasAdd" and operation.get_attr("data_format") == b"NHWC"):
        return intervals.added(ops, first, arguments[1], -1.0 if kind == "Sub" else 1.0)
    if kind == "Mul":
        return intervals.multiplied(ops, *arguments)
    if kind in _CHOOSING and is_first_alone:
        return intervals.rearranged(again, [intervals.without_nan(ops, first), *arguments[1:]])
    is_mask = kind == "SelectV2" and not isinstance(first, Bounds)
    if is_mask or kind in _JOINING or (kind in _REARRANGING and is_first_alone):
        return intervals.rearranged(again, arguments)
    if not is_first_alone:
        raise _refusal(operation)
    if kind == "Relu":
        return intervals.rectified(again, first)
    if kind in _RISING and not (kind == "LeakyRelu" and operation.get_attr("alpha") < 0):
        return intervals.rising(ops, again, first)
    if kind in ("Neg", "RealDiv"):
        return intervals.scaled(ops, first, -1.0 if kind == "Neg" else 1 / arguments[1], 0.0)
    if kind in ("MatMul", "BatchMatMulV2") and len(arguments[1].shape) == 2:
        names = ("transpose_a", "transpose_b") if kind == "MatMul" else ("adj_x", "adj_y")
        flips = list(map(operation.get_attr, names))
        if not flips[0]:
            return intervals.dense(ops, first, tf.transpose(arguments[1]) if flips[1] else arguments[1])
    if kind in _CONVOLUTIONS:
        return intervals.linear(ops, again, first, arguments[1], math.prod(arguments[1].shape[:-1]))
    if kind in ("Sum", "Mean", "AvgPool", "AvgPool3D") and (terms := _summed(operation)):
        return intervals.linear(ops, lambda values, _: again(values, *arguments[1:]), first, None, terms)
    raise _refusal(operation)


def _among_parts(operation: Any, before: Bounds) -> Stacked | Largest | None:
    """What the operation is, if it is a step from rows to the highest of their equal parts."""
    shape = operation.outputs[0].shape
    if (
        operation.type == "Reshape"
        and before.lower.shape.rank == 2
        and shape.rank == 3
        and shape[1:].is_fully_defined()
    ):
        return Stacked(before) if before.lower.shape[1] == shape[1] * shape[2] else None
    if operation.type == "Max" and isinstance(before.source, Stacked) and shape.rank == 2:
        return Largest(before.source.before) if np.ravel(tf.get_static_value(operation.inputs[1]))[0] == 1 else None
    return None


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
