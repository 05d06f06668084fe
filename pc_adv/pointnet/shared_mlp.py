"""The same few layers on every point, which the original code writes as 1 x 1 convolutions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import keras
from keras import ops

from pc_adv.backbones.point_layers import PointNetLayer
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.frozen import FrozenDense, suits_kernels
from pc_adv.backend.smoothing import temperature_at
from pc_adv.pooling.feature_map import FeatureMap


class SharedMLP(keras.layers.Layer):
    """Dense, batch normalisation and ReLU for each of `widths`, along the last axis. PU-Net's is not `normalised`."""

    def __init__(self, widths: Sequence[int], *, normalised: bool = True) -> None:
        super().__init__()
        self.widths, self.normalised = tuple(widths), normalised
        block = PointNetLayer if normalised else keras.layers.Dense
        self.blocks: list[Any] = [block(width, "relu") for width in widths]

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        for block, width in zip(self.blocks, (input_shape[-1], *self.widths), strict=False):
            block.build((None, width))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        return by_row([partial(block, training=training) for block in self.blocks], features)

    def folded(self) -> list[Tensors]:
        """The kernel and bias before each ReLU at inference."""
        return [block.folded() if self.normalised else (block.kernel, block.bias) for block in self.blocks]

    def folded_for(self, sample: Tensor) -> list[Tensors]:
        """`folded` in training, with batch statistics from a sample of the inputs, `[batch, rows, width]`."""
        layers = []
        for block in self.blocks:
            features = block.deferred(training=True)(sample)
            layers.append((features.kernel, features.offset))
            sample = features.by_point()
        return layers

    def fast_path(self, *, training: bool) -> Callable[[Tensor], Tensor]:
        """`call` on so few points that `deferred` would gain nothing."""
        if self.normalised:
            return partial(by_row, [block.fast_path(training=training) for block in self.blocks])
        if training or not suits_kernels(self.blocks[0].kernel):
            return self
        return partial(by_row, [partial(FrozenDense(*layer), rectified=True) for layer in self.folded()])

    def deferred(self, *, training: bool) -> Callable[[Tensor], FeatureMap]:
        """`call` on `[batch, points, width]` with batch normalisation folded, and the last product left undone."""
        *early, last = (block.deferred(training=training) for block in self.blocks)

        def forward(features: Tensor) -> FeatureMap:
            for block in early:
                features = block(features).by_point()
            return cast(FeatureMap, last(features))

        return forward


def by_row(blocks: Sequence[Callable[[Tensor], Tensor]], features: Tensor) -> Tensor:
    """The blocks along the last axis, run on one matrix, since a batch of small products is far slower."""
    rows = ops.reshape(features, (-1, features.shape[-1]))
    for block in blocks:
        rows = block(rows)
    return ops.reshape(rows, (*ops.shape(features)[:-1], rows.shape[-1]))


def maximum(features: FeatureMap, progress: Tensor | None) -> Tensor:
    """The maximum over the points, `[batch, channels]`. Given an attack's `progress`, its gradient is smooth."""
    return replace(features, temperature=None if progress is None else temperature_at(progress)).maximum()
