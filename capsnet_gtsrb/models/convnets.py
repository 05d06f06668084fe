"""Ameen's LeNet and VGGNet, which the CapsAttacks paper compares with the CapsuleNet."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.layers.equalisation import LocalEqualisation
from capsnet_gtsrb.models.base import SignClassifier, blank_images, original_initializer
from pc_adv.backend import Tensor


class EqualisedNet(SignClassifier):
    """Grey conversion and local equalisation, hidden layers, and logits."""

    def __init__(
        self, classes: int | Sequence[str] = GTSRB_CLASSES, *, initialisation: str = "scaled", **kwargs: Any
    ) -> None:
        super().__init__(classes, initialisation, **kwargs)
        self.equalisation = LocalEqualisation()
        self.steps = [*self._hidden_layers(), self._dense(self.class_count, None)]
        self.build(self.input_shape)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.built:
            self.call(blank_images())

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        hidden = self.equalisation(images)
        for layer in self.steps:
            hidden = layer(hidden, training=training)
        return hidden

    def _hidden_layers(self) -> list[keras.Layer]:
        raise NotImplementedError

    def _initializer(self) -> keras.Initializer:
        return original_initializer() if self.initialisation == "original" else keras.initializers.HeNormal()

    def _convolution(self, filters: int, size: int, padding: str) -> keras.Layer:
        return layers.Conv2D(filters, size, padding=padding, activation="relu", kernel_initializer=self._initializer())

    def _dense(self, units: int, activation: str | None = "relu") -> keras.Layer:
        return layers.Dense(units, activation, kernel_initializer=self._initializer())


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class LeNet(EqualisedNet):
    """The paper's 5-layer network: two convolutions and three dense layers."""

    kind = "lenet"

    def _hidden_layers(self) -> list[keras.Layer]:
        steps = []
        for filters in (6, 16):
            steps += [self._convolution(filters, 5, "valid"), layers.MaxPooling2D()]
        return [*steps, layers.Flatten(), self._dense(120), self._dense(84)]


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class VGGNet(EqualisedNet):
    """The paper's 9-layer network: three pairs of convolutions and three dense layers, with dropout."""

    kind = "vgg"

    def _hidden_layers(self) -> list[keras.Layer]:
        steps = []
        for filters in (32, 64, 128):
            steps += [self._convolution(filters, 3, "same"), self._convolution(filters, 3, "same")]
            steps += [layers.MaxPooling2D(), layers.Dropout(0.3)]
        return [*steps, layers.Flatten(), self._dense(128), layers.Dropout(0.5), self._dense(128), layers.Dropout(0.5)]
