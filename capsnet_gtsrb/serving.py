"""Sign classifiers as SavedModels."""

from pathlib import Path

import keras

from capsnet_gtsrb.viewing import image_shape
from pc_adv.core.saved_models import export_saved_model
from pc_adv.core.victims import Victim


def export(model: keras.Model | Victim, base: str | Path) -> Path:
    """Write the next version under `base` for TF Serving, and return its folder.

    `serving_default` takes `image`, float32 `[batch, 32, 32, 3]` in [0, 1], and returns `scores`, `probabilities`
    and `label`. Someone else's model keeps its own input size and range.
    """
    victim = model if isinstance(model, Victim) else Victim(model)
    return export_saved_model(victim, Path(base), "image", image_shape(victim))
