"""Named training settings for each sign classifier."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from capsnet_gtsrb.data import augmentation
from capsnet_gtsrb.data.classes import WIDE_SIGNS
from capsnet_gtsrb.threats.catalogue import THREATS
from capsnet_gtsrb.threats.sticker import Sticker
from pc_adv.data.examples import Examples, class_positions
from pc_adv.support.errors import require_choice
from pc_adv.support.settings import Share
from pc_adv.threats.balls import NormBall, norm_ball
from pc_adv.training.objectives import Certified, Lenient
from pc_adv.training.recipe import Recipe
from pc_adv.training.settings import resolve_recipe
from pc_adv.victims.victim import Victim

USUAL_EPSILON = 8 / 255


def usual_ball(victim: Victim, norm: str = "inf", epsilon: float | None = None) -> NormBall:
    """The ball of that radius, or of 8/255 of the victim's range."""
    low, high = victim.spec.bounds or (0.0, 1.0)
    return norm_ball(norm, USUAL_EPSILON * (high - low) if epsilon is None else epsilon)


@dataclass(frozen=True, kw_only=True)
class SignRecipe(Recipe):
    """A recipe for images.

    Attributes:
        initialisation: "original" or "scaled", for a model that `train` builds from its name.
        augmentation: "none", "kumar", or ours: "mild"; "relit", which swaps the images' light; and "restaged", which
            swaps their surroundings too.
        unrouted_share: The share of the epochs, rounded down, in which a CapsuleNet trains with one iteration.
        capsule_dropout: The dropout rate of a CapsuleNet that `train` builds.
        wide_signs: Stickers go only on those of GTSRB's classes that one cannot hide, if the data has any.
    """

    domain, named_threats = "signs", THREATS
    initialisation: Literal["scaled", "original"]
    augmentation: Literal["none", "relit", "restaged", "mild", "kumar"]
    unrouted_share: Share
    capsule_dropout: Share
    wide_signs: bool = False

    def drawn_for_step(self, positions: np.ndarray, examples: Examples, random: np.random.Generator) -> np.ndarray:
        if not self.wide_signs:
            return positions
        threats, positions = self.threats_for(examples.shape), positions.copy()
        wide = np.flatnonzero(class_positions(examples.class_names or (), WIDE_SIGNS) >= 0)
        choices = np.flatnonzero(np.isin(examples.labels, wide))
        for number, threat in enumerate(threats):
            if isinstance(threat, Sticker) and len(choices):
                positions[number :: len(threats)] = random.choice(choices, len(positions[number :: len(threats)]))
        return positions

    def loss_options(self, epoch: int) -> dict[str, Any]:
        return {"routed": False} if epoch < self.epochs_in(self.unrouted_share) else {}

    def augment_within(self, bounds: tuple[float, float] | None, inputs: np.ndarray, *when: Any) -> np.ndarray:
        low, high = bounds or (0.0, 1.0)
        augmented = self.augment((inputs - low) / (high - low), *when)
        return np.asarray(np.clip(low + (high - low) * augmented, low, high))

    def augment(self, inputs: np.ndarray, epoch: int, step: int, random: np.random.Generator) -> np.ndarray:
        if self.augmentation == "kumar":
            return augmentation.kumar(inputs, step, random)
        if self.augmentation == "restaged":
            return augmentation.restaged(inputs, random)
        if self.augmentation == "relit":
            return augmentation.posed(augmentation.relit(inputs, random), random, share=0.4)
        return augmentation.mild(inputs, random) if self.augmentation == "mild" else inputs


# Ameen's settings. The attack's are used only if an epsilon is given.
_AMEEN = SignRecipe(
    name="paper",
    epochs=30,
    batch_size=64,
    learning_rate=1e-3,
    schedule="constant",
    weight_decay=0.0,
    epsilon=0.0,
    norm="inf",
    steps=7,
    step_size=0.25,
    clean_share=0.0,
    validation_fraction=0.1,
    keep="last",
    seed=0,
    update="adam",
    initialisation="original",
    augmentation="none",
    unrouted_share=0.0,
    capsule_dropout=0.3,
)
# Kumar's run has no fixed end; the one with the published accuracy took about this many epochs.
_KUMAR = replace(_AMEEN, epochs=56, batch_size=50, learning_rate=1e-4, keep="best", augmentation="kumar")
_FAST = replace(
    _AMEEN,
    name="fast",
    learning_rate=0.01,
    schedule="cosine",
    steps=3,
    step_size=0.5,
    clean_share=0.2,
    keep="best",
    update="muon",
    initialisation="scaled",
    augmentation="mild",
    capsule_dropout=0.0,
)
_TUNE = replace(_FAST, name="tune", epochs=5, learning_rate=1e-3, epsilon=USUAL_EPSILON, clean_share=0.0, update="adam")
_CERTIFIED = replace(
    _TUNE,
    name="certified",
    objective=Certified(ramp=0.1, clean_weight=0.04, give_up=0.15),
    epsilon=4 / 255,
    epochs=40,
    batch_size=256,
    learning_rate=6e-3,
    keep="last",
    augmentation="relit",
)
_ROBUST = replace(
    _FAST,
    name="robust",
    objective=Lenient(give_up=0.2, clean_weight=0.1),
    epsilon=USUAL_EPSILON,
    more_threats=(Sticker(),),
    wide_signs=True,
    epochs=16,
    batch_size=192,
    learning_rate=0.025,
    weight_decay=0.1,
    sprint=True,
    step_size=1.0,
    clean_share=0.07,
    keep="last",
    augmentation="restaged",
)
RECIPES = {
    "capsnet": {
        "fast": replace(_FAST, epochs=4, learning_rate=0.03, unrouted_share=0.75),
        "paper": _KUMAR,
        "tune": _TUNE,
    },
    "lenet": {"fast": replace(_FAST, epochs=12), "paper": _AMEEN, "tune": _TUNE},
    # Muon's steps make kernels grow, and nine layers without normalisation multiply the growth. Decay checks it.
    "vgg": {"fast": replace(_FAST, epochs=16, weight_decay=0.05), "paper": replace(_AMEEN, epochs=120), "tune": _TUNE},
    "contrast": {"fast": replace(_CERTIFIED, name="fast", epochs=4), "certified": _CERTIFIED, "tune": _TUNE},
    "compact": {"fast": replace(_FAST, epochs=12), "robust": _ROBUST, "tune": _TUNE},
}
# The model that the command gives a recipe, unless it is told another. Any other model may use it too.
OWN_MODELS = {"certified": "contrast", "robust": "compact"}


def get_recipe(model: str = "capsnet", source: str | Path = "fast", **changes: Any) -> SignRecipe:
    """A model's "fast", "paper", "tune", "certified" or "robust" recipe, or a run's, with changes.

    >>> get_recipe("vgg", "paper", epsilon=8 / 255).epochs
    120
    """
    require_choice("model", model, RECIPES)
    return resolve_recipe(source, RECIPES[model] | {"certified": _CERTIFIED, "robust": _ROBUST}, changes)
