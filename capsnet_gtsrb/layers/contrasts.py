"""Comparisons of nearby pixels, the first layer of a network that can be proven."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.support.errors import require_count

_THRESHOLDS = (6 / 255, 40 / 255)
_RISE = 0.5  # A feature climbs from 0 to 1 over that share of its threshold.
_NEAREST, _FARTHEST, _SPREAD = 2 / 32, 6 / 32, 5 / 32  # In sides of the image. A sign's pictogram is in its middle.
_COLOUR_SHARE = 1 / 8


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class Contrasts(keras.layers.Layer):
    """For each of many pairs of values in an image, whether the first exceeds the second by a threshold.

    From `[batch, height, width, colours]` in [0, 1] to `[batch, pairs]`. A change of epsilon moves a difference by at
    most twice that, so it cannot touch a feature whose edge is strong enough. The pairs and their thresholds are drawn
    at random and never trained. Most compare one colour at two nearby places, and the rest two colours at one place.

    Args:
        pairs: Their number.
    """

    def __init__(self, pairs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("`pairs`", pairs)
        self.pairs = pairs

    def build(self, input_shape: tuple[Any, ...]) -> None:
        def places(_: Any, dtype: str | None = None) -> Tensor:
            return ops.convert_to_tensor(_random_pairs(self.pairs, input_shape[1:]), dtype)

        def thresholds(shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
            return ops.exp(keras.random.uniform(shape, *map(math.log, _THRESHOLDS), dtype=dtype))

        # As floats, since TensorFlow keeps a variable of integers on the CPU, where XLA on a GPU cannot read it.
        self.places = self.add_weight((2, self.pairs), places, trainable=False, name="places")
        self.thresholds = self.add_weight((1, self.pairs), thresholds, trainable=False, name="thresholds")

    def call(self, images: Tensor) -> Tensor:
        return self._step(self._excess(images))

    def smoothly(self, images: Tensor, width: Tensor) -> Tensor:
        """`call`, with the gradient of a step that is `width` wider, and so reaches the features that are at 0 or 1."""
        rise, excess = _RISE * self.thresholds, self._excess(images)
        soft = ops.sigmoid((excess - rise / 2) * (4 / (rise + width)))
        return self._step(ops.stop_gradient(excess)) + (soft - ops.stop_gradient(soft))

    def _step(self, excess: Tensor) -> Tensor:
        return ops.minimum(ops.relu(excess * (1 / (_RISE * self.thresholds))), 1.0)

    def _excess(self, images: Tensor) -> Tensor:
        # Taking whole rows is many times faster than taking single values.
        rows = ops.transpose(ops.reshape(images, (-1, math.prod(images.shape[1:]))))
        first, second = (ops.take(rows, ops.cast(self.places[side], "int32"), axis=0) for side in range(2))
        return ops.transpose(first - second) - self.thresholds

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.pairs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pairs": self.pairs}


def _random_pairs(count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Positions in the flattened image, `[2, count]`."""
    random, sides = np.random.default_rng(int(keras.random.randint((), 0, 2**31 - 1))), np.array(shape[:2])
    is_colour = random.random(count) < _COLOUR_SHARE
    lengths = np.where(is_colour, 0, np.exp(random.uniform(math.log(_NEAREST), math.log(_FARTHEST), count)))
    angles, first = random.uniform(0, 2 * np.pi, count), random.normal(0.5, _SPREAD, (count, 2))
    second = first + (lengths * np.stack([np.sin(angles), np.cos(angles)])).T
    rows, columns = np.moveaxis((np.stack([first, second]) * sides).clip(0, sides - 1).astype(int), -1, 0)
    colours = random.integers(shape[2], size=count)
    others = (colours + is_colour * random.integers(1, max(shape[2], 2), size=count)) % shape[2]
    return random.permuted(np.ravel_multi_index((rows, columns, np.stack([colours, others])), shape), axis=0)
