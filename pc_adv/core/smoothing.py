"""A smooth backward pass for a maximum or a median, which otherwise tell an attack about one point only."""

from keras import ops

from pc_adv.core.backends.static_shapes import Tensor

HOTTEST, COLDEST = 0.03, 0.003  # The best of five schedules on validation clouds.


def temperature_at(progress: Tensor) -> Tensor:
    """The temperature when that share of an attack is done. It cools towards the exact gradient."""
    return HOTTEST * ops.power(COLDEST / HOTTEST, progress)


def shares_near(picked: Tensor, values: Tensor, axis: int, temperature: Tensor) -> Tensor:
    """Weights that sum to 1 along `axis`, and fall with a value's distance from the `picked` one.

    The temperature is in units of the values' mean distance from it, so no scale matters.
    """
    distances = ops.abs(values - picked)
    weights = ops.exp(distances / (-1e-30 - temperature * ops.mean(distances, axis=axis, keepdims=True)))
    return weights * (1 / ops.sum(weights, axis=axis, keepdims=True))
