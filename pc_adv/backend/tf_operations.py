"""Which operations a traced TensorFlow function holds."""

from typing import Any

import tensorflow as tf


def operation_types(traced: Any) -> set[str]:
    """Those that the outputs of a concrete function depend on, and all in the functions that it may call."""
    seen: set[tf.Operation] = set()
    waiting = [output.op for output in traced.graph.outputs]
    while waiting:
        if (operation := waiting.pop()) not in seen:
            seen.add(operation)
            waiting += [own.op for own in operation.inputs]
    called = traced.graph.as_graph_def().library.function
    return {own.type for own in seen} | {node.op for function in called for node in function.node_def}
