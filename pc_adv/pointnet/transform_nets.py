"""PointNet's T-Nets (Qi et al., CVPR 2017, section 4.2)."""

from collections.abc import Callable

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pointnet.head import Head
from pc_adv.pointnet.shared_mlp import SharedMLP, maximum


class TransformNet(keras.layers.Layer):
    """From features `[batch, points, size]`, the matrices `[batch, size, size]` that multiply them from the right.

    It starts as the identity, which is added as a constant and is not in the stored bias.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        self.mlp = SharedMLP((64, 128, 1024))
        self.head = Head((512, 256), size * size, initializer="zeros")

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.mlp.build(input_shape)
        self.head.build((None, 1024))

    def call(self, features: Tensor, training: bool = False) -> Tensor:
        return self._as_matrices(self.head(ops.max(self.mlp(features, training=training), axis=1), training=training))

    def fast_path(self, *, training: bool) -> Callable[[Tensor, Tensor | None], Tensor]:
        """`call`, as a function of the features and of what `maximum` takes as `progress`."""
        mlp, head = self.mlp.deferred(training=training), self.head.fast_path(training=training)
        return lambda features, progress: self._as_matrices(head(maximum(mlp(features), progress)))

    def _as_matrices(self, entries: Tensor) -> Tensor:
        return ops.reshape(ops.cast(entries, "float32"), (-1, self.size, self.size)) + ops.eye(self.size)


def orthogonality_penalty(matrices: Tensor) -> Tensor:
    """Half the sum of squares of `T T' - I` for each matrix, `[batch]` (the PointNet paper's Equation 2)."""
    excess = ops.matmul(matrices, ops.transpose(matrices, (0, 2, 1))) - ops.eye(matrices.shape[-1])
    return ops.sum(ops.square(excess), axis=(1, 2)) / 2
