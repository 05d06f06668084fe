"""How the experiments' models are trained: the paper's six ways, each under three budgets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pc_adv.backbones.inputs import PAPER_POINTS
from pc_adv.clouds.training.recipes import RECIPES, CloudRecipe
from pc_adv.support.terminal import counted
from pc_adv.training.objectives import OBJECTIVES


@dataclass(frozen=True)
class Regime:
    """The same for every pooling.

    Attributes:
        examples: A sample of this many training clouds, or None for all.
        sizes: Layer widths in place of the paper's.
    """

    data: str
    points: int
    recipe: CloudRecipe
    examples: int | None = None
    sizes: Mapping[str, Any] = field(default_factory=dict)


def _ways(base: Regime, one_step: CloudRecipe) -> dict[str, Regime]:
    """Sections 4.1, 4.2 and 5.2 and appendix C.2 of the DeepSym paper."""

    def changed(**changes: Any) -> Regime:
        return replace(base, recipe=replace(base.recipe, **changes))

    return {
        "main": base,
        "plain": changed(epsilon=0.0),
        "upright": changed(rotate=False),
        "pgd20": changed(steps=20, step_size=None),
        "pgd1": replace(base, data="modelnet10", recipe=one_step),
        "scanned": replace(base, data="scanobjectnn", recipe=one_step),
    }


_PAPER = RECIPES["paper"]
# The staircase would never take its first step in so few epochs, and its batch statistics would stay noisy.
_SHORT = replace(_PAPER, name="cpu", schedule="cosine")
_CPU = replace(_SHORT, epochs=5, update="muon", learning_rate=2e-3, steps=3, step_size=0.5, clean_share=0.2)
_SMOKE = replace(_SHORT, name="smoke", epochs=1, steps=1)
_SCALED = Regime("modelnet10", PAPER_POINTS, replace(_PAPER, steps=1, schedule="scaled-staircase"))
_TINY = Regime("shapes", 32, _SMOKE, examples=64, sizes={"widths": (8, 8), "head_widths": ()})

REGIMES = {
    "smoke": {way: replace(own, data="shapes") for way, own in _ways(_TINY, _SMOKE).items()},
    "cpu": _ways(Regime("modelnet40", 128, _CPU), replace(_SHORT, epochs=24, steps=1)),
    "paper": _ways(Regime("modelnet40", PAPER_POINTS, _PAPER), replace(_PAPER, steps=1)),
}
# Figure 6(a)'s way, with nothing cut but the epochs.
REGIMES["smoke"]["scaled"] = replace(_TINY, recipe=replace(_SCALED.recipe, name="smoke", epochs=2))
REGIMES["cpu"]["scaled"] = replace(_SCALED, recipe=replace(_SCALED.recipe, epochs=50))
REGIMES["paper"]["scaled"] = _SCALED


def describe_training(settings: Mapping[str, Any]) -> str:
    """What an experiment's stored settings say of its training, in a sentence."""
    recipe, data = settings["recipe"], settings["training"]
    own, attack = CloudRecipe(**recipe | {"objective": OBJECTIVES[recipe["objective"]]}), "no attack"
    if recipe["epsilon"]:
        step = own.attack().relative_step * recipe["epsilon"]
        plain_epochs = own.epochs_in(recipe["clean_share"])
        attack = f"PGD-{recipe['steps']} in steps of {step:.3g} at radius {recipe['epsilon']}"
        attack += f" from epoch {plain_epochs + 1}" if plain_epochs else ""
    return (
        f"Training: {data['name']} at {data['shape'][0]:,} points, {counted(recipe['epochs'], 'epoch')} "
        f"{'with' if recipe['rotate'] else 'without'} rotation, {attack}, {own.update.title()} at "
        f"{own.learning_rate} on a {own.schedule} schedule{', narrowed layers' if settings['sizes'] else ''}."
    )
