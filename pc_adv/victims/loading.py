"""From a model's name to a victim."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pc_adv.results.checkpoints import PROGRAM_FILE, WEIGHTS_FILE, locate, read_card
from pc_adv.support.errors import InputError
from pc_adv.support.extras import is_torch_module
from pc_adv.victims.adapter import Adapter, parse_switch
from pc_adv.victims.adapters.deployed import OnnxModel, TFLiteModel
from pc_adv.victims.adapters.endpoint import Endpoint
from pc_adv.victims.adapters.functions import Function
from pc_adv.victims.adapters.keras_models import KerasModel, load_model
from pc_adv.victims.adapters.pytorch import TorchModule
from pc_adv.victims.adapters.saved_model import SavedModel
from pc_adv.victims.feeding import Feed
from pc_adv.victims.victim import Victim, adapter_for

ADAPTERS: tuple[type[Adapter], ...] = (Endpoint, SavedModel, OnnxModel, TFLiteModel, TorchModule, KerasModel, Function)


def parse_numbers(text: str) -> tuple[Any, ...]:
    """From "0.485, 0.456, 0.406" or "48x64", with or without brackets."""
    words = re.split(r"[\s,;xX\u00d7]+", text.strip(" ()[]"))
    return tuple(int(word) if word.isdecimal() else float(word) for word in words)


_FEED_OPTIONS = {"channels_first": parse_switch, "mean": parse_numbers, "std": parse_numbers, "size": parse_numbers}
_ANY_MODELS_OPTIONS: dict[str, Callable[[str], Any]] = {"output": str, "weights": str, "key": str, **_FEED_OPTIONS}


def load_victim(
    model: str | Path,
    *,
    weights: str | Path | None = None,
    adapter: type[Adapter] | None = None,
    outputs: str | None = None,
    bounds: tuple[float, float] | None = None,
    class_names: Sequence[str] | None = None,
    channels_first: bool | None = None,
    mean: Any = None,
    std: Any = None,
    size: Any = None,
    precision: str = "float32",
) -> Victim:
    """A victim from a shipped name, a run folder, a model's file, a TF Serving URL or `module:name`.

    The files are Keras's, SavedModels, ONNX, TFLite, TorchScript and `.pt2`. A SavedModel is a program: load only one
    that you trust. Options follow a `#`, as in `theirs.onnx#output=logits,size=224`, and win over the arguments.
    The arguments that are not listed here are those of `Victim`. They override what the model or its card says.

    Args:
        model: `module:name` is a function from a batch to its scores, a Keras model or a PyTorch module. It may also
            be a class or a function that builds one, with any arguments: `pointnet.py:PointNet(64, 40)`.
        weights: A state dict for that PyTorch module, or the folder of a run that trained it. A copy gets them.
        adapter: Your own, for any other kind of model.
    """
    name, _, text = (model, "", "") if locate(model).exists() else str(model).partition("#")
    source = _source(name)
    chosen = next((own for own in ([adapter] if adapter else ADAPTERS) if own.accepts(source)), None)
    if adapter and not chosen:
        raise InputError(f"The adapter {adapter.__name__} does not accept {name}.")
    own_options = (chosen or KerasModel).options
    options = _parse_options(text, {**_ANY_MODELS_OPTIONS, **own_options})
    given = {"weights": weights, "channels_first": channels_first, "mean": mean, "std": std, "size": size}
    given = {key: value for key, value in given.items() if value is not None}
    given |= {key: options.pop(key) for key in list(options) if key not in own_options}
    loaded = chosen.load(source, **options) if chosen else KerasModel(load_model(name))  # That says what is wrong.
    loaded = adapter_for(loaded.model) if type(loaded) is Function else loaded
    if "weights" in given:
        file = Path(given["weights"], WEIGHTS_FILE) if Path(given["weights"]).is_dir() else Path(given["weights"])
        loaded, name = _with_weights(loaded, file, given.get("key")), file.parent if file.name == WEIGHTS_FILE else name
    card = (read_card(name) or {}).get("model", {})
    card = loaded.described if isinstance(loaded, OnnxModel | TFLiteModel) else card
    feed = Feed(**card.get("feed", {}) | {key: given[key] for key in _FEED_OPTIONS if key in given})
    victim = Victim(
        feed.around(loaded),
        outputs=outputs or card.get("outputs"),
        output=given.get("output", card.get("output")),
        bounds=bounds or card.get("bounds"),
        class_names=class_names or card.get("class_names"),
        channels_first=False,  # The feed has seen to that.
        precision=precision,
    )
    return victim.declaring(points=card.get("points"), sampling=card.get("sampling"))


def _source(name: str | Path) -> str:
    path = locate(name)
    if (path / WEIGHTS_FILE).is_file() and read_card(name):
        if not (path / PROGRAM_FILE).is_file():
            raise InputError(f"{name} holds only a state dict. Name its class, and give the folder as `weights`.")
        return str(path / PROGRAM_FILE)
    return str(path if path.exists() else name)


def _with_weights(adapter: Adapter, path: Path, key: str | None) -> Adapter:
    if not is_torch_module(adapter.model):
        raise InputError("`weights` is for a PyTorch module, and this model is none. Leave it out.")
    from pc_adv.backend.torch_files import load_weights

    adapter = copy.deepcopy(adapter)
    load_weights(adapter.model, path, key)
    return adapter


def _parse_options(text: str, known: Mapping[str, Callable[[str], Any]]) -> dict[str, Any]:
    options = re.split(r"[&#]|,(?!\s*[-+.\d])", text)  # A comma before a number is inside a value.
    pairs = [option.partition("=") for option in options if option.strip()]
    named = {name.strip().lower().replace("-", "_"): value.strip() for name, _, value in pairs}
    try:
        return {name: known[name](value) for name, value in named.items()}
    except (KeyError, ValueError) as error:
        listed = ", ".join(known)
        raise InputError(f"After # a model takes NAME=VALUE pairs with commas between them, for: {listed}.") from error
