"""A shallow network of ours whose answers can be proven."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.layers.contrasts import Contrasts
from capsnet_gtsrb.models.base import SignClassifier, blank_images
from pc_adv.backend import Tensor
from pc_adv.certification.prototypes import Prototypes
from pc_adv.victims.abilities import SurrogatePath

_WIDEST, _NARROWEST = 24 / 255, 2 / 255  # Of the smooth pass, as an attack begins and as it ends.


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class ContrastNet(SignClassifier):
    """One layer of pixel comparisons, and several linear scores for each class.

    Args:
        pairs: The comparisons.
        prototypes: The linear scores that each class has.
    """

    kind = "contrast"

    def __init__(
        self,
        classes: int | Sequence[str] = GTSRB_CLASSES,
        *,
        pairs: int = 7168,
        prototypes: int = 3,
        initialisation: str = "scaled",
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, initialisation, **kwargs)
        self.contrasts = Contrasts(pairs)
        self.output_layer = Prototypes(self.class_count, prototypes)
        self.build(self.input_shape)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.built:
            self.call(blank_images())

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.output_layer(self.contrasts(images))

    def surrogate_paths(self) -> dict[str, SurrogatePath]:
        def smooth(images: Tensor, progress: Tensor) -> Tensor:
            width = _WIDEST * ops.power(_NARROWEST / _WIDEST, ops.reshape(progress, (-1, 1)))
            return self.output_layer(self.contrasts.smoothly(images, width))

        return {"smooth": lambda shape: smooth}

    def options(self) -> dict[str, Any]:
        return {"pairs": self.contrasts.pairs, "prototypes": self.output_layer.count}
