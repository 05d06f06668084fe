"""PU-Net's generator (Yu et al., CVPR 2018), which is DUP-Net's upsampler."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pointnet.neighbours import farthest_point_sample, gather, point_count
from pc_adv.pointnet.set_abstraction import SetAbstraction, propagate
from pc_adv.pointnet.shared_mlp import SharedMLP, by_row
from pc_adv.support.errors import require_count

_LEVELS = ((0.05, (32, 32, 64)), (0.1, (64, 64, 128)), (0.2, (128, 128, 256)), (0.3, (256, 256, 512)))
_NEIGHBOURS = 32
LEVEL_WIDTH = 64  # Of each level's features, once they are back at the input's points.


@keras.saving.register_keras_serializable("pc_adv")
class PUNet(keras.Model):
    """From clouds `[batch, points, 3]` in the unit sphere to `[batch, ratio * points, 3]`, one branch after another.

    As in both published versions, the first level's features stay in the order of the sampling, and so do not belong
    to the points that they are joined with. Their weights were trained that way.

    Args:
        ratio: Output points for each input point.
    """

    def __init__(self, ratio: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("ratio", ratio)
        self.ratio = ratio
        widths = [0, *(level[-1] for _, level in _LEVELS)]
        self.levels = [
            SetAbstraction(radius, _NEIGHBOURS, width, level, normalised=False)
            for (radius, level), width in zip(_LEVELS, widths, strict=False)
        ]
        self.reductions = [keras.layers.Dense(LEVEL_WIDTH) for _ in _LEVELS[1:]]
        self.branches = [SharedMLP((256, 128), normalised=False) for _ in range(ratio)]
        self.hidden_layer, self.output_layer = keras.layers.Dense(64, "relu"), keras.layers.Dense(3)
        sized = [*zip(self.reductions, widths[2:], strict=True), (self.hidden_layer, 128), (self.output_layer, 64)]
        for layer, width in (*sized, *((branch, 4 * LEVEL_WIDTH + 3) for branch in self.branches)):
            layer.build((None, width))
        self.input_spec = keras.layers.InputSpec(ndim=3, axes={-1: 3})
        self.built = True

    def call(self, points: Tensor) -> Tensor:
        return self._through(self.levels, self.branches, False, points)

    def quick_pass(self, *, training: bool) -> Callable[[Tensor], Tensor]:
        """`call` without the work on empty slots, which are most of them. It is not for an export.

        Only in `training` do the weights get a gradient.
        """
        levels, branches = ([part.fast_path(training=training) for part in own] for own in (self.levels, self.branches))
        return partial(self._through, levels, branches, True)

    def _through(self, levels: Sequence[Any], branches: Sequence[Any], fast: bool, points: Tensor) -> Tensor:
        size = point_count(points)
        sampled = gather(points, farthest_point_sample(points, size, fast=fast))
        finer, features, joined = points, None, [points]
        for depth, level in enumerate(levels):
            centres = sampled[:, : (size - 1) // 2**depth + 1]
            finer, features = centres, level(finer, features, centres)
            if depth == 0:
                joined.append(features)
            else:  # The weights of the interpolation sum to 1, so the narrowing layer can come before it.
                reduced = by_row([self.reductions[depth - 1]], features)
                joined.append(ops.relu(propagate(points, centres, reduced, fast=fast)))
        described = ops.concatenate(joined[::-1], axis=-1)
        expanded = ops.concatenate([branch(described) for branch in branches], axis=1)
        return ops.cast(by_row([self.hidden_layer, self.output_layer], expanded), points.dtype)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "trainable": self.trainable, "ratio": self.ratio}
