"""Running a model outside compiled code, and finding out whether a function needs that."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError, first_line
from pc_adv.victims.outputs import require_score_shape


class HostFunction:
    """A function that runs outside compiled code, on NumPy arrays.

    Args:
        function: From a batch to `[batch, classes]` scores.
        gradient: From a batch and weights `[batch, classes]`, to the gradient of the weighted sum of the scores.
    """

    def __init__(self, function: Callable[..., Any], gradient: Callable[..., Any] | None) -> None:
        self._function, self._gradient = function, gradient
        self.has_gradient = gradient is not None
        self._row_shape: tuple[int, ...] | None = None

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """`[batch, outputs]`."""
        scores = _guarded("The model", self._function, inputs)
        require_score_shape(scores.shape)
        if len(scores) != len(inputs):
            raise InputError(f"The model must return a row for each example, not {len(scores)} for {len(inputs)}.")
        is_first, self._row_shape = self._row_shape is None, scores.shape[1:]
        scores = scores.reshape(len(inputs), -1)
        if is_first and self.has_gradient:
            self._weighted_gradient(inputs, np.ones_like(scores))  # Compiled code would garble its errors.
        return scores

    def __call__(self, inputs: Tensor) -> Tensor:
        """The scores inside compiled code, with the function's own gradient."""

        def forward(inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            def backward(upstream: Tensor) -> Tensor:
                return backend.call_numpy(self._weighted_gradient, [inputs, upstream], [(inputs.shape, "float32")])[0]

            shape = (inputs.shape[0], math.prod(self._row_shape or ()))
            return backend.call_numpy(self.scores, [inputs], [(shape, "float32")])[0], backward

        return backend.with_gradient(forward)(inputs)

    def _weighted_gradient(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        assert self._gradient is not None
        gradient = _guarded("The model's gradient", self._gradient, inputs, weights.reshape(-1, *self._row_shape or ()))
        if gradient.shape != inputs.shape:
            raise InputError(f"The model's gradient has shape {gradient.shape}, but its input has {inputs.shape}.")
        return gradient


def _guarded(what: str, function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    try:
        # Copies, since a function may normalise its input in place.
        return np.asarray(function(*map(np.array, arrays)), np.float32)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{what} fails on a batch of shape {arrays[0].shape}: {first_line(error)}.") from error


def on_host_if_needed(
    function: Callable[..., Any], inputs: np.ndarray, compiled: Callable[[np.ndarray], np.ndarray]
) -> HostFunction | None:
    """How to run `function`, judged on this batch. None if its `compiled` form gives the same scores."""

    def on_tensors(inputs: np.ndarray) -> Any:
        return function(ops.convert_to_tensor(inputs))

    def gradient(inputs: np.ndarray, weights: np.ndarray) -> Any:
        def weighted(watched: Tensor) -> tuple[Tensor, None]:
            return ops.cast(function(watched), "float32") * weights, None

        return backend.input_gradient(weighted, ops.convert_to_tensor(inputs))[1]

    try:
        returned = np.asarray(on_tensors(inputs))
        scores = returned.astype(np.float32)
    except InputError:
        raise
    except Exception:
        return HostFunction(function, None)
    # Tracing fails on code that needs values. Worse, it may succeed, and freeze NumPy's random draws.
    finite = scores[np.isfinite(scores)]
    tolerance = (1e-2 if returned.dtype.itemsize == 2 else 1e-4) * np.ptp(finite if finite.size else 0)
    if _succeeds(lambda: np.allclose(compiled(inputs).ravel(), scores.ravel(), atol=tolerance, equal_nan=True)):
        return None
    if _succeeds(lambda: gradient(inputs, np.ones_like(scores)) is not None):
        return HostFunction(on_tensors, gradient)
    return HostFunction(function if _succeeds(lambda: function(inputs.copy()) is not None) else on_tensors, None)


def _succeeds(trial: Callable[[], Any]) -> bool:
    try:
        return bool(trial())
    except Exception:
        return False
