"""A Keras model, in memory or as a shipped name, a run folder or a `.keras` file."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import keras
import numpy as np

from pc_adv.backend.keras_files import CONFIG_MEMBER, is_h5_file, load_keras_file
from pc_adv.backend.precision import nested_layers
from pc_adv.results.checkpoints import MODEL_FILE, SETTINGS_FILE, locate, shipped_folders
from pc_adv.support.errors import InputError
from pc_adv.victims.abilities import Abilities, declared_by
from pc_adv.victims.adapter import parse_switch
from pc_adv.victims.adapters.functions import Function
from pc_adv.victims.adapters.keras2 import Keras2Model
from pc_adv.victims.stock_layers import StockLayers


class KerasModel(Function):
    """It is always called in inference mode."""

    options: ClassVar = {"trust": parse_switch}
    gradient = None
    _stock: StockLayers | None = None

    @classmethod
    def accepts(cls, source: str) -> bool:
        return any(Path(source, name).is_file() for name in ("", MODEL_FILE, CONFIG_MEMBER))

    @classmethod
    def load(cls, source: str, trust: bool = False) -> Any:
        path = Path(source)
        try:
            return cls(load_model(path))
        except InputError as error:
            if error.__cause__ and is_h5_file(path) and Keras2Model.needed_by(path):
                return Keras2Model.opened(path, trust=trust)
            raise

    def prepare(self, inputs: np.ndarray) -> None:
        self._stock = StockLayers.of(self.model) if inputs.ndim == 3 else None

    def scores(self, inputs: Any) -> Any:
        return self.model(inputs, training=False)

    def abilities(self) -> Abilities:
        own, is_whole = declared_by(self.model), isinstance(self.model, keras.Model)
        return replace(own, compiles=True, gradient=True, training=is_whole, fast_path=own.fast_path or self._stock)


def load_model(model: str | Path) -> keras.Model:
    """The Keras model of a shipped name, a run folder or a `.keras` file. Loading runs no code from it."""
    path = locate(model)
    if KerasModel.accepts(str(path)):
        return load_keras_file(path / MODEL_FILE if (path / MODEL_FILE).is_file() else path)
    if (path / SETTINGS_FILE).is_file():
        raise InputError(f"{model} is a run that has not finished. Repeat its train command to resume it.")
    problem = "holds no Keras model" if path.exists() else "does not exist"
    raise InputError(
        f"{model} {problem}. A model is a shipped name ({', '.join(shipped_folders())}), a run folder, a .keras file "
        "or, to attack or query it, an .h5, .onnx, .tflite or PyTorch file, a SavedModel, a URL or module:name."
    )


def architecture_hash(model: Any) -> str | None:
    """Of a Keras model's layers and their plain settings, whatever their names; None for any other model."""
    layers = [(type(layer).__name__, _plain_settings(layer)) for layer in nested_layers(model)]
    return hashlib.sha256(repr(layers).encode()).hexdigest() if layers else None


def _plain_settings(layer: keras.Layer) -> list[tuple[str, Any]]:
    try:
        config = layer.get_config()
    except Exception:  # Not every layer can describe itself.
        return []
    plain = ((key, value) for key, value in config.items() if isinstance(value, str | int | float))
    return sorted(setting for setting in plain if setting[0] not in ("name", "trainable"))
