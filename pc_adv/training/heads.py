"""Fitting a trained classifier to other classes."""

import copy
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from pc_adv.data.examples import Examples, class_positions
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.extras import is_torch_module
from pc_adv.support.terminal import log
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.victim import Victim

_WIDTH_SETTINGS = ("units", "filters")


def with_head_for(victim: Victim, examples: Examples, seed: int = 0) -> Victim:
    """The victim itself if it has the data's classes, or else a copy with a new last layer.

    A class whose name the model knows keeps its weights there. So does every other layer.
    """
    model: keras.Model = victim.model
    sample = examples.inputs(slice(1))
    count, classes = victim.scores(sample).shape[1], examples.classes
    wanted = classes if isinstance(classes, int) else len(classes)
    are_named = victim.spec.class_names and examples.class_names
    sources = (
        class_positions(examples.class_names or (), victim.spec.class_names or ()) if are_named else np.full(wanted, -1)
    )
    if wanted == count and (not are_named or len(set(sources) - {-1}) == count):
        return victim.declaring(class_names=victim.spec.class_names or examples.class_names)

    keras.utils.set_random_seed(seed)
    copied = _with_torch_head(victim, count, sources, seed) if is_torch_module(model) else None
    facts = {name: getattr(victim.spec, name) for name in ("bounds", "points", "sampling")}
    fresh = copied or _with_keras_head(model, sample, count, classes, sources)
    new = Victim(fresh, outputs=victim.spec.outputs, output=victim.passes.outputs.name, channels_first=False)
    new = new.declaring(class_names=examples.class_names, **facts)
    if copied and new.passes.scores(sample).shape[1] != wanted:
        raise InputError(f"The module's last layer does not decide its classes. Give it {wanted} outputs yourself.")
    log.warning(f"The model gets a new head for the data's {wanted} classes, of which it knew {np.sum(sources >= 0)}.")
    return new


def _with_torch_head(victim: Victim, count: int, sources: np.ndarray, seed: int) -> Adapter:
    """The head is the last dense or convolution layer with an output for each class."""
    import torch

    adapter, nn = copy.deepcopy(victim.passes.adapter), torch.nn
    layers = [own for own in adapter.model.modules() if isinstance(own, nn.Linear | nn.Conv1d | nn.Conv2d)]
    for head in [own for own in layers if len(own.weight) == count][-1:]:
        setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", len(sources))
        for name, old in list(head.named_parameters(recurse=False)):
            noise = np.random.default_rng(seed).uniform(-1, 1, (len(sources), *old.shape[1:]))
            new = old.new_tensor(noise / np.sqrt(head.weight[0].numel()))
            new[sources >= 0] = old.detach()[sources[sources >= 0]]
            setattr(head, name, nn.Parameter(new))
    return adapter


def _with_keras_head(
    model: keras.Model, sample: np.ndarray, count: int, classes: int | Sequence[str], sources: np.ndarray
) -> keras.Model:
    fresh, wanted = _rebuilt(model, sample, count, classes), len(sources)
    # The head is whatever changes shape with the number of classes.
    other = fresh if wanted != count else _rebuilt(model, sample, count, count + 1)
    for old, new, probe in zip(model.weights, fresh.weights, other.weights, strict=True):
        axes = np.flatnonzero(np.not_equal(old.shape, probe.shape))
        values = new.numpy() if len(axes) else old.numpy()
        if len(axes) == 1 and old.shape[axes[0]] == count:
            known = np.take(old.numpy(), sources[sources >= 0], axes[0])
            np.moveaxis(values, axes[0], 0)[sources >= 0] = np.moveaxis(known, axes[0], 0)
        new.assign(values)
    return fresh


def _rebuilt(model: keras.Model, sample: np.ndarray, count: int, classes: int | Sequence[str]) -> keras.Model:
    """The same architecture for other classes, with new weights."""
    wanted = classes if isinstance(classes, int) else len(classes)
    try:
        is_graph = isinstance(model, keras.Sequential | keras.Function)
        fresh = _with_last_width(model, count, wanted) if is_graph else _from_changed_config(model, count, classes)
        if tuple(fresh(sample).shape) != (1, wanted) or len(fresh.weights) != len(model.weights):
            raise ValueError("no one layer or setting decides the number of its classes")
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InputError(
            f"The data has other classes than the model, which cannot be given a new head: {first_line(error)}. "
            f"Replace its last layer by one with {wanted} outputs, and save it again."
        ) from error
    return fresh


def _with_last_width(model: keras.Model, count: int, wanted: int) -> keras.Model:
    def in_order(layer: keras.Layer) -> list[keras.Layer]:
        return [inner for own in layer.layers for inner in in_order(own)] if isinstance(layer, keras.Model) else [layer]

    fitting = [layer for layer in in_order(model) if any(getattr(layer, key, None) == count for key in _WIDTH_SETTINGS)]

    def clone(layer: keras.Layer) -> keras.Layer:
        config: dict[str, Any] = layer.get_config()
        if fitting and layer is fitting[-1]:
            config |= {key: wanted for key in _WIDTH_SETTINGS if key in config}
        return type(layer).from_config(config)

    return keras.models.clone_model(model, clone_function=clone, recursive=True)


def _from_changed_config(model: keras.Model, count: int, classes: int | Sequence[str]) -> keras.Model:
    config, wanted = model.get_config(), classes if isinstance(classes, int) else len(classes)
    keys = [key for key, value in config.items() if value == count]
    keys = [key for key in keys if "class" in key] or keys
    if hasattr(model, "class_count"):  # Ours, which keep the names too.
        config["classes"] = classes
    elif len(keys) == 1:
        config[keys[0]] = wanted
    return type(model).from_config(config)
