"""The permutation-equivariant layers of PointNet, DeepSets and DSS (appendix B.2, Figure 11)."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.backend.frozen import FrozenDense, suits_kernels
from pc_adv.pooling.dense_block import DenseBlock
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
        frozen, scale = FrozenDense(kernel, bias) if suits_kernels(kernel) else None, self.lowered(scale)

        def layer(inputs: Tensor) -> FeatureMap:
            cloud_term = self.cloud_term(inputs)
            offset = bias if cloud_term is None else bias + self.lowered(cloud_term) * scale
            return FeatureMap(self.lowered(inputs), kernel, offset, self.activate, frozen)

        return layer

    def _deferred_in_training(self, inputs: Tensor) -> FeatureMap:
        cloud_term = self.cloud_term(inputs)
        offset = self.dense.bias if cloud_term is None else self.dense.bias + cloud_term
        kernel, offset = self.folded_on(inputs, self.dense.kernel, offset)
        return FeatureMap(inputs, kernel, offset, self.activate)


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
