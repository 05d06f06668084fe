"""A recipe from its name, or from the settings that a run stored."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pc_adv.results.checkpoints import SETTINGS_FILE
from pc_adv.results.formats import read_json
from pc_adv.support.errors import InputError
from pc_adv.support.plugins import build_plugin
from pc_adv.threats.base import Threat
from pc_adv.training.objectives import OBJECTIVES, Objective
from pc_adv.training.recipe import Recipe

_SHORTEST_STEP = 0.1  # As in the DeepSym paper's Equation 13.
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def read_settings(source: str | Path, names: Collection[str]) -> dict[str, Any]:
    """A run's stored settings, from its `settings.json` or its folder. Empty for one of the recipes' `names`."""
    if source in names:
        return {}
    path = Path(source) / SETTINGS_FILE if Path(source).is_dir() else Path(source)
    if not path.is_file():
        raise InputError(f"`recipe` must be one of {', '.join(names)} or a run's {SETTINGS_FILE}, not {str(source)!r}.")
    settings = read_json(path)
    if not isinstance(settings.get("recipe"), dict):
        raise InputError(f"{path} holds no recipe. Give a run's {SETTINGS_FILE} or a checkpoint's card.json.")
    return settings


def resolve_recipe(source: str | Path, named: Mapping[str, AnyRecipe], changes: dict[str, Any]) -> AnyRecipe:
    """That recipe with `changes`. New `steps` alone rescale a fixed `step_size`, so that the attack goes as far."""
    stored, changes = read_settings(source, named).get("recipe", {}), dict(changes)
    if str(stored.get("objective")).partition("#")[0] in OBJECTIVES.keys() - {"adversarial", "plain"}:
        changes.setdefault("objective", stored["objective"])
    if isinstance(changes.get("objective"), str):
        changes["objective"] = build_plugin(changes["objective"], Objective, OBJECTIVES)
    if changes.get("objective") == OBJECTIVES["plain"]:
        changes = {"epsilon": 0.0, "threat": None, "more_threats": ()} | changes
    kind, threats = type(named["fast"]), [stored.get("threat"), *stored.get("more_threats", ())]
    for name, texts in (("objective", [stored.get("objective")]), ("threat", threats)):
        if name not in changes and (text := next((own for own in texts if ":" in str(own)), None)):
            raise InputError(f"A settings file never imports code. To use its {name}, add `{name}={text!r}`.")
    if "threat" not in changes and any(threats):
        first, *more = (own and build_plugin(own, Threat, kind.named_threats) for own in threats)
        changes = {"threat": first, "more_threats": tuple(more)} | changes
    try:
        own = {name: value for name, value in stored.items() if name not in ("objective", "threat", "more_threats")}
        base = kind(**own) if own else named[str(source)]
        recipe = replace(base, **changes)
    except (TypeError, KeyError) as error:
        raise InputError(f"The recipe {source} cannot be built: {str(error).partition(') ')[2] or error}.") from error
    if changes.get("objective", recipe.objective) != recipe.objective:
        raise InputError(f"The objective {changes['objective'].name} contradicts an `epsilon` of {recipe.epsilon:g}.")
    if base.step_size and recipe.steps != base.steps and "step_size" not in changes:
        return replace(recipe, step_size=max(base.step_size * base.steps / recipe.steps, _SHORTEST_STEP))
    return recipe
