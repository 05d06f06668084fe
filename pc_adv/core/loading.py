"""From a MODEL argument to a model or a victim."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import keras

from pc_adv.core import backend
from pc_adv.core.checkpoints import MODEL_FILE, locate, read_card, shipped_folders
from pc_adv.core.errors import InputError
from pc_adv.core.keras_files import load_keras_file
from pc_adv.core.plugins import import_object
from pc_adv.core.serving.endpoint import Endpoint
from pc_adv.core.serving.layout import find_saved_model
from pc_adv.core.training.folder import SETTINGS_FILE
from pc_adv.core.victims import Victim

_SAVED_MODEL_OPTIONS: dict[str, Callable[[str], Any]] = {"signature": str, "output": str}
_ENDPOINT_OPTIONS = _SAVED_MODEL_OPTIONS | {"batch": int, "rate": float, "timeout": float, "retries": int}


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
        f"{model} {problem}. A model is a shipped name ({', '.join(shipped_folders())}), a run folder, a .keras file "
        "or, to attack or query it, a SavedModel, a TF Serving URL or module:function."
    )


def load_victim(
    model: str | Path,
    *,
    outputs: str | None = None,
    bounds: tuple[float, float] | None = None,
    class_names: Sequence[str] | None = None,
    precision: str = "float32",
) -> Victim:
    """A victim from anything that `load_model` takes, a SavedModel or its base, a TF Serving URL, or `module:function`.

    A SavedModel is a program: load only one that you trust. Options follow a `#`, as in
    `models/theirs#signature=predict,output=logits`. Any model takes `output`. The other arguments are those of
    `Victim`, and override what the model or its card says.
    """
    function, output = _open(model)
    card = (read_card(model) or {}).get("model", {}) if isinstance(function, keras.Model) else {}
    return Victim(
        function,
        outputs=outputs or card.get("outputs"),
        output=output,
        bounds=bounds or cast(Any, tuple(card.get("bounds") or ())) or None,
        class_names=class_names or card.get("class_names"),
        precision=precision,
    )


def _open(model: str | Path) -> tuple[Callable[..., Any], str | None]:
    """The model, and the output that is still to be chosen from what it returns."""
    name, _, options = str(model).partition("#")
    if re.match(r"https?://", name, re.IGNORECASE):
        return Endpoint(name, **_parse_options(options, _ENDPOINT_OPTIONS)), None
    if locate(model).exists() or not options:
        name, options = str(model), ""
    path = locate(name if options else model)
    if not path.exists() and "/v1/models/" in name:
        raise InputError("A server's address starts with http:// or https://.")
    if path.is_dir() and not (path / MODEL_FILE).exists() and (saved := find_saved_model(path)):
        backend.require_tensorflow("A SavedModel")
        from pc_adv.core.serving.saved_model import SavedModel

        return SavedModel(saved, **_parse_options(options, _SAVED_MODEL_OPTIONS)), None
    output = _parse_options(options, {"output": str}).get("output")
    if path.exists() or not re.fullmatch(r"[\w.]{2,}:\w+|[a-z_]:\w+", name):
        return load_model(name if options else model), output
    function = import_object(name)
    if not callable(function):
        raise InputError(f"{name} is not a function from a batch to its scores.")
    return function, output


def _parse_options(text: str, known: dict[str, Callable[[str], Any]]) -> dict[str, Any]:
    pairs = [option.partition("=") for option in re.split("[,&#]", text) if option.strip()]
    try:
        return {name.strip().lower(): known[name.strip().lower()](value.strip()) for name, _, value in pairs}
    except (KeyError, ValueError) as error:
        raise InputError(
            f"After # a model takes NAME=VALUE pairs with commas between them, for: {', '.join(known)}."
        ) from error
