"""From a MODEL argument to a model or a victim."""

from collections.abc import Sequence
from pathlib import Path

import keras

from pc_adv.core.checkpoints import MODEL_FILE, locate, shipped_folders
from pc_adv.core.errors import InputError
from pc_adv.core.keras_files import load_keras_file
from pc_adv.core.saved_models import SavedModel, find_saved_model
from pc_adv.core.training.folder import SETTINGS_FILE
from pc_adv.core.victims import Victim


def load_model(model: str | Path) -> keras.Model:
    """The Keras model of a shipped name, a run folder or a `.keras` file. Loading runs no code from it."""
    path = locate(model)
    if path.is_file():
        return load_keras_file(path)
    if (path / MODEL_FILE).is_file():
        return load_keras_file(path / MODEL_FILE)
    if (path / SETTINGS_FILE).is_file():
        raise InputError(f"{model} is a run that has not finished. Repeat its train command to resume it.")
    problem = "holds no Keras model" if path.exists() else "does not exist"
    raise InputError(
        f"{model} {problem}. A model is a shipped name ({', '.join(shipped_folders())}), "
        "a run folder, a .keras file or, to attack or query it, a SavedModel."
    )


def load_victim(
    model: str | Path,
    *,
    outputs: str | None = None,
    bounds: tuple[float, float] | None = None,
    class_names: Sequence[str] | None = None,
) -> Victim:
    """A victim from anything that `load_model` takes, or from a SavedModel or its base folder.

    A SavedModel is a program: load only one that you trust. The other arguments are those of `Victim`,
    and override what the model says of itself.
    """
    path = locate(model)
    saved = find_saved_model(path) if path.is_dir() and not (path / MODEL_FILE).exists() else None
    function = load_model(model) if saved is None else SavedModel(saved)
    return Victim(function, outputs=outputs, bounds=bounds, class_names=class_names)
