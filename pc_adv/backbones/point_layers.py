"""The permutation-equivariant layers of PointNet, DeepSets and DSS (appendix B.2, Figure 11)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from pc_adv.core.backend import Tensor
from pc_adv.core.dense_block import DenseBlock
from pc_adv.pooling.feature_map import FeatureMap


@keras.saving.register_keras_serializable("pc_adv")
class PointNetLayer(DenseBlock):
    """`activation(BN(Dense(x)))` on each point of `[batch, points, width]`."""

    def cloud_term(self, inputs: Tensor) -> Tensor | None:
        """What the whole cloud adds to each point's `Dense(x)`, `[batch, 1, units]`. Here, nothing."""
        return None

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        hidden, cloud_term = self.dense(inputs), self.cloud_term(inputs)
        return self.activate(self.norm(hidden if cloud_term is None else hidden + cloud_term, training=training))

    def deferred(self, *, training: bool) -> Callable[[Tensor], FeatureMap]:
        """`call` with batch normalisation folded into the kernel, and the product left to whoever needs it."""
        if training and self.trainable:
            return self._deferred_in_training
        scale, _ = self.scale_and_shift(self.norm.moving_mean, self.norm.moving_variance)
        kernel, bias = map(self.lowered, self.folded())
        rows, scale = ops.transpose(kernel), self.lowered(scale)

        def layer(inputs: Tensor) -> FeatureMap:
            cloud_term = self.cloud_term(inputs)
            offset = bias if cloud_term is None else bias + self.lowered(cloud_term) * scale
            return FeatureMap(self.lowered(inputs), kernel, rows, offset, self.activate)

        return layer

    def _deferred_in_training(self, inputs: Tensor) -> FeatureMap:
        """The batch statistics of `x W` follow from the mean and covariance of `x`, which is far narrower."""
        kernel, cloud_term = self.dense.kernel, self.cloud_term(inputs)
        offset = self.dense.bias if cloud_term is None else self.dense.bias + cloud_term
        centres = ops.mean(inputs, axis=1, keepdims=True)
        deviations = ops.reshape(inputs - centres, (-1, inputs.shape[-1]))
        count = ops.cast(ops.shape(deviations)[0], deviations.dtype)
        covariance = ops.matmul(ops.transpose(deviations), deviations) / count
        # The variance over all points is that within the clouds plus that between their means.
        cloud_means = ops.matmul(centres, kernel) + offset
        within = ops.sum(kernel * ops.matmul(covariance, kernel), axis=0)
        mean, variance = ops.mean(cloud_means, axis=(0, 1)), within + ops.var(cloud_means, axis=(0, 1))

        for moving, value in ((self.norm.moving_mean, mean), (self.norm.moving_variance, variance)):
            moving.assign(moving * self.norm.momentum + value * (1 - self.norm.momentum))
        scale, shift = self.scale_and_shift(mean, variance)
        kernel = kernel * scale
        return FeatureMap(inputs, kernel, ops.transpose(kernel), offset * scale + shift, self.activate)


@keras.saving.register_keras_serializable("pc_adv")
class DeepSetsLayer(PointNetLayer):
    """`activation(BN(Dense(x - max over the points)))` (Zaheer et al., 2017)."""

    def cloud_term(self, inputs: Tensor) -> Tensor:
        return -ops.matmul(ops.max(inputs, axis=1, keepdims=True), self.dense.kernel)


@keras.saving.register_keras_serializable("pc_adv")
class DSSLayer(PointNetLayer):
    """`activation(BN(Dense(x) + Dense(max over the points)))` (Maron et al., 2020)."""

    def __init__(self, units: int, activation: str | None = "relu", **kwargs: Any) -> None:
        super().__init__(units, activation, **kwargs)
        self.cloud_dense = keras.layers.Dense(units, dtype=self.dtype_policy)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.cloud_dense.build(input_shape)

    def cloud_term(self, inputs: Tensor) -> Tensor:
        return self.cloud_dense(ops.max(inputs, axis=1, keepdims=True))
