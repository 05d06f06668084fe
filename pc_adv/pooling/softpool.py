"""SoftPool as the DeepSym paper describes it (section 4.3.2 and appendix B.3)."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.backend.smoothing import shares_near
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.feature_map import FastPooling
from pc_adv.support.errors import require_count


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
        features = _in_canonical_order(features)
        kept = min(self.top, points) if isinstance(points, int) else ops.minimum(self.top, points)
        keys = ops.transpose(features, (0, 2, 1))
        _, highest = ops.top_k(keys, kept)
        highest = ops.take(highest, ops.minimum(ops.arange(self.top), points - 1), axis=-1)
        lists = ops.take_along_axis(features, ops.reshape(highest, (-1, channels * self.top, 1)), axis=1)
        if temperature is not None:
            # Each place in a list becomes a blend of the points that nearly took it. Through the blend's weights
            # the gradient also tells which points should change places, of which the exact one knows nothing.
            picked = ops.take_along_axis(keys, highest, axis=-1)
            shares = shares_near(picked[..., None], keys[:, :, None], -1, temperature[:, None, None, None])
            blends = ops.matmul(ops.reshape(shares, (-1, channels * self.top, points)), features)
            lists = ops.stop_gradient(lists) + (blends - ops.stop_gradient(blends))
        mapped = ops.einsum("bci,ciu->bcu", ops.reshape(lists, (-1, channels, self.top * channels)), self.kernel)
        return ops.relu(self.norm(ops.reshape(mapped, (-1, channels * self.units)) + self.bias, training=training))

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
