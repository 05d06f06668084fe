"""Forward and backward passes that another framework runs, as one operation of our compiled code."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend.smoothing import temperature_at
from pc_adv.backend.static_shapes import Tensor
from pc_adv.support.errors import InputError

Choose = Callable[[Any], Any]  # From a model's outputs to the one that holds its scores.
_relaxation: ContextVar[tuple[bool, Tensor]] = ContextVar("relaxation", default=(False, None))


class HostPass(NamedTuple):
    """A finished forward pass.

    Attributes:
        logits: `[batch, outputs]`, from before the model's last `activation`, "softmax" or "sigmoid", if it has one.
        pullback: From a weight for each of those, to the gradient of their weighted sum by the inputs.
        has_smoothed: Whether that went through a maximum or a sort, and shared its gradient out.
    """

    logits: np.ndarray
    pullback: Callable[[np.ndarray], np.ndarray]
    activation: str | None
    has_smoothed: Callable[[], bool]


@contextmanager
def relaxed(*, straight_through: bool, progress: Tensor | None) -> Iterator[None]:
    """As `backend.relaxed`, and for the passes of `compiled_pass` too."""
    token = _relaxation.set((straight_through, progress))
    try:
        with backend.relaxed(straight_through=straight_through, progress=progress):
            yield
    finally:
        _relaxation.reset(token)


def present_temperature() -> Tensor | None:
    """That of the smooth backward pass which `relaxed` asks for, if it does."""
    return None if (progress := _relaxation.get()[1]) is None else temperature_at(ops.max(progress))


def compiled_pass(run: Callable[[np.ndarray, bool, float], HostPass], first: HostPass, inputs: Tensor) -> Tensor:
    """The scores of `run(inputs, straight_through, temperature)`, whose passes are of the same kind as `first`."""
    straight_through, latest = _relaxation.get()[0], list[tuple[np.ndarray, HostPass]]()

    def ahead(batch: np.ndarray, temperature: np.ndarray) -> np.ndarray:
        latest[:] = [(batch.copy(), own := run(batch, straight_through, float(temperature)))]
        return own.logits

    def back(batch: np.ndarray, temperature: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if not (latest and np.array_equal(latest[0][0], batch)):
            ahead(batch, temperature)
        return latest.pop()[1].pullback(weights)

    def forward(batch: Tensor, temperature: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        def backward(weights: Tensor) -> Any:
            return *backend.call_numpy(back, [batch, temperature, weights], [(batch.shape, "float32")]), None

        shape = (batch.shape[0], first.logits.shape[1])
        return backend.call_numpy(ahead, [batch, temperature], [(shape, "float32")])[0], backward

    temperature = ops.zeros(()) if (asked := present_temperature()) is None else asked
    logits = backend.with_gradient(forward)(inputs, ops.cast(temperature, "float32"))
    return getattr(ops, first.activation)(logits) if first.activation else logits


def named_outputs(returned: Any) -> Any:
    """A model's one array, or a dict of its arrays by their names or positions."""
    if hasattr(returned, "shape"):
        return returned
    named = returned._asdict() if hasattr(returned, "_asdict") else returned
    pairs = named.items() if isinstance(named, Mapping) else enumerate(named if isinstance(named, tuple | list) else ())
    return {str(name): value for name, value in pairs if getattr(value, "shape", ())}


def in_batches(function: Callable[[Any], Any], inputs: np.ndarray, size: int | None, join: Any = np.concatenate) -> Any:
    """`function`'s array, or dict of arrays, for a model that takes exactly `size` rows, or any number for None.

    A lone row is then doubled, since many models squeeze its axis away.
    """
    count, size = len(inputs), size or max(len(inputs), 2)
    answers = [function(inputs[rows]) for rows in np.resize(np.arange(count), (-(-count // size), size))]
    if isinstance(first := answers[0], dict):
        return {name: join([own[name] for own in answers])[:count] for name in first if len(first[name]) == size}
    if tuple(first.shape[:1]) != (size,):
        raise InputError(f"It must return a row for each of {size} examples, but gives shape {tuple(first.shape)}")
    return join(answers)[:count]
