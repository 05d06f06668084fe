"""Hashes by which a result knows its model."""

import hashlib
from typing import Any

import keras
import numpy as np

from pc_adv.core.precision import nested_layers


def weights_hash(model: Any) -> str | None:
    """Of the model's present weights; None for a bare function."""
    if not hasattr(model, "weights"):
        return getattr(model, "sha256", None)
    digest = hashlib.sha256()
    for weight in model.weights:
        digest.update(np.ascontiguousarray(weight.numpy()).tobytes())
    return digest.hexdigest()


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
