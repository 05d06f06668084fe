"""A user's function as a model, whether it is written in Keras's backend, in NumPy or in another framework."""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from pc_adv.core import backend
from pc_adv.core.backend import Tensor
from pc_adv.core.errors import InputError, QueryOnlyError, first_line


class HostFunction:
    """A function that runs outside compiled code, on NumPy arrays.

    Args:
        function: From a batch to `[batch, classes]` scores.
        gradient: From a batch and weights `[batch, classes]`, to the gradient of the weighted sum of the scores.
    """

    def __init__(self, function: Callable[..., Any], gradient: Callable[..., Any] | None) -> None:
        self._function, self._gradient = function, gradient
        self.has_gradient = gradient is not None
        self._classes = 0

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        scores = _guarded("The model", self._function, inputs)
        if scores.ndim != 2 or len(scores) != len(inputs) or scores.shape[1] < 2:
            raise InputError(
                "The model must return one array, [batch, classes], with at least two classes, "
                f"but gives shape {scores.shape} for {len(inputs)} examples."
            )
        is_first, self._classes = not self._classes, scores.shape[1]
        if is_first and self.has_gradient:
            self._weighted_gradient(inputs, np.ones_like(scores))  # Compiled code would garble its errors.
        return scores

    def __call__(self, inputs: Tensor) -> Tensor:
        """The scores inside compiled code, with the function's own gradient."""
        if not self.has_gradient:
            raise QueryOnlyError(
                "The model gives no gradients, which this attack needs. Use a black-box attack such as --attack nes."
            )

        def forward(inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            def backward(upstream: Tensor) -> Tensor:
                return backend.call_numpy(self._weighted_gradient, [inputs, upstream], [(inputs.shape, "float32")])[0]

            return backend.call_numpy(self.scores, [inputs], [((inputs.shape[0], self._classes), "float32")])[
                0
            ], backward

        return backend.with_gradient(forward)(inputs)

    def _weighted_gradient(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        assert self._gradient is not None
        gradient = _guarded("The model's gradient", self._gradient, inputs, weights)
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
    if hasattr(function, "gradient"):
        return HostFunction(function, function.gradient)

    def on_tensors(inputs: np.ndarray) -> Any:
        return function(ops.convert_to_tensor(inputs))

    def gradient(inputs: np.ndarray, weights: np.ndarray) -> Any:
        return backend.input_gradient(lambda x: (function(x) * weights, None), ops.convert_to_tensor(inputs))[1]

    try:
        scores = np.asarray(on_tensors(inputs))
    except Exception:
        return HostFunction(function, None)
    # Tracing fails on code that needs values. Worse, it may succeed, and freeze NumPy's random draws.
    if _succeeds(lambda: np.allclose(compiled(inputs), scores, atol=1e-4 * np.ptp(scores))):
        return None
    if _succeeds(lambda: gradient(inputs, np.ones_like(scores)) is not None):
        return HostFunction(on_tensors, gradient)
    return HostFunction(function if _succeeds(lambda: function(inputs.copy()) is not None) else on_tensors, None)


def _succeeds(trial: Callable[[], Any]) -> bool:
    try:
        return bool(trial())
    except Exception:
        return False
