"""Point-cloud classifiers as SavedModels."""

from pathlib import Path

import keras

from pc_adv.core.errors import InputError
from pc_adv.core.saved_models import export_saved_model
from pc_adv.core.victims import Victim


def cloud_shape(victim: Victim) -> tuple[int | None, int]:
    """The point count, None if it is open, and the columns of the clouds that a model takes."""
    shape = victim.input_shape or (None, 3)
    if len(shape) != 2 or (shape[1] or 3) < 3:
        raise InputError(f"The model takes inputs of shape {shape}, which are not clouds, [points, 3].")
    return shape[0], shape[1] or 3


def export(model: keras.Model | Victim, base: str | Path) -> Path:
    """Write the next version under `base` for TF Serving, and return its folder.

    `serving_default` takes `points`, float32 `[batch, points, 3]`, already centred and scaled. It returns
    `scores`, `probabilities` and `label`. Pass a `Victim` if the model's outputs are not logits.
    """
    victim = model if isinstance(model, Victim) else Victim(model)
    return export_saved_model(victim, Path(base), "points", cloud_shape(victim))
