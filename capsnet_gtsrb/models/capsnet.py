"""Kumar's CapsuleNet (Figure 1 of the CapsAttacks paper)."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import layers, ops

from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.layers.capsules import ClassCapsules, PrimaryCapsules, lengths, margin_loss, squash
from capsnet_gtsrb.layers.fast_capsules import (
    MOST_CLASSES,
    ByInput,
    Layer,
    frozen_convolution,
    frozen_primary,
    frozen_routing,
)
from capsnet_gtsrb.layers.probes import CapsuleProbes
from capsnet_gtsrb.models.base import SignClassifier, blank_images, original_initializer
from pc_adv.backend import Tensor
from pc_adv.backend.frozen import suits_kernels
from pc_adv.support.errors import require_count, require_number
from pc_adv.victims.abilities import SurrogatePath

_RECONSTRUCTION_WEIGHT = 0.0005
_GAIN = 4
_PIECE = 16


@keras.saving.register_keras_serializable("capsnet_gtsrb")
class CapsuleNet(SignClassifier):
    """A 9 by 9 convolution, primary capsules and class capsules. The scores are the class capsules' lengths.

    Args:
        routing: Iterations of dynamic routing. Kumar's released network has one; the paper describes real routing.
        filters: The first convolution's.
        capsule_types: Primary capsules at each of the 100 positions.
        dropout: The rate after the first convolution.
    """

    kind = "capsnet"
    output_kind = "lengths"

    def __init__(
        self,
        classes: int | Sequence[str] = GTSRB_CLASSES,
        *,
        routing: int = 3,
        filters: int = 256,
        capsule_types: int = 16,
        dropout: float = 0.3,
        initialisation: str = "scaled",
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, initialisation, **kwargs)
        require_count("filters", filters)
        require_number("dropout", dropout, below=1)
        self.convolution = layers.Conv2D(filters, 9, activation="relu", kernel_initializer=original_initializer())
        self.dropout = layers.Dropout(dropout)
        self.primary_capsules = PrimaryCapsules(capsule_types)
        self.class_capsules = ClassCapsules(self.class_count, iterations=routing)
        self._by_input = ByInput()
        self.decoder = _decoder(self.class_capsules.units)
        self.build(self.input_shape)
        if initialisation == "scaled":
            self._rescale()

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.built:
            self.class_capsules.build(self.primary(blank_images()).shape)

    def primary(self, images: Tensor, training: bool = False) -> Tensor:
        """The primary capsules, `[batch, capsules, 16]`, which `class_capsules` and its `votes` take."""
        return self.primary_capsules(self.dropout(self.convolution(images), training=training))

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return lengths(self.class_capsules(self.primary(images, training), training=training))

    def probe_path(self) -> CapsuleProbes | None:
        """A quicker way to the lengths of many one-value changes of an image, with the weights as they are now."""
        if self.class_count > MOST_CLASSES:
            return None
        return CapsuleProbes(self.convolution, self.primary_capsules, self.class_capsules)

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Layer:
        """In an attack on a CPU, `call` without any work on zeros."""
        if training:
            return lambda images: self(images, training=True)
        primary, _, routed = self._attacked_layers()
        return lambda images: lengths(routed(primary(images)))

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        """Enough images to share the reading of the class capsules' weights."""
        return (_PIECE if fast else 8 * _PIECE) if self._suits_kernels() else None

    def surrogate_paths(self) -> dict[str, SurrogatePath]:
        """Vote-Attack (Gu, Wu and Tresp, ICLR 2021): the gradient of the log length of each class's mean vote.

        It bypasses routing, and the mean keeps the squash from saturating.
        """

        def path(shape: Sequence[int]) -> Callable[[Tensor, Tensor], Tensor]:
            primary, summed, routed = self._attacked_layers()

            def forward(images: Tensor, _: Tensor) -> Tensor:
                capsules = primary(images)
                exact = ops.stop_gradient(lengths(routed(ops.stop_gradient(capsules))))
                voted = ops.log(lengths(squash(summed(capsules) / capsules.shape[1])))
                return exact + (voted - ops.stop_gradient(voted))

            return forward

        return {"vote": path}

    def _suits_kernels(self) -> bool:
        is_lowered = self.primary_capsules.convolution.compute_dtype != "float32"
        return suits_kernels(self.convolution.kernel) and self.class_count <= MOST_CLASSES and not is_lowered

    def _attacked_layers(self) -> tuple[Layer, Layer, Layer]:
        """From images to primary capsules, from those to their summed votes, and from those to class capsules."""
        if not self._suits_kernels():
            return self.primary, self.class_capsules.summed_votes, self.class_capsules
        first, second = frozen_convolution(self.convolution), frozen_primary(self.primary_capsules)
        return lambda images: second(first(images)), *frozen_routing(self.class_capsules, self._by_input)

    def reconstruct(self, capsules: Tensor, labels: Tensor) -> Tensor:
        """The images that the decoder draws from these classes' capsules."""
        chosen = ops.one_hot(labels, self.class_count, dtype=capsules.dtype)[..., None]
        return self.decoder(ops.sum(capsules * chosen, axis=1))

    def scores_and_loss(self, images: Tensor, labels: Tensor, routed: bool = True) -> tuple[Tensor, Tensor]:
        """A training pass: the lengths, and the mean margin loss plus 0.0005 of the mean squared pixel error."""
        capsules = self.class_capsules(self.primary(images, True), training=True, iterations=None if routed else 1)
        scores, error = lengths(capsules), ops.mean(ops.square(self.reconstruct(capsules, labels) - images))
        return scores, ops.mean(margin_loss(scores, labels)) + _RECONSTRUCTION_WEIGHT * error

    def options(self) -> dict[str, Any]:
        return {
            "routing": self.class_capsules.iterations,
            "filters": self.convolution.filters,
            "capsule_types": self.primary_capsules.types,
            "dropout": self.dropout.rate,
        }

    def _rescale(self) -> None:
        """Start from filters that are blind to brightness, with enough gain that squashing evens out contrast.

        GTSRB has many dark pictures, and this network has no other normalisation.
        """
        first, second = self.convolution.kernel, self.primary_capsules.convolution.kernel
        for kernel in (first, second):
            kernel.assign(_GAIN * keras.initializers.HeNormal()(kernel.shape))
        first.assign(first - ops.mean(first, axis=(0, 1, 2)))
        # Class capsules then have a length near 1 before squashing.
        transforms = self.class_capsules.transforms
        spread = 1 / math.sqrt(transforms.shape[1] * transforms.shape[3])
        transforms.assign(keras.initializers.RandomNormal(0, spread)(transforms.shape))


def _decoder(units: int) -> keras.Sequential:
    steps = [keras.Input((units,)), layers.Dense(400, "relu"), layers.Reshape((5, 5, 16))]
    for side, filters in ((8, 4), (16, 8), (32, 16)):
        steps += [layers.Resizing(side, side, "nearest"), layers.Conv2D(filters, 3, padding="same", activation="relu")]
    return keras.Sequential([*steps, layers.Conv2D(3, 3, padding="same", activation="sigmoid")], name="decoder")
