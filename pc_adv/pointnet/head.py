"""The fully connected layers that end PointNet, its T-Nets and PointNet++."""

from collections.abc import Callable, Sequence

import keras

from pc_adv.backend import Tensor
from pc_adv.pooling.dense_block import DenseBlock


class Head(keras.layers.Layer):
    """From `[batch, features]` through hidden layers, each followed by dropout, to `[batch, outputs]`."""

    def __init__(
        self, widths: Sequence[int], outputs: int, *, dropout: float = 0.0, initializer: str = "glorot_uniform"
    ) -> None:
        super().__init__()
        self.blocks = [DenseBlock(width) for width in widths]
        self.dropouts = [keras.layers.Dropout(dropout) for _ in widths]
        self.output_layer = keras.layers.Dense(outputs, kernel_initializer=initializer)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for layer in (*self.blocks, self.output_layer):
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        for block, dropout in zip(self.blocks, self.dropouts, strict=True):
            features = dropout(block(features, training=training), training=training)
        return self.output_layer(features)

    def fast_path(self, *, training: bool) -> Callable[[Tensor], Tensor]:
        """`call` with batch normalisation folded away at inference."""
        blocks = [block.fast_path(training=training) for block in self.blocks]

        def forward(features: Tensor) -> Tensor:
            for block, dropout in zip(blocks, self.dropouts, strict=True):
                features = dropout(block(features), training=True) if training else block(features)
            return self.output_layer(features)

        return forward
