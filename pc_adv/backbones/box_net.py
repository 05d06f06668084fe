"""Box pooling on the coordinates themselves, and a head. It is the network that proofs suit best."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from pc_adv.backbones.base import CloudClassifier
from pc_adv.backend import Tensor, tuned_for_cpu
from pc_adv.backend.smoothing import temperature_at
from pc_adv.certification.prototypes import Prototypes
from pc_adv.pooling.boxes import BoxPooling
from pc_adv.support.errors import require_count
from pc_adv.victims.abilities import SurrogatePath

_PIECE = 16  # Clouds. No feature map is stored, so this only gives each core its share of a batch.
_HEAD_SOFTNESS = 3.0  # In temperatures of the smooth pass.


@keras.saving.register_keras_serializable("pc_adv")
class BoxNet(CloudClassifier):
    """Logits `[batch, classes]` for clouds `[batch, points, 3]` in the unit ball.

    Args:
        classes: Their number, or their names.
        boxes: As for `BoxPooling`, like `ranks`, `of_points` and `symmetry`.
        head_widths: Hidden layers. They raise the accuracy that attacks leave, and lower the proven one. They see
            each view of a `symmetry` alone, and the last layer gets each unit's highest value over the views.
        prototypes: The linear scores that each class has in the last layer.
        points: The cloud size that the model is meant for.
    """

    backbone = "boxes"

    def __init__(
        self,
        classes: int | Sequence[str],
        *,
        boxes: int = 1024,
        ranks: Sequence[int] = (1,),
        of_points: int | None = None,
        symmetry: str = "none",
        head_widths: Sequence[int] = (),
        prototypes: int = 4,
        points: int = 1024,
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, points=points, **kwargs)
        for width in head_widths:
            require_count("a layer's width", width)
        self.pooling = BoxPooling(boxes, ranks, of_points, symmetry)
        self.head = [keras.layers.Dense(width, kernel_initializer="lecun_normal") for width in head_widths]
        self.output_layer = Prototypes(self.class_count, prototypes)
        self.build((None, points, 3))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.built:
            self.call(ops.zeros((1, 1, 3)))

    def call(self, points: Tensor, training: bool = False) -> Tensor:
        return self.scores_of(self.global_features(points))

    def global_features(self, points: Tensor, training: bool = False) -> Tensor:
        """The pooling's output, `[batch, views * boxes]`."""
        return self.pooling(points)

    def features_within(self, points: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those features, and their least and greatest values within an L-infinity ball."""
        return self.pooling.pooled_within(points, epsilon)

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensor]:
        return lambda points: self.scores_of(self.pooling.pooled_quickly(points))

    def exact_path(self, points: Tensor) -> Tensor:
        """`call` at inference, bit for bit."""
        return self.fast_path(points.shape[1:], training=False)(points)

    def surrogate_paths(self) -> dict[str, SurrogatePath]:
        def smooth(points: Tensor, progress: Tensor) -> Tensor:
            temperature = temperature_at(progress) * ops.ones_like(points[:, 0, 0])
            return self.scores_of(self.pooling.pooled_quickly(points, temperature), _HEAD_SOFTNESS * temperature)

        return {"smooth": lambda shape: smooth}

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        return _PIECE if tuned_for_cpu() else None

    def scores_of(self, features: Tensor, softness: Tensor | None = None) -> Tensor:
        """The head. With a `softness`, its gradient also passes the units and views that nearly counted."""
        hidden = ops.reshape(features, (-1, self.pooling.boxes))
        for number, layer in enumerate(self.head):
            sums = layer(hidden if number else hidden - 0.5)  # Centred inputs are learnt faster.
            by_view = ops.reshape(sums, (-1, self.pooling.views, layer.units))
            hidden = _rectified(by_view, softness, over_views=layer is self.head[-1])
        if not self.head and self.pooling.views > 1:
            hidden = ops.max(ops.reshape(hidden, (-1, self.pooling.views, self.pooling.boxes)), axis=1)
        return self.output_layer(hidden)

    def architecture(self) -> dict[str, Any]:
        options = self._options()
        return {"backbone": self.backbone, "head_widths": options.pop("head_widths"), "pooling_options": options}

    def _options(self) -> dict[str, Any]:
        sizes = {"head_widths": [layer.units for layer in self.head], "prototypes": self.output_layer.count}
        return self.pooling.options() | sizes

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._options()}


def _rectified(sums: Tensor, softness: Tensor | None, *, over_views: bool) -> Tensor:
    """The ReLU of `[batch, views, units]`, as rows. `softness` is in standard deviations of an example's sums."""
    rectified = ops.relu(ops.max(sums, axis=1, keepdims=True) if over_views else sums)
    if softness is not None:
        unit = ops.stop_gradient(ops.reshape(softness, (-1, 1, 1)) * ops.std(sums, axis=(1, 2), keepdims=True) + 1e-20)
        scaled = sums / unit
        soft = unit * ops.softplus(ops.logsumexp(scaled, axis=1, keepdims=True) if over_views else scaled)
        rectified = ops.stop_gradient(rectified) + (soft - ops.stop_gradient(soft))
    return ops.reshape(rectified, (-1, sums.shape[-1]))
