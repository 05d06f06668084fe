"""A recipe from its name, or from the settings that a run stored."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pc_adv.core.errors import InputError
from pc_adv.core.files import read_json
from pc_adv.core.training.folder import SETTINGS_FILE, RunFolder
from pc_adv.core.training.recipe import Recipe

_SHORTEST_STEP = 0.1  # As in the DeepSym paper's Equation 13.
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


def read_settings(source: str | Path, names: Collection[str]) -> dict[str, Any]:
    """A run's stored settings, from its `settings.json` or its folder. Empty for one of the recipes' `names`."""
    if source in names:
        return {}
    path = Path(source) / SETTINGS_FILE if Path(source).is_dir() else Path(source)
    if not path.is_file():
        raise InputError(f"recipe must be one of {', '.join(names)} or a run's {SETTINGS_FILE}, not {str(source)!r}.")
    settings = read_json(path)
    if not isinstance(settings.get("recipe"), dict):
        raise InputError(f"{path} holds no recipe. Give a run's {SETTINGS_FILE} or a checkpoint's card.json.")
    return settings


def require_recipe_kept(source: str, out: Path | None) -> None:
    """A run that starts in `out` deletes the card there. Its `settings.json` may be the recipe: that is rewritten."""
    if out and Path(source).resolve() == RunFolder(out).card.resolve():
        raise InputError(
            f"{source} is an input of this command, which would replace it. "
            f"Choose another --out, or give --recipe {RunFolder(out).settings}."
        )


def require_start(settings: dict[str, Any], start: str | None, source: str) -> None:
    """A run that fine-tuned a model is not repeated by training a new one."""
    if "from" in settings.get("model", {}) and not start:
        raise InputError(f"{source} fine-tuned a model, of which it stores only the hash. Name that model with --from.")


def resolve_recipe(source: str | Path, named: Mapping[str, AnyRecipe], changes: dict[str, Any]) -> AnyRecipe:
    """That recipe with `changes`. New `steps` alone rescale a fixed `step_size`, so that the attack goes as far."""
    settings = read_settings(source, named)
    try:
        base = type(named["fast"])(**settings["recipe"]) if settings else named[str(source)]
        recipe = replace(base, **changes)
    except TypeError as error:
        raise InputError(f"The recipe {source} cannot be built: {str(error).partition(') ')[2] or error}.") from error
    if base.step_size and recipe.steps != base.steps and "step_size" not in changes:
        return replace(recipe, step_size=max(base.step_size * base.steps / recipe.steps, _SHORTEST_STEP))
    return recipe
