"""Comparisons of nearby pixels, the first layer of a network that can be proven."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.support.errors import require_count

_SIDE, _STRIDE = 5, 2
_FIRST_GAIN = 30.0
# Only a kernel's direction counts, so its size sets how fast it learns. Each step's noise widens the bounds.
_FIRST_WEIGHT = 2.0
_COLOUR_SHARE = 1 / 8


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class Contrasts(keras.layers.Layer):
    """`tanh(relu(...))` of a 5 by 5 convolution with stride 2, whose filters start as one value minus another.

    A filter's absolute weights sum to a learned gain, so a change of epsilon moves it by at most that gain times
    epsilon. An edge that is strong enough saturates its feature, which no such change can then move.

    Args:
        filters: Their number.
    """

    def __init__(self, filters: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("`filters`", filters)
        self.filters = filters

    def build(self, input_shape: tuple[Any, ...]) -> None:
        shape, first = (_SIDE, _SIDE, input_shape[-1], self.filters), keras.initializers.Constant(math.log(_FIRST_GAIN))
        self.kernel = self.add_weight(shape=shape, initializer=_random_pairs, name="kernel")
        self.log_gain = self.add_weight(shape=(self.filters,), initializer=first, name="log_gain")
        self.bias = self.add_weight(shape=(self.filters,), initializer="zeros", name="bias")

    def call(self, images: Tensor) -> Tensor:
        kernel = self.kernel * (ops.exp(self.log_gain) / ops.sum(ops.abs(self.kernel), axis=(0, 1, 2)))
        return ops.tanh(ops.relu(ops.conv(images, kernel, _STRIDE, data_format="channels_last") + self.bias))

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[int | None, ...]:
        return input_shape[0], *((side - _SIDE) // _STRIDE + 1 for side in input_shape[1:3]), self.filters

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters}


def _random_pairs(shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
    """Most compare one colour at two places that are not neighbours. The rest compare two colours at one place."""
    random = np.random.default_rng(int(keras.random.randint((), 0, 2**31 - 1)))
    kernel, places = np.zeros(shape, np.float32), np.argwhere(np.ones(shape[:2]))
    for number in range(shape[-1]):
        place, (colour, other_colour, *_) = random.choice(places), random.permutation(shape[2])
        far = random.choice(places[np.abs(places - place).max(axis=1) > 1])
        other = (*place, other_colour) if number < _COLOUR_SHARE * shape[-1] else (*far, colour)
        kernel[(*place, colour, number)], kernel[(*other, number)] = _FIRST_WEIGHT, -_FIRST_WEIGHT
    return ops.convert_to_tensor(kernel, dtype)
