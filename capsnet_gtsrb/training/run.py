"""Training a sign classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from capsnet_gtsrb.models.base import SignClassifier
from capsnet_gtsrb.models.capsnet import CapsuleNet
from capsnet_gtsrb.models.compact_net import CompactNet
from capsnet_gtsrb.models.contrast_net import ContrastNet
from capsnet_gtsrb.models.convnets import LeNet, VGGNet
from capsnet_gtsrb.training.recipes import SignRecipe, get_recipe, usual_ball
from capsnet_gtsrb.viewing import bounded
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, first_line, require_choice
from pc_adv.training.run import Run, run_training
from pc_adv.victims.victim import Victim

MODELS: dict[str, type[SignClassifier]] = {
    model.kind: model for model in (CapsuleNet, LeNet, VGGNet, ContrastNet, CompactNet)
}
# PGD-200 on all of GTSRB's test set would take the CapsuleNet longer than its training.
_ATTACKED_EXAMPLES = 200


def build_model(kind: str, classes: int | Sequence[str], recipe: SignRecipe, **options: Any) -> SignClassifier:
    """A new model whose initial weights depend only on the recipe."""
    require_choice("model", kind, MODELS)
    keras.utils.set_random_seed(recipe.seed)
    if kind == CapsuleNet.kind:
        options = {"dropout": recipe.capsule_dropout} | options
    try:
        return MODELS[kind](classes, initialisation=recipe.initialisation, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot build {kind} with {options}: {first_line(error)}.") from error


def kind_of(model: object) -> str | None:
    """The name of one of our models, or None for someone else's."""
    return model.kind if isinstance(model, SignClassifier) else None


def train(
    model: keras.Model | Victim | str,
    training: Examples,
    test: Examples,
    recipe: SignRecipe | str = "fast",
    *,
    out: str | Path | None = None,
    limit: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    overwrite: bool = False,
    tune: bool = False,
) -> Run:
    """Train, store the model, and measure the stored weights. A killed run resumes.

    Clean accuracy is measured on all of `test`, and PGD-200 on a sample of 200, at the recipe's epsilon or 8/255.

    Args:
        model: "capsnet", "lenet", "vgg", "contrast" or "compact", or any Keras model or PyTorch module from images in
            [0, 1] to logits, trained in place. A `Victim` of it may declare other outputs and bounds, a `mean` and a
            `std`.
        training: Validation is held out from these, by whole tracks where they are known.
        test: Used once, after the epoch has been chosen.
        recipe: A name means that model's recipe; for a model that is not ours, VGGNet's.
        out: The run's folder. By default a new one under `runs`.
        limit: Test on a seeded sample of this size.
        callbacks: Passed to `fit`. They see `val_accuracy`.
        overwrite: Replace the run that is in `out`.
        tune: `model` is already trained. If the data has other classes, a copy with a new head is trained instead.
    """
    kind = model if isinstance(model, str) else kind_of(bounded(model).model)
    recipe = get_recipe(kind or "vgg", recipe) if isinstance(recipe, str) else recipe
    victim = bounded(build_model(model, training.classes, recipe) if isinstance(model, str) else model)
    trained: Any = victim.model
    return run_training(
        victim,
        training,
        test,
        recipe,
        architecture={"kind": kind, "options": trained.options()} if kind else {"class": type(trained).__name__},
        test_threat=recipe.tested_threat(training.shape) or usual_ball(victim),
        out=None if out is None else Path(out),
        default_name=f"{kind or 'model'}-{recipe.name}",
        limit=limit,
        callbacks=callbacks,
        overwrite=overwrite,
        attack_limit=_ATTACKED_EXAMPLES,
        tune=tune,
    )
