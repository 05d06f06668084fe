"""How a Keras layer gives bounds of its own, where those of its operations would be loose, slow or impossible."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from keras import ops

from pc_adv.certification.intervals import Bounds, Tensor


class Recounted(NamedTuple):
    """In the place of bounds: of an example's `rows`, some may be `dropped`, and others `added` anywhere.

    Attributes:
        share: How much of that applies. Training lets it grow from 0.
    """

    rows: int
    added: int
    dropped: int
    share: Tensor

    def so_far(self, count: int) -> Tensor:
        return ops.cast(ops.ceil(self.share * float(count)), "int32")


class Rule(NamedTuple):
    inputs: Tensor
    bounds: Callable[[Any], Bounds]


Rules = dict[Any, Rule]  # By the operation whose output they bound.
_open: ContextVar[tuple[Any, Rules] | None] = ContextVar("rules", default=None)


@contextmanager
def collected(inputs: Tensor) -> Iterator[Rules]:
    """Those that layers declare while a model is traced in the graph of `inputs`."""
    rules: Rules = {}
    token = _open.set((inputs.graph, rules))
    try:
        yield rules
    finally:
        _open.reset(token)


def are_wanted(inputs: Tensor) -> bool:
    """Whether a proof is tracing these. Its graph is never exported, so it may call NumPy."""
    return (tracing := _open.get()) is not None and getattr(inputs, "graph", None) is tracing[0]


def declared(outputs: Tensor, inputs: Tensor, bounds: Callable[[Any], Bounds]) -> Tensor:
    """`outputs`, which depend on the model's input only through `inputs`, and whose `bounds` follow from theirs."""
    if (tracing := _open.get()) is not None and are_wanted(inputs):
        tracing[1][outputs.op] = Rule(inputs, bounds)
    return outputs
