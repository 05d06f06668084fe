"""Feature-wise sort pooling (section 4.3.2 of the DeepSym paper)."""

from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.feature_map import FastPooling
from pc_adv.pooling.ranks import is_worth_folding, resample_ranks, resampling_matrix, sort_channels
from pc_adv.support.errors import require_count


@keras.saving.register_keras_serializable("pc_adv")
class FSPooling(Pooling):
    """FSPool (Zhang et al., 2020; Equation 9): sort each channel, and weight each rank.

    As in the DeepSym paper there is one weight for each rank and channel, where FSPool's own code has
    20 linear pieces. The paper names no initialiser; this is PointNet's, Glorot uniform.

    Args:
        points: The number of ranks. The sorted values of any other cloud size are interpolated to it.
    """

    def __init__(self, points: int = 1024, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("points", points)
        self.points = points

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        super().build(input_shape)
        self.kernel = self.add_weight(shape=(input_shape[-1], self.points), initializer="glorot_uniform", name="kernel")

    def call(self, features: Tensor) -> Tensor:
        return ops.sum(resample_ranks(sort_channels(features), self.points) * self.kernel, axis=-1)

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        kernel = ops.convert_to_tensor(self.kernel)
        if is_worth_folding(points, self.points):
            kernel = ops.matmul(kernel, ops.transpose(resampling_matrix(points, self.points, self.compute_dtype)))
        return lambda features: ops.sum(resample_ranks(features.ranked(), kernel.shape[1]) * kernel, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "points": self.points}
