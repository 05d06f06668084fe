"""A differentiable twin: what attacks search on where a model itself cannot run in our compiled code."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pc_adv.backend import Tensor
from pc_adv.backend.host_passes import Choose, compiled_pass
from pc_adv.backend.smoothing import HOTTEST
from pc_adv.support import processor


class Twin(NamedTuple):
    """It never judges an attack. The model's own runtime does.

    Attributes:
        forward: From a batch to the chosen output, `[batch, outputs]`, in compiled code.
        has_maxima: Whether a smooth backward pass would change its gradient.
        is_quantised: Whether it only imitates the model's integer arithmetic.
        is_checked: Whether it is known to give the model's scores.
    """

    forward: Callable[[Tensor], Tensor]
    has_maxima: bool
    is_quantised: bool = False
    is_checked: bool = True


# From a first batch and the choice among the model's outputs. It raises an error that says why there is none.
MakeTwin = Callable[[np.ndarray, Choose], Twin]


def torch_twin(module: Any, batch: int | None, inputs: np.ndarray, choose: Choose) -> Twin:
    """Of a PyTorch module that takes `batch` rows at a time, or any number for None."""
    from pc_adv.backend.torch_passes import differentiated

    processor.keep_freed_memory()
    first = (run := partial(differentiated, module, batch, choose))(inputs[:2], True, HOTTEST)
    first.pullback(np.ones_like(first.logits))
    return Twin(partial(compiled_pass, run, first), first.has_smoothed())


def onnx_twin(graph: Any, names: list[str], batch: int | None, inputs: np.ndarray, choose: Choose) -> Twin:
    """Of an ONNX graph, whose outputs go by these `names`."""
    from pc_adv.backend.onnx_graph import OnnxGraph

    module = OnnxGraph(graph, names)
    return torch_twin(module, batch, inputs, choose)._replace(is_quantised=module.is_quantised, is_checked=False)
