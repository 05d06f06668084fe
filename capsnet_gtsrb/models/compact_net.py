"""A network of ours that is cheap enough for long adversarial training on a CPU."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
from keras import layers

from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.layers.exposure import Exposure
from capsnet_gtsrb.models.base import SignClassifier, blank_images
from pc_adv.backend import Tensor
from pc_adv.support.errors import require_count


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class CompactNet(SignClassifier):
    """A correction of exposure, three convolutions that each halve the image, and two dense layers.

    Args:
        width: The first convolution's filters. Each further one has twice as many.
    """

    kind = "compact"

    def __init__(
        self,
        classes: int | Sequence[str] = GTSRB_CLASSES,
        *,
        width: int = 32,
        initialisation: str = "scaled",
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, initialisation, **kwargs)
        require_count("`width`", width)
        self.width, start = width, {"kernel_initializer": "he_normal"}
        halving = partial(layers.Conv2D, strides=2, padding="same", activation="silu", **start)
        self.steps = [Exposure(), halving(width, 4), halving(2 * width, 3), halving(4 * width, 3), layers.Flatten()]
        self.steps += [layers.Dense(256, "silu", **start), layers.Dense(self.class_count, **start)]
        self.build(self.input_shape)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.built:
            self.call(blank_images())

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        for layer in self.steps:
            images = layer(images)
        return images

    def options(self) -> dict[str, Any]:
        return {"width": self.width}
