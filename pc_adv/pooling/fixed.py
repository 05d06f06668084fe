"""The poolings without weights (section 4.2 of the DeepSym paper)."""

from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.feature_map import FastPooling, FeatureMap
from pc_adv.pooling.ranks import sort_channels
from pc_adv.support.errors import require_count


@keras.saving.register_keras_serializable("pc_adv")
class MaxPooling(Pooling):
    """Each channel's largest value. Repeating points changes nothing."""

    selects_points = is_fused = True

    def call(self, features: Tensor) -> Tensor:
        return ops.max(features, axis=1)

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        """Where points tie, the first takes the gradient that `call` shares between them."""
        return FeatureMap.maximum


@keras.saving.register_keras_serializable("pc_adv")
class SumPooling(Pooling):
    """Each channel's sum.

    Args:
        points: If given, the sum over n points is multiplied by `points / n`. That is still the paper's sum
            on clouds of this size, and keeps its scale, which the next layer depends on, for any other.
    """

    ranks_points = False

    def __init__(self, points: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if points is not None:
            require_count("points", points)
        self.points = points

    def call(self, features: Tensor) -> Tensor:
        return ops.sum(features, axis=1) if self.points is None else ops.mean(features, axis=1) * self.points

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        """The scale follows the sum, which spares the backward pass a division of the whole map."""
        return lambda features: ops.sum(features.by_point(), axis=1) * ((self.points or points) / points)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "points": self.points}


@keras.saving.register_keras_serializable("pc_adv")
class MedianPooling(Pooling):
    """Each channel's median. For an even count, where the paper is silent, the mean of the two middle values."""

    selects_points = True

    def call(self, features: Tensor) -> Tensor:
        ranked, points = sort_channels(features), ops.shape(features)[1]
        return (ranked[:, :, (points - 1) // 2] + ranked[:, :, points // 2]) / 2

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        return FeatureMap.median
