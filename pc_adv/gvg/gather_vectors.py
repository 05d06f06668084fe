"""Each local feature's guess at the cloud's centre, and the mask that follows from it (Equations 4 and 5)."""

from collections.abc import Callable

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pointnet.shared_mlp import SharedMLP, by_row

_SUMMED_FEATURES = 128  # Equation 5's n'.


class GatherVectors(keras.layers.Layer):
    """From centres `[batch, n, 3]` and their features `[batch, n, width]`, to where each puts the cloud's centre."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp, self.output_layer = SharedMLP((640, 640)), keras.layers.Dense(3, kernel_initializer="zeros")
        self.mlp.build((None, width))
        self.output_layer.build((None, 640))
        self.built = True

    def call(self, centres: Tensor, features: Tensor, training: bool = False) -> Tensor:
        return centres + by_row([self.output_layer], self.mlp(features, training=training))

    def fast_path(self, *, training: bool) -> Callable[[Tensor, Tensor], Tensor]:
        """`call` with batch normalisation folded away at inference."""
        mlp = self.mlp.fast_path(training=training)
        return lambda centres, features: centres + ops.cast(by_row([self.output_layer], mlp(features)), centres.dtype)


def gather_loss(indicated: Tensor) -> Tensor:
    """The L1 distances of 128 indicated centres from the true one, the origin, summed: `[batch]`."""
    return _SUMMED_FEATURES * ops.mean(ops.sum(ops.abs(indicated), axis=-1), axis=-1)


def mask(indicated: Tensor, radius: float, *, soft: bool = False) -> Tensor:
    """`[batch, n, 1]`: 1 where the indicated centre is within `radius` of the origin, and else 0.

    It has no gradient. With `soft` it has that of `1 / (1 + (distance / radius)^2)`, whose long tail tells an attack
    what a masked feature would do.
    """
    ratio = ops.sum(ops.square(indicated), axis=-1, keepdims=True) / radius**2
    kept = ops.cast(ratio < 1, indicated.dtype)
    return kept + (1 / (1 + ratio) - ops.stop_gradient(1 / (1 + ratio))) if soft else kept
