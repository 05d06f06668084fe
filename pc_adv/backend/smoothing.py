"""Smooth backward passes for a maximum, a median or a sort, which otherwise hide the points that nearly counted.

They are written in `keras.ops`. Another framework passes its own operations of the same names as `ops`.
"""

from typing import Any

import keras

from pc_adv.backend.static_shapes import Tensor

HOTTEST, COLDEST = 0.03, 0.003  # The best of five schedules on validation clouds.
WIDEST_SPAN = 120  # In temperatures. The exponential of half of it leaves room in float32.


def temperature_at(progress: Tensor) -> Tensor:
    """The temperature when that share of an attack is done. It cools towards the exact gradient."""
    return HOTTEST * keras.ops.power(COLDEST / HOTTEST, progress)


def shares_near(picked: Tensor, values: Tensor, axis: Any, temperature: Tensor, ops: Any = keras.ops) -> Tensor:
    """Weights that sum to 1 along `axis`, and fall with a value's distance from the `picked` one.

    The temperature is in units of the values' mean distance from it, so no scale matters.
    """
    distances = ops.abs(values - picked)
    unit = ops.stop_gradient(temperature * ops.mean(distances, axis=axis, keepdims=True))
    weights = ops.exp(distances / (-1e-30 - unit))
    return weights * (1 / ops.sum(weights, axis=axis, keepdims=True))


def shared_between_ranks(upstream: Tensor, ranked: Tensor, temperature: Tensor, ops: Any = keras.ops) -> Tensor:
    """Each rank's gradient, shared out among the ranks whose values are near its own. The last axis is descending.

    The shares are those of `shares_near`, as in SoftSort (Prillo and Eisenschlos, 2020). Between sorted values the
    exponential of a distance factors, so two running sums take the place of a square matrix.
    """
    depths = ranked[..., :1] - ranked
    span = depths[..., -1:]
    unit = ops.maximum(temperature * ops.mean(depths, axis=-1, keepdims=True), span / WIDEST_SPAN) + 1e-30
    rising = ops.exp((depths - span / 2) / unit)
    falling = 1 / rising

    def near(values: Tensor) -> Tensor:
        from_below = ops.flip(ops.cumsum(ops.flip(values * falling, -1), -1), -1)
        return falling * ops.cumsum(values * rising, -1) + rising * from_below - values

    return near(upstream / near(ops.ones_like(ranked)))
