"""The official PointNet classifier, which the DeepSym paper's Table 1 attacks."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from pc_adv.backbones.base import CloudClassifier
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.pieces import examples_in_cache
from pc_adv.pointnet.head import Head
from pc_adv.pointnet.shared_mlp import SharedMLP, maximum
from pc_adv.pointnet.transform_nets import TransformNet, orthogonality_penalty
from pc_adv.victims.abilities import SurrogatePath

# The original takes 0.001 times the sum over its batch of 32. On the mean, the batch size changes nothing.
_PENALTY_WEIGHT = 0.001 * 32


@keras.saving.register_keras_serializable("pc_adv")
class PointNet(CloudClassifier):
    """PointNet with both T-Nets and dropout (Qi et al., CVPR 2017): logits for clouds `[batch, points, 3]`.

    Args:
        classes: Their number, or their names.
        points: The cloud size that evaluation and prediction use. The model takes any.
    """

    backbone = "pointnet-tnet"

    def __init__(self, classes: int | Sequence[str], *, points: int = 1024, **kwargs: Any) -> None:
        super().__init__(classes, points=points, **kwargs)
        self.input_transform, self.early = TransformNet(3), SharedMLP((64, 64))
        self.feature_transform, self.late = TransformNet(64), SharedMLP((64, 128, 1024))
        self.head = Head((512, 256), self.class_count, dropout=0.3)
        self.build((None, None, 3))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if self.built:
            return
        for layer, width in ((self.input_transform, 3), (self.early, 3), (self.feature_transform, 64), (self.late, 64)):
            layer.build((None, None, width))
        self.head.build((None, 1024))

    def call(self, points: Tensor, training: bool = False) -> Tensor:
        features = self.early(ops.matmul(points, self.input_transform(points, training=training)), training=training)
        features = ops.matmul(features, self.feature_transform(features, training=training))
        return self.head(ops.max(self.late(features, training=training), axis=1), training=training)

    def scores_and_loss(self, points: Tensor, labels: Tensor) -> Tensors:
        """A training pass: the cross-entropy, and the penalty on the feature transform."""
        logits, matrices = self._folded(training=True)(points, None)
        losses = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        return logits, ops.mean(losses + _PENALTY_WEIGHT * orthogonality_penalty(matrices))

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensor]:
        """`call` with batch normalisation folded, and a backward pass through the selected points alone."""
        path = self._folded(training)
        return lambda points: path(points, None)[0]

    def surrogate_paths(self) -> dict[str, SurrogatePath]:
        """A smooth backward pass through all three maxima."""

        def smooth(shape: Sequence[int]) -> Callable[[Tensor, Tensor], Tensor]:
            path = self._folded(training=False)
            return lambda points, progress: path(points, progress)[0]

        return {"smooth": smooth}

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        """As many clouds as keep the widest feature map that is multiplied out in a processor's cache."""
        return examples_in_cache(shape[0] * (128 if fast else 1024))

    def _folded(self, training: bool) -> Callable[[Tensor, Tensor | None], Tensors]:
        input_transform = self.input_transform.fast_path(training=training)
        feature_transform = self.feature_transform.fast_path(training=training)
        head = self.head.fast_path(training=training)
        early, late = self.early.deferred(training=training), self.late.deferred(training=training)

        def forward(points: Tensor, progress: Tensor | None) -> Tensors:
            features = early(ops.matmul(points, input_transform(points, progress))).by_point()
            matrices = feature_transform(features, progress)
            return head(maximum(late(ops.matmul(features, matrices)), progress)), matrices

        return forward
