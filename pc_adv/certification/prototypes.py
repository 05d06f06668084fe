"""A last layer that is more than linear, and whose bounds still lose nothing."""

from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.support.errors import require_count


@keras.saving.register_keras_serializable("pc_adv")
class Prototypes(keras.layers.Layer):
    """From `[batch, features]` to logits, each the highest of several linear scores for its class.

    A class can so have one score for each of its poses. A proof shows that one of the true class's stays ahead of all
    those of the other classes. A hidden layer in its place widens the bounds, and learns far more slowly under them.

    Args:
        units: The number of classes.
        count: The scores that each has.
    """

    def __init__(self, units: int, count: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("`units`", units)
        require_count("the number of prototypes", count)
        self.units, self.count = units, count

    def build(self, input_shape: tuple[Any, ...]) -> None:
        # Just enough noise to set a class's scores apart. Each weight widens the bounds.
        noise = keras.initializers.RandomNormal(stddev=0.1 / input_shape[-1] ** 0.5)
        self.kernel = self.add_weight(shape=(input_shape[-1], self.count, self.units), initializer=noise, name="kernel")
        self.bias = self.add_weight(shape=(self.count, self.units), initializer="zeros", name="bias")

    def call(self, features: Tensor) -> Tensor:
        width = self.count * self.units
        scores = ops.matmul(features, ops.reshape(self.kernel, (-1, width))) + ops.reshape(self.bias, (width,))
        return ops.max(ops.reshape(scores, (-1, self.count, self.units)), axis=1)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.units

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units, "count": self.count}
