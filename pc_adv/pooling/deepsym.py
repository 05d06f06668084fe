"""DeepSym (section 5 of the paper)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.dense_block import DenseBlock
from pc_adv.pooling.feature_map import FastPooling, FeatureMap
from pc_adv.pooling.ranks import is_worth_folding, resample_ranks, resampling_matrix, sort_channels
from pc_adv.support.errors import require_count


@keras.saving.register_keras_serializable("pc_adv")
class DeepSymPooling(Pooling):
    """Sort each channel, and pass it through one MLP that all channels share (Equation 10).

    Zeros after a ReLU tie in the sort, so section 5 re-maps the features linearly first. Table 5's count leaves
    no room for that map: by default the last point layer drops its activation and serves as it.

    Args:
        points: The MLP's input width. The sorted values of any other cloud size are interpolated to it.
        widths: The MLP's hidden widths; their number sets its depth.
        features: Outputs for each channel. The result is `[batch, channels * features]`.
        remap: Keep the activation, and add section 5's channels-by-channels linear map.
        output_relu: End the MLP with a ReLU, as the paper does. Without it no output can die.
    """

    def __init__(
        self,
        points: int = 1024,
        widths: Sequence[int] = (512, 128, 32, 8),
        features: int = 1,
        remap: bool = False,
        output_relu: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_count("points", points)
        require_count("features", features)
        self.points, self.widths, self.features = points, tuple(widths), features
        self.remap, self.output_relu = remap, output_relu
        self.activated_input = remap
        self.blocks = [DenseBlock(width, dtype=self.dtype_policy) for width in widths]
        self.blocks.append(DenseBlock(features, "relu" if output_relu else None, dtype=self.dtype_policy))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        if self.remap:
            shape = (input_shape[-1], input_shape[-1])
            self.remap_kernel = self.add_weight(shape=shape, initializer="glorot_uniform", name="remap_kernel")
        for block, width in zip(self.blocks, (self.points, *self.widths), strict=True):
            block.build((None, width))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        if self.remap:
            features = ops.matmul(features, self.remap_kernel)
        hidden = ops.reshape(resample_ranks(sort_channels(features), self.points), (-1, self.points))
        for block in self.blocks:
            hidden = block(hidden, training=training)
        return ops.reshape(hidden, (-1, features.shape[-1] * self.features))

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        """Unless the cloud is far larger, the interpolation is folded into the first layer."""
        ranks = points if is_worth_folding(points, self.points) else self.points
        before = None if ranks == self.points else resampling_matrix(points, self.points, self.compute_dtype)
        layers = [self.blocks[0].fast_path(training=training, before=before, many_rows=True, has_zeros=False)]
        layers += [block.fast_path(training=training) for block in self.blocks[1:]]

        def pool(features: FeatureMap) -> Tensor:
            channels = features.kernel.shape[1]
            if self.remap:
                kernel, offset = ops.convert_to_tensor(self.remap_kernel), ops.zeros(channels, self.compute_dtype)
                linear, temperature = keras.activations.linear, features.temperature
                features = FeatureMap(features.by_point(), kernel, offset, linear, temperature=temperature)
            hidden = ops.reshape(resample_ranks(features.ranked(), ranks), (-1, ranks))
            for layer in layers:
                hidden = layer(hidden)
            return ops.reshape(hidden, (-1, channels * self.features))

        return pool

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[int | None, ...]:
        return input_shape[0], input_shape[-1] * self.features

    def get_config(self) -> dict[str, Any]:
        sizes = {"points": self.points, "widths": list(self.widths), "features": self.features}
        return {**super().get_config(), **sizes, "remap": self.remap, "output_relu": self.output_relu}
