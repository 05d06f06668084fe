"""An ONNX graph as a PyTorch module, which is how it gets a gradient."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch

from pc_adv.backend.onnx_operations import OPERATIONS
from pc_adv.support.errors import NoGradientError

_QUANTISING = ("QuantizeLinear", "DequantizeLinear")
Step = tuple[Callable[..., Any], list[str], list[str]]


class OnnxGraph(torch.nn.Module):
    """From the graph's one input to its outputs: a tensor, or a dict of them under these `names`.

    Quantised values are whole numbers in float32, with a straight-through gradient. The outputs are not quantised, so
    that they keep the small differences between classes.

    Attributes:
        is_quantised: Whether its answers can only be near those of a runtime's integer arithmetic.
    """

    def __init__(self, graph: onnx.GraphProto, names: list[str]) -> None:
        super().__init__()
        self._constants = {own.name: _value(own) for own in graph.initializer}
        self._input = next(own.name for own in graph.input if own.name not in self._constants)
        self.is_quantised = any(node.op_type.lower().endswith("quantizelinear") for node in graph.node)
        makers = {name: node for node in graph.node for name in node.output}
        self._outputs = {name: _unquantised(own.name, makers) for name, own in zip(names, graph.output, strict=True)}
        self._steps: list[Step] = []
        for node in _needed(graph, set(self._outputs.values())):
            if node.op_type not in OPERATIONS or node.domain not in ("", "ai.onnx"):
                raise NoGradientError(f"Its operation {node.op_type} has no gradient here")
            settings = {own.name: _value(onnx.helper.get_attribute_value(own)) for own in node.attribute}
            settings |= {"num_outputs": len(node.output)} if node.op_type == "Split" else {}
            step = partial(OPERATIONS[node.op_type], **settings), list(node.input), list(node.output)
            if all(name in self._constants for name in filter(None, node.input)):
                _run(step, self._constants)
            else:
                self._steps.append(step)
        self.eval()

    def forward(self, inputs: torch.Tensor) -> Any:
        values = self._constants | {self._input: inputs}
        for step in self._steps:
            _run(step, values)
        outputs = {name: values[own] for name, own in self._outputs.items()}
        return outputs if len(outputs) > 1 else outputs.popitem()[1]


def _run(step: Step, values: dict[str, Any]) -> None:
    operation, inputs, outputs = step
    returned = operation(*(values[name] if name else None for name in inputs))
    values.update(zip(outputs, returned if isinstance(returned, tuple) else [returned], strict=False))


def _value(stored: Any) -> Any:
    if not isinstance(stored, onnx.TensorProto):
        return stored.decode() if isinstance(stored, bytes) else stored
    array = onnx.numpy_helper.to_array(stored)
    return torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array.copy())


def _unquantised(name: str, makers: dict[str, onnx.NodeProto]) -> str:
    while name in makers and makers[name].op_type in (*_QUANTISING, "Identity"):
        name = makers[name].input[0]
    return name


def _needed(graph: onnx.GraphProto, names: set[str]) -> list[onnx.NodeProto]:
    """The nodes that these values depend on, in their order."""
    nodes = []
    for node in reversed(graph.node):
        if names.intersection(node.output):
            nodes.append(node)
            names = names.union(filter(None, node.input))
    return nodes[::-1]
