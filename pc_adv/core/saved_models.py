"""Writing SavedModels for TF Serving, and reading them back as models."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from pc_adv.core.backend import Tensor
from pc_adv.core.errors import InputError, first_line
from pc_adv.core.files import read_json, staged, write_json
from pc_adv.core.victims import Victim

# TF Serving leaves `assets.extra` to its users.
_DESCRIPTION = Path("assets.extra", "pc_adv.json")
_GRAPH_FILE = "saved_model.pb"


def export_saved_model(victim: Victim, base: Path, input_name: str, shape: tuple[int | None, ...]) -> Path:
    """Write the victim's plain forward pass as `base/<next version>`, and return that folder.

    `serving_default` takes `input_name`, float32 `[batch, *shape]`, and gives `scores`, `probabilities`, `label`.
    """
    if not isinstance(victim.model, keras.Model):
        raise InputError("Only a Keras model can be exported. A SavedModel is ready to serve as it is.")
    if (base / _GRAPH_FILE).exists():
        raise InputError(f"{base} is one version of an export. Give --out the folder that holds the versions.")
    model = victim.model
    # One answer shows whether the outputs are what they are declared to be, before a server repeats the mistake.
    low, high = victim.bounds or (0, 1)
    victim.scores(np.random.default_rng(0).uniform(low, high, (2, *(size or 64 for size in shape))))

    def serve(inputs: Tensor) -> dict[str, Tensor]:
        scores = model(inputs, training=False)
        probabilities = scores if victim.outputs == "probabilities" else ops.softmax(scores)
        return {"scores": scores, "probabilities": probabilities, "label": tf.argmax(scores, axis=-1)}

    archive = keras.export.ExportArchive()
    archive.track(model)
    # In the model's own order, so that a result on the export records the same hash as one on the model.
    archive.add_variable_collection("weights", model.weights)
    archive.add_endpoint("serving_default", serve, [tf.TensorSpec((None, *shape), tf.float32, name=input_name)])
    description = {
        "outputs": victim.outputs,
        "bounds": victim.bounds,
        "class_names": victim.class_names,
        "points": getattr(model, "points", None),
    }
    folder = base / str(max(_versions(base), default=0) + 1)
    # The server polls for numeric names, so it never sees the folder half-written.
    with staged(folder) as temporary:
        archive.write_out(str(temporary), verbose=False)
        write_json(temporary / _DESCRIPTION, description)
    return folder


def _versions(base: Path) -> dict[int, Path]:
    return {int(path.name): path for path in base.glob("*") if path.name.isdecimal()}


def find_saved_model(path: Path) -> Path | None:
    """`path` if it is a SavedModel, or its highest version if it is a base folder, as TF Serving chooses."""
    versions = _versions(path)
    folder = path if (path / _GRAPH_FILE).exists() or not versions else versions[max(versions)]
    return folder if (folder / _GRAPH_FILE).exists() else None


class SavedModel:
    """A SavedModel's `serving_default` as a differentiable function from inputs to scores."""

    def __init__(self, folder: Path) -> None:
        try:
            self._loaded = tf.saved_model.load(str(folder))
            self._serve = self._loaded.signatures["serving_default"]
        except Exception as error:
            raise InputError(
                f"Cannot load serving_default from the SavedModel {folder}: {first_line(error)}."
            ) from error
        inputs, outputs = self._serve.structured_input_signature[1], self._serve.structured_outputs
        if len(inputs) != 1 or (len(outputs) != 1 and "scores" not in outputs):
            raise InputError(
                f"{folder} must take one input and return one output, or one called scores. "
                f"It takes {', '.join(inputs)} and returns {', '.join(outputs)}."
            )
        ((self._input_name, self._input),) = inputs.items()
        self._output_name = "scores" if "scores" in outputs else next(iter(outputs))
        self.input_shape = tuple(self._input.shape) if self._input.shape.rank else None
        self.weights = getattr(self._loaded, "weights", self._serve.variables)
        description: dict[str, Any] = read_json(folder / _DESCRIPTION) if (folder / _DESCRIPTION).exists() else {}
        self.output_kind, self.class_names, self.points = map(description.get, ("outputs", "class_names", "points"))
        self.input_bounds = tuple(description.get("bounds") or ()) or None

    def __call__(self, inputs: Tensor) -> Tensor:
        return self._serve(**{self._input_name: tf.cast(inputs, self._input.dtype)})[self._output_name]
