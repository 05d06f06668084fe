"""From a model's name to a victim."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pc_adv.results.checkpoints import locate, read_card
from pc_adv.support.errors import InputError
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.adapters.endpoint import Endpoint
from pc_adv.victims.adapters.functions import Function
from pc_adv.victims.adapters.keras_models import KerasModel, load_model
from pc_adv.victims.adapters.saved_model import SavedModel
from pc_adv.victims.victim import Victim

ADAPTERS: tuple[type[Adapter], ...] = (Endpoint, SavedModel, KerasModel, Function)


def load_victim(
    model: str | Path,
    *,
    adapter: type[Adapter] | None = None,
    outputs: str | None = None,
    bounds: tuple[float, float] | None = None,
    class_names: Sequence[str] | None = None,
    precision: str = "float32",
) -> Victim:
    """A victim from anything that `load_model` takes, a SavedModel or its base, a TF Serving URL, or `module:function`.

    A SavedModel is a program: load only one that you trust. Options follow a `#`, as in
    `models/theirs#signature=predict,output=logits`, and any model takes `output`. Your own `adapter` opens any other
    kind of model. The other arguments are those of `Victim`, and override what the model or its card says.
    """
    name, _, text = (model, "", "") if locate(model).exists() else str(model).partition("#")
    source = str(locate(name)) if locate(name).exists() else str(name)
    chosen = next((own for own in ([adapter] if adapter else ADAPTERS) if own.accepts(source)), None)
    if adapter and not chosen:
        raise InputError(f"The adapter {adapter.__name__} does not accept {name}.")
    options = _parse_options(text, {"output": str, **(chosen or KerasModel).options})
    output = None if chosen and "output" in chosen.options else options.pop("output", None)
    loaded = chosen.load(source, **options) if chosen else KerasModel(load_model(name))  # That says what is wrong.
    card = (read_card(name) or {}).get("model", {}) if chosen is KerasModel else {}
    return Victim(
        loaded.model if type(loaded) is Function else loaded,
        outputs=outputs or card.get("outputs"),
        output=output,
        bounds=bounds or card.get("bounds"),
        class_names=class_names or card.get("class_names"),
        precision=precision,
    )


def _parse_options(text: str, known: Mapping[str, Callable[[str], Any]]) -> dict[str, Any]:
    pairs = [option.partition("=") for option in re.split("[,&#]", text) if option.strip()]
    try:
        return {name.strip().lower(): known[name.strip().lower()](value.strip()) for name, _, value in pairs}
    except (KeyError, ValueError) as error:
        raise InputError(
            f"After # a model takes NAME=VALUE pairs with commas between them, for: {', '.join(known)}."
        ) from error
