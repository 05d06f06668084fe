"""A whole run: train, store the model, measure the stored weights on the test set, and write the card."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from pc_adv import backend
from pc_adv.attacks.running import classify
from pc_adv.backend import environment
from pc_adv.backend.keras_files import source_file
from pc_adv.certification.proofs import proven
from pc_adv.data.examples import Examples
from pc_adv.results.result import Result
from pc_adv.support.errors import InputError
from pc_adv.support.extras import is_torch_module
from pc_adv.support.terminal import counted, log
from pc_adv.threats.base import Threat
from pc_adv.training.cards import first_measurements, proof_measurement, write_card
from pc_adv.training.heads import with_head_for
from pc_adv.training.loop import fit
from pc_adv.training.objectives import Certified
from pc_adv.training.recipe import Recipe
from pc_adv.training.trainer import ClassifierTrainer
from pc_adv.training.workers import open_run
from pc_adv.victims.victim import Victim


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
    test_threat: Threat,
    out: Path | None,
    default_name: str,
    limit: int | None,
    callbacks: Sequence[keras.callbacks.Callback],
    overwrite: bool,
    attack_limit: int | None = None,
    tune: bool = False,
) -> Run:
    """Train the victim's model in place; it ends with exactly the weights that are stored and measured.

    Clean accuracy is measured on `limit` test examples, and PGD-200 on `attack_limit` of those. With `tune` the
    model is a trained one: the run records its hash and, if the data has other classes, trains a copy with a new head.
    """
    kind = _trainer_for(victim)
    source = source_file(victim.model)
    if tune:
        architecture = architecture | {"from": victim.describe()["sha256"]}
        with _replicas(victim).scope():
            victim = with_head_for(victim, training, recipe.seed)
    training, test = training.relabelled(victim.spec.class_names), test.relabelled(victim.spec.class_names)
    test = test.sample(limit, recipe.seed)
    _check_fit(victim, training, test)
    recipe, test_threat = recipe.fitted_to(victim, training), test_threat.fitted_to(victim, training)
    proving = recipe.threats_for(training.shape) if isinstance(recipe.objective, Certified) else []
    for threat in proving:
        proven(victim, threat, training.inputs(slice(1)), training.labels[:1])  # It refuses now, if at all.
    fitted, validation = training.split(recipe.validation_fraction, recipe.seed)
    data = training.describe()
    settings = {"recipe": recipe.describe(), "model": architecture, "data": data}
    replicas = _replicas(victim)
    _check_batches(len(fitted), recipe, replicas.count)
    with open_run(replicas, out, Path("runs", default_name), settings, overwrite, source) as (folder, path):
        environment.announce_device()
        log.info(f"Training on {len(fitted):,} examples of {training.name}, validating on {len(validation):,}: {path}")
        if replicas.count > 1:
            log.info(f"Each batch is spread over {replicas.count} replicas.")

        with replicas.scope():
            trainer = kind(victim, recipe, fitted, validation)
        state, attacked = fit(trainer, folder, callbacks), test.sample(attack_limit, recipe.seed)
        examples = counted(len(attacked), "test example")
        log.info(f"Kept epoch {state.kept_epoch} in {path}. Attacking {examples} with PGD-200.")
        measurements, result = first_measurements(victim, test, attacked, test_threat, recipe.seed)
        measurements += [proof_measurement(victim, test, threat) for threat in proving]
        result.save(folder.path)
        facts: dict[str, Any] = settings | {"model": architecture | _interface(victim), "terms": training.terms}
        facts["data"] = data | {"validation_examples": len(validation), "test": test.describe()}
        facts |= {"kept_epoch": state.kept_epoch, "replicas": replicas.count, "training_seconds": state.seconds}
        card = write_card(folder.path, recipe.domain, trainer.network, measurements, **facts)
    return Run(path, card, state.history, result)


def _trainer_for(victim: Victim) -> type[ClassifierTrainer]:
    if victim.abilities.training:
        return ClassifierTrainer
    if is_torch_module(victim.model) and not victim.abilities.defence:
        from pc_adv.training.torch_trainer import TorchTrainer

        return TorchTrainer
    raise InputError(
        "Only a Keras model or a PyTorch module can be trained, with any defence built in. "
        "A Keras model must also do any `mean`, `std` or `channels_first` itself."
    )


def _replicas(victim: Victim) -> backend.Replicas:
    """A PyTorch module trains on the one device that it is on."""
    return backend.Replicas(victim.model if victim.abilities.training else keras.Sequential())


def _interface(victim: Victim) -> dict[str, Any]:
    """What is known of the model that its file does not say. `load_victim` reads it back from the card."""
    declared, own, described = vars(victim.spec), vars(Victim(victim.model).spec), victim.describe()
    names = ("outputs", "bounds", "class_names", "points", "sampling")
    facts = {name: declared[name] for name in names if declared[name] != own[name]}
    return facts | {name: described[name] for name in ("sha256", "feed", "output") if name in described}


def _check_fit(victim: Victim, training: Examples, test: Examples) -> None:
    """Find now, and not after hours of training, what would stop the run at its end."""
    if training.labels.min() == training.labels.max():
        raise InputError(f"{training.name} has only one class. A classifier needs at least two.")
    victim.predictions(training.sample(16).inputs())  # They show the kind of its scores, on which the loss depends.
    for examples in (training, test):
        highest = examples.labels.argmax(axis=0, keepdims=True)
        classify(victim, examples.inputs(highest), examples.labels[highest])
        for batch in examples.batches(256):
            victim.spec.checked(examples.inputs(batch))


def _check_batches(examples: int, recipe: Recipe, replicas: int) -> None:
    smallest = examples // math.ceil(examples / recipe.batch_size)
    if recipe.more_threats and smallest < 2 * replicas * (1 + len(recipe.more_threats)):
        raise InputError(
            f"A batch of {smallest} leaves some of the threats fewer than two examples. Raise `batch_size`."
        )
    if replicas > 1 and smallest < 2 * replicas:
        raise InputError(
            f"A batch of {smallest} leaves some of the {replicas} replicas fewer than the two examples that batch "
            "normalisation needs. Raise `batch_size`, which counts the examples of all replicas together."
        )
