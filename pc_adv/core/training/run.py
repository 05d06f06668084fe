"""A whole run: train, store the model, measure the stored weights on the test set, and write the card."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras

from pc_adv.core import backend, environment
from pc_adv.core.attacks.base import classify
from pc_adv.core.cards import card_figures, identity
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.files import write_json
from pc_adv.core.keras_files import save_compact, source_file
from pc_adv.core.results import Result
from pc_adv.core.terminal import tell
from pc_adv.core.threats import NormBall
from pc_adv.core.training.heads import with_head_for
from pc_adv.core.training.loop import fit
from pc_adv.core.training.recipe import Recipe
from pc_adv.core.training.workers import open_run
from pc_adv.core.victims import Victim


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        folder: Where it is stored. Commands take it as a MODEL.
        card: The content of its `card.json`.
        history: One row of metrics for each epoch.
        result: PGD-200 on the test set, or on the sample of it that the card names, on the stored weights.
    """

    folder: Path
    card: dict[str, Any]
    history: list[dict[str, float]]
    result: Result


def run_training(
    victim: Victim,
    training: Examples,
    test: Examples,
    recipe: Recipe,
    *,
    architecture: dict[str, Any],
    test_threat: NormBall,
    out: Path | None,
    default_name: str,
    limit: int | None,
    callbacks: Sequence[keras.callbacks.Callback],
    overwrite: bool,
    attack_limit: int | None = None,
    tune: bool = False,
) -> Run:
    """Train the victim's Keras model in place; it ends with exactly the weights that are stored and measured.

    Clean accuracy is measured on `limit` test examples, and PGD-200 on `attack_limit` of those. With `tune` the
    model is a trained one: the run records its hash and, if the data has other classes, trains a copy with a new head.
    """
    if not isinstance(victim.model, keras.Model):
        raise InputError("Only a Keras model can be trained. Give its .keras file or its run folder.")
    source = source_file(victim.model)
    if tune:
        architecture = architecture | {"from": victim.sha256}
        with backend.Replicas(victim.model).scope():
            victim = with_head_for(victim, training, recipe.seed)
    model: keras.Model = victim.model
    training, test = training.relabelled(victim.class_names), test.relabelled(victim.class_names)
    test = test.sample(limit, recipe.seed)
    _check_fit(victim, training, test)
    fitted, validation = training.split(recipe.validation_fraction, recipe.seed)
    data = training.describe()
    settings = {"recipe": asdict(recipe), "model": architecture, "data": data}
    replicas = backend.Replicas(model)
    _check_batches(len(fitted), recipe, replicas.count)
    with open_run(replicas, out, Path("runs", default_name), settings, overwrite, source) as (folder, path):
        environment.announce_device()
        tell(f"Training on {len(fitted):,} examples of {training.name}, validating on {len(validation):,}: {path}")
        if replicas.count > 1:
            tell(f"Each batch is spread over {replicas.count} replicas.")

        state = fit(victim, fitted, validation, recipe, folder, replicas, callbacks)
        write_json(folder.history, {"epochs": state.history})
        save_compact(model, folder.model)
        model.load_weights(folder.model)

        attacked = test.sample(attack_limit, recipe.seed)
        kept = f"Kept epoch {state.kept_epoch} as {path / folder.model.name}"
        tell(f"{kept}. Attacking {len(attacked):,} test examples with PGD-200.")
        figures, result = card_figures(victim, test, attacked, test_threat, recipe.seed)
        result.save(folder.path)
        card = {
            "domain": recipe.domain,
            "model": {**architecture, **_interface(victim), **identity(victim)},
            **figures,
            "recipe": asdict(recipe),
            "kept_epoch": state.kept_epoch,
            "data": {**data, "validation_examples": len(validation), "test": test.describe()},
            "hardware": environment.hardware(),
            "replicas": replicas.count,
            "training_seconds": round(sum(row["seconds"] for row in state.history)),
            "versions": environment.versions(),
            "terms": training.terms or "Those of the data that it was trained on.",
        }
        write_json(folder.card, card)
    return Run(path, card, state.history, result)


def _interface(victim: Victim) -> dict[str, Any]:
    """What was declared of the model that its file does not say. `load_victim` reads it back from the card."""
    declared, own = (
        {
            "outputs": one.outputs,
            "bounds": one.bounds and list(one.bounds),
            "class_names": one.class_names and list(one.class_names),
        }
        for one in (victim, Victim(victim.model))
    )
    return {name: value for name, value in declared.items() if value != own[name]}


def _check_fit(victim: Victim, training: Examples, test: Examples) -> None:
    """Find now, and not after hours of training, what would stop the run at its end."""
    if training.labels.min() == training.labels.max():
        raise InputError(f"{training.name} has only one class. A classifier needs at least two.")
    victim.predictions(training.sample(16).inputs())  # They show the kind of its scores, on which the loss depends.
    for examples in (training, test):
        highest = examples.labels.argmax(axis=0, keepdims=True)
        classify(victim, examples.inputs(highest), examples.labels[highest])
        for batch in examples.batches(256):
            victim.check_inputs(examples.inputs(batch))


def _check_batches(examples: int, recipe: Recipe, replicas: int) -> None:
    smallest = examples // math.ceil(examples / recipe.batch_size)
    if replicas > 1 and smallest < 2 * replicas:
        raise InputError(
            f"A batch of {smallest} leaves some of the {replicas} replicas fewer than the two examples that batch "
            "normalisation needs. Raise --batch-size, which counts the examples of all replicas together."
        )
