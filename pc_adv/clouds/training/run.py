"""Training a point-cloud classifier."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras

from pc_adv.backbones.base import CloudClassifier
from pc_adv.clouds.data.frames import Clouds
from pc_adv.clouds.fitting import coordinate_ball, radius_for
from pc_adv.clouds.training.recipes import RECIPES, CloudRecipe, get_recipe
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log
from pc_adv.threats.base import Threat
from pc_adv.training.run import Run, run_training
from pc_adv.victims.victim import Victim, as_victim


def threat_for_testing(recipe: CloudRecipe, clouds: Examples) -> Threat:
    """The threat that a run was trained for, or the default one if it was trained for none that PGD can search."""
    return recipe.tested_threat(clouds.shape) or coordinate_ball("inf", radius_for(clouds, None), clouds.shape[-1])


def train(
    model: keras.Model | Victim,
    training: Examples,
    test: Examples,
    recipe: CloudRecipe | str = "fast",
    *,
    out: str | Path | None = None,
    threat: Threat | None = None,
    limit: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    overwrite: bool = False,
    tune: bool = False,
    attack_limit: int | None = None,
) -> Run:
    """Train `model` in place, store it, and attack the stored weights with PGD-200. A killed run resumes.

    Args:
        model: Any Keras model or PyTorch module from clouds to logits. A `Victim` of it may declare more.
            Further columns, such as normals, are passed on unchanged.
        training: Validation is held out from these.
        recipe: One given by name has its radius scaled to the clouds' size. Any other is taken as it is.
        test: Used once, after the epoch has been chosen.
        out: The run's folder. By default a new one under `runs`.
        threat: The test attack's. By default the recipe's, or that of `audit` after plain training.
        limit: Test on a seeded sample of this size.
        callbacks: Passed to `fit`. They see `val_accuracy` and `val_robust_accuracy`.
        overwrite: Replace the run that is in `out`.
        tune: `model` is already trained. If the data has other classes, a copy with a new head is trained instead.
        attack_limit: Attack only a seeded sample of the test examples.
    """
    if len(training.shape) != 2 or training.shape[1] < 3:
        raise InputError(f"Training takes clouds of shape [points, 3], not {list(training.shape)}.")
    if isinstance(recipe, str):
        recipe = get_recipe(recipe).sized_for(training) if recipe in RECIPES else get_recipe(recipe)
    for name in ("rotate", "mirror"):
        if getattr(recipe, name) and training.shape[1] > 3:
            raise InputError(
                f"It is unknown how the columns after the third would turn with a cloud. Use `{name}=False`."
            )
    victim = as_victim(model)
    if recipe.rotate and not victim.abilities.is_ours and abs(Clouds.of(training).from_upright[1, 1]) != 1:
        raise InputError("Training turns clouds about Y, which is not this model's vertical. Use `rotate=False`.")
    model = victim.model
    fixed_points = victim.spec.fixed_length
    if fixed_points and recipe.epoch_shape(0, training.shape)[0] < fixed_points:
        log.warning(f"The model takes exactly {fixed_points} points, so every epoch trains on that many.")
        recipe = replace(recipe, coarse_share=0.0, doubled_share=0.0)
    if isinstance(model, CloudClassifier):
        architecture = model.architecture()
        name = "-".join(architecture[key].rpartition(":")[2] for key in ("backbone", "pooling") if key in architecture)
    else:
        architecture, name = {"class": type(model).__name__}, "model"
    return run_training(
        victim,
        training,
        test,
        recipe,
        architecture=architecture,
        test_threat=threat or threat_for_testing(recipe, training),
        out=None if out is None else Path(out),
        default_name=f"{name}-{recipe.name}",
        limit=limit,
        callbacks=callbacks,
        overwrite=overwrite,
        tune=tune,
        attack_limit=attack_limit,
    )
