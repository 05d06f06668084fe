"""What the built-in poolings share."""

from typing import Any

import keras


class Pooling(keras.layers.Layer):
    """A symmetric function from `[batch, points, channels]` to `[batch, features]`.

    A backbone takes any Keras layer with that signature. Optional attributes, whose defaults stand here,
    let a pooling shape the last point layer before it.

    Attributes:
        input_channels: That layer's width, or None for the backbone's own.
        activated_input: False drops that layer's activation.
        selects_points: Each channel takes one or two points, so few points get an exact gradient.
        is_fused: Its fast path never holds the whole last map.
        ranks_points: Its fast path selects or sorts points, and so has a smooth backward pass.
    """

    input_channels: int | None = None
    activated_input: bool = True
    selects_points: bool = False
    is_fused: bool = False
    ranks_points: bool = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_spec = keras.layers.InputSpec(ndim=3)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.input_spec = keras.layers.InputSpec(ndim=3, axes={-1: input_shape[-1]})

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], input_shape[-1]
