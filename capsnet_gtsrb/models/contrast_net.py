"""A shallow network of ours whose answers can be proven."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.data.images import SIGN_SHAPE
from capsnet_gtsrb.layers.contrasts import Contrasts
from capsnet_gtsrb.models.base import SignClassifier
from pc_adv.backend import Tensor
from pc_adv.certification.prototypes import Prototypes

_BORDER = 2  # Pixels. GTSRB leaves a tenth of each side around the sign.


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class ContrastNet(SignClassifier):
    """One layer of pixel comparisons, and several linear scores for each class.

    Args:
        filters: The comparisons at each place.
        prototypes: The linear scores that each class has.
    """

    kind = "contrast"

    def __init__(
        self,
        classes: int | Sequence[str] = GTSRB_CLASSES,
        *,
        filters: int = 48,
        prototypes: int = 4,
        initialisation: str = "scaled",
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, initialisation, **kwargs)
        self.contrasts, self.flatten = Contrasts(filters), keras.layers.Flatten()
        self.output_layer = Prototypes(self.class_count, prototypes)
        self.build(self.input_shape)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.built:
            self.call(ops.zeros((1, *SIGN_SHAPE)))

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.output_layer(self.flatten(self.contrasts(images[:, _BORDER:-_BORDER, _BORDER:-_BORDER])))

    def options(self) -> dict[str, Any]:
        return {"filters": self.contrasts.filters, "prototypes": self.output_layer.count}
