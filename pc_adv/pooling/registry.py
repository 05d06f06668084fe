"""Poolings by name, as commands and stored settings give them."""

from typing import Any

import keras

from pc_adv import pooling
from pc_adv.support.errors import InputError
from pc_adv.support.plugins import build_layer, import_object

POOLINGS: dict[str, type[keras.layers.Layer]] = {
    "max": pooling.MaxPooling,
    "sum": pooling.SumPooling,
    "median": pooling.MedianPooling,
    "att": pooling.AttentionPooling,
    "att-gate": pooling.GatedAttentionPooling,
    "pma": pooling.PMAPooling,
    "fspool": pooling.FSPooling,
    "softpool": pooling.SoftPooling,
    "deepsym": pooling.DeepSymPooling,
    "box": pooling.BoxPooling,
}
PAPER_POOLINGS = tuple(name for name in POOLINGS if name != "box")


def make_pooling(name: str, points: int, options: dict[str, Any] | None = None) -> keras.layers.Layer:
    """Build a pooling from its name or `module:Class`. One that takes a `points` argument is given it."""
    cls = import_object(name) if ":" in name else POOLINGS.get(name.lower())
    if cls is None:
        raise InputError(f"`pooling` must be one of {', '.join(POOLINGS)} or module:Class, not {name!r}.")
    return build_layer(cls, name, points, options or {})


def describe_pooling(layer: keras.layers.Layer) -> tuple[str, dict[str, Any]]:
    """The name and options from which `make_pooling` builds this layer again."""
    cls = type(layer)
    names = {registered: name for name, registered in POOLINGS.items()}
    options = {key: value for key, value in layer.get_config().items() if key not in ("name", "dtype", "trainable")}
    return names.get(cls, f"{cls.__module__}:{cls.__name__}"), options
