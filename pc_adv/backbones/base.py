"""What all our point-cloud classifiers share."""

from collections.abc import Sequence
from typing import Any

import keras

from pc_adv.support.errors import require_count


class CloudClassifier(keras.Model):
    """Logits `[batch, classes]` for clouds `[batch, points, 3]` of any size.

    Args:
        classes: Their number, or their names.
        points: The cloud size that the model is meant for. Evaluation and prediction use this many points.
    """

    backbone: str

    def __init__(self, classes: int | Sequence[str], *, points: int = 1024, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("points", points)
        self.points = points
        self.class_names = tuple(classes) if isinstance(classes, Sequence) else None
        self.class_count = len(classes) if isinstance(classes, Sequence) else classes
        require_count("the number of classes", self.class_count, minimum=2)
        self.input_spec = keras.layers.InputSpec(ndim=3, axes={-1: 3})

    @property
    def input_shape(self) -> tuple[None, None, int]:
        return None, None, 3

    def architecture(self) -> dict[str, Any]:
        """The choices that a run stores, by the names that `pc-adv train` takes."""
        return {"backbone": self.backbone}

    def get_config(self) -> dict[str, Any]:
        classes = list(self.class_names) if self.class_names else self.class_count
        return {"name": self.name, "trainable": self.trainable, "classes": classes, "points": self.points}
