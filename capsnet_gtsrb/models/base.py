"""What the sign classifiers share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from capsnet_gtsrb.data.images import SIGN_SHAPE
from pc_adv.backend import Tensor
from pc_adv.support.errors import require_choice, require_count

INITIALISATIONS = ("scaled", "original")


class SignClassifier(keras.Model):
    """Scores `[batch, classes]` for RGB images `[batch, 32, 32, 3]` in [0, 1]. Any preprocessing is inside.

    Args:
        classes: Their number, or their names.
        initialisation: "original" is that of the model's published code. "scaled" is ours, which follows each
            layer's size and trains faster.
    """

    kind: ClassVar[str]
    output_kind = "logits"
    input_bounds = (0.0, 1.0)

    def __init__(self, classes: int | Sequence[str], initialisation: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.class_names = tuple(classes) if isinstance(classes, Sequence) else None
        self.class_count = len(classes) if isinstance(classes, Sequence) else classes
        require_count("the number of classes", self.class_count, minimum=2)
        require_choice("initialisation", initialisation, INITIALISATIONS)
        self.initialisation = initialisation
        self.input_spec = keras.layers.InputSpec(shape=self.input_shape)

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return (None, *SIGN_SHAPE)

    def options(self) -> dict[str, Any]:
        """The constructor's arguments that shape the network, but for the classes."""
        return {}

    def get_config(self) -> dict[str, Any]:
        classes = list(self.class_names) if self.class_names else self.class_count
        own = {"classes": classes, "initialisation": self.initialisation, **self.options()}
        return {"name": self.name, "trainable": self.trainable, **own}


def blank_images() -> Tensor:
    """To build a model on. Two, since oneDNN can take seconds to convolve a single image."""
    return ops.zeros((2, *SIGN_SHAPE))


def original_initializer() -> keras.Initializer:
    """What both codebases start their hand-made kernels from."""
    return keras.initializers.TruncatedNormal(stddev=0.1)
