"""The official PointNet++ classifier with single-scale grouping."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from pc_adv.backbones.base import CloudClassifier
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.pieces import examples_in_cache
from pc_adv.pointnet.head import Head
from pc_adv.pointnet.neighbours import farthest_point_sample, gather
from pc_adv.pointnet.set_abstraction import Abstraction, SetAbstraction
from pc_adv.pointnet.shared_mlp import SharedMLP

_CENTRES = 512  # Of the first level. The second has a quarter of them.
_FULL_POINTS = 1024
LOCAL_WIDTH = 256


class SingleScaleNetwork(CloudClassifier):
    """The layers of PointNet++ (SSG), in the two halves between which GvG sets its mask."""

    def __init__(self, classes: int | Sequence[str], *, points: int = 1024, **kwargs: Any) -> None:
        super().__init__(classes, points=points, **kwargs)
        self.layer1 = SetAbstraction(0.2, 32, 0, (64, 64, 128))
        self.layer2 = SetAbstraction(0.4, 64, 128, (128, 128, LOCAL_WIDTH))
        self.layer3 = SharedMLP((256, 512, 1024))
        self.head = Head((512, 256), self.class_count, dropout=0.5)
        self.layer3.build((None, None, 3 + LOCAL_WIDTH))
        self.head.build((None, 1024))
        self.built = True

    def local_features(self, points: Tensor, training: bool = False) -> Tensors:
        """The second level's centres, `[batch, 128, 3]`, and their features, `[batch, 128, 256]`."""
        layers: list[Any] = [self.layer1, self.layer2]
        first, second = (partial(layer, training=training) for layer in layers)
        return _two_levels(points, farthest_point_sample(points, _CENTRES), first, second)

    def local_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensors]:
        """A quicker `local_features`.

        In training, a cloud that is coarser than the model's own gets fewer centres and neighbours in proportion, so
        that a recipe's early epochs cost less.
        """
        share = min(1.0, shape[0] / min(self.points, _FULL_POINTS)) if training else 1.0
        count = max(4, round(share * _CENTRES))
        first, second = (layer.fast_path(training=training, share=share) for layer in (self.layer1, self.layer2))
        return lambda points: _two_levels(points, farthest_point_sample(points, count, fast=True), first, second)

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        """One cloud fills a processor's cache, but the plain pass shares its sampling loop among several."""
        return examples_in_cache(_CENTRES * 32 * (128 if fast else 16))


def _two_levels(points: Tensor, sample: Tensor, first: Abstraction, second: Abstraction) -> Tensors:
    centres = gather(points, sample)
    fewer = centres[:, : sample.shape[1] // 4]
    return fewer, second(centres, first(points, None, centres), fewer)


@keras.saving.register_keras_serializable("pc_adv")
class PointNet2(SingleScaleNetwork):
    """PointNet++ with single-scale grouping (Qi et al., NeurIPS 2017): logits for clouds `[batch, points, 3]`.

    Its radii are for clouds in the unit sphere. Sampling starts at a cloud's first point and a ball takes the first
    points inside it, so the logits depend a little on the points' order, as the original's do.

    Args:
        classes: Their number, or their names.
        points: The cloud size that evaluation and prediction use. The model takes any.
    """

    backbone = "pointnet2"

    def call(self, points: Tensor, training: bool = False) -> Tensor:
        local = ops.concatenate(self.local_features(points, training), axis=-1)
        return self.head(ops.max(self.layer3(local, training=training), axis=1), training=training)

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensor]:
        """`call` with batch normalisation folded, and no work on what cannot be a maximum."""
        local, layer3 = self.local_path(shape, training=training), self.layer3.fast_path(training=training)
        head = self.head.fast_path(training=training)
        return lambda points: head(ops.max(layer3(ops.concatenate(local(points), axis=-1)), axis=1))
