"""SoftPool as the DeepSym paper describes it (section 4.3.2 and appendix B.3)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.backend.smoothing import shares_near
from pc_adv.certification import own_rules
from pc_adv.certification.intervals import Bounds
from pc_adv.certification.own_rules import Recounted
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.feature_map import FastPooling
from pc_adv.pooling.ranks import sort_channels
from pc_adv.support.errors import NotBoundedError, require_count


@keras.saving.register_keras_serializable("pc_adv")
class SoftPooling(Pooling):
    """SoftPool (Wang et al., 2020): for each channel, its highest points with all their features, in order.

    Each channel has its own dense map over that list, then batch normalisation and ReLU: the one reading of
    the paper's text that gives Table 5's count. A cloud of fewer than `top` points repeats its lowest.

    Args:
        channels: The width that it asks of the last point layer, d_m in the paper.
        top: Points kept for each channel, k in the paper.
        units: Output features for each channel.
    """

    def __init__(self, channels: int = 8, top: int = 32, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, value in (("channels", channels), ("top", top), ("units", units)):
            require_count(name, value)
        self.input_channels, self.top, self.units = channels, top, units
        self.norm = keras.layers.BatchNormalization(momentum=0.9, dtype=self.dtype_policy)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        super().build(input_shape)
        channels = input_shape[-1]
        limit = math.sqrt(6 / (self.top * channels + self.units))  # Glorot, for each channel's own map.
        self.kernel = self.add_weight(
            shape=(channels, self.top * channels, self.units),
            initializer=keras.initializers.RandomUniform(-limit, limit),
            name="kernel",
        )
        self.bias = self.add_weight(shape=(channels * self.units,), initializer="zeros", name="bias")
        self.norm.build(self.compute_output_shape(input_shape))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        return self._pool(features, training)

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        """No quicker than `call`, but it has a smooth backward pass."""
        return lambda features: self._pool(
            ops.cast(features.by_point(), self.compute_dtype), training, features.temperature
        )

    def _pool(self, features: Tensor, training: bool, temperature: Tensor | None = None) -> Tensor:
        channels, points = features.shape[-1], ops.shape(features)[1]
        inputs, features = features, _in_canonical_order(features)
        kept = min(self.top, points) if isinstance(points, int) else ops.minimum(self.top, points)
        keys = ops.transpose(features, (0, 2, 1))
        _, highest = ops.top_k(keys, kept)
        highest = ops.take(highest, ops.minimum(ops.arange(self.top), points - 1), axis=-1)
        lists = ops.take_along_axis(features, ops.reshape(highest, (-1, channels * self.top, 1)), axis=1)
        lists = own_rules.declared(lists, inputs, self._list_bounds)
        if temperature is not None:
            # Each place in a list becomes a blend of the points that nearly took it. Through the blend's weights
            # the gradient also tells which points should change places, of which the exact one knows nothing.
            picked = ops.take_along_axis(keys, highest, axis=-1)
            shares = shares_near(picked[..., None], keys[:, :, None], -1, temperature[:, None, None, None])
            blends = ops.matmul(ops.reshape(shares, (-1, channels * self.top, points)), features)
            lists = ops.stop_gradient(lists) + (blends - ops.stop_gradient(blends))
        lists = ops.reshape(lists, (-1, channels, self.top * channels))
        mapped = ops.concatenate([ops.matmul(lists[:, own], self.kernel[own]) for own in range(channels)], axis=-1)
        return ops.relu(self.norm(mapped + self.bias, training=training))

    def _list_bounds(self, before: Bounds | Recounted) -> Bounds:
        """A place in a channel's list goes to one of the points whose own range in that channel meets the place's."""
        if isinstance(before, Recounted):
            raise NotBoundedError("SoftPool cannot be bounded under added or dropped points.")
        is_known = ops.all(ops.isfinite(before.upper - before.lower), axis=(1, 2), keepdims=True)
        channels, places = before.lower.shape[2], np.minimum(np.arange(self.top), before.lower.shape[1] - 1)
        low, high = (ops.transpose(side, (0, 2, 1))[:, :, None] for side in (before.lower, before.upper))
        least, most = (
            ops.take(sort_channels(side), places, axis=-1)[..., None] for side in (before.lower, before.upper)
        )
        may_stand = ops.logical_and(high >= least, low <= most)[..., None]
        lower, upper = (
            ops.max(ops.where(may_stand, side[:, None, None], -np.inf), axis=3)
            for side in (-before.lower, before.upper)
        )
        shape = (-1, channels * self.top, channels)
        lower, upper = (ops.where(is_known, ops.reshape(side, shape), np.inf) for side in (lower, upper))
        return Bounds(-lower, upper, before.terms)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[int | None, ...]:
        return input_shape[0], input_shape[-1] * self.units

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "channels": self.input_channels, "top": self.top, "units": self.units}


def _in_canonical_order(features: Tensor) -> Tensor:
    """Order the points by their features alone.

    After a ReLU many points tie at zero in a channel, and `top_k` breaks ties by position, which would make
    the result depend on the order of the input. The key's weights are unrelated, so different points differ in it.
    """
    weights = np.exp(np.linspace(0, 1, features.shape[-1])).tolist()
    # Element-wise sums round alike wherever a point stands; a matrix product need not.
    key = sum(channel * weight for channel, weight in zip(ops.unstack(features, axis=-1), weights, strict=True))
    _, order = ops.top_k(key, ops.shape(features)[1])
    return ops.take_along_axis(features, order[..., None], axis=1)
