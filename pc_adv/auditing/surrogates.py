"""Choosing the surrogates of an audit, and how the audited model's inputs reach each."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np

from pc_adv.attacks.access import Access
from pc_adv.attacks.transfer import Bridge, Surrogate
from pc_adv.auditing.domains import Domain
from pc_adv.data.examples import Examples, class_positions
from pc_adv.evaluation.readings import least_plausible_accuracy
from pc_adv.support.errors import InputError
from pc_adv.victims.victim import AnyModel, Victim, as_victim

_SAMPLE, _BATCH = 96, 32


def surrogates_for(
    domain: Domain, victim: Victim, examples: Examples, given: Mapping[str, AnyModel], *, are_needed: bool
) -> list[Surrogate]:
    """The given ones. Without any, and if some `are_needed`, the shipped models that know these classes."""
    names, known = victim.spec.class_names, domain.shipped_classes
    suit = victim.spec.classes == len(known) or (names and class_positions(names, known).min() >= 0)
    models = given or {name: domain.load_victim(name) for name in domain.shipped_surrogates if are_needed and suit}
    sample = examples.sample(_SAMPLE)
    return [_fitted(domain, name, as_victim(model), victim, sample) for name, model in models.items()]


def _fitted(domain: Domain, name: str, model: Victim, victim: Victim, sample: Examples) -> Surrogate:
    """With the bridge and the classes under which it is most often right, or else tells the labels apart best."""

    def answers_by(bridge: Bridge) -> np.ndarray:
        batches = map(sample.inputs, sample.batches(_BATCH))
        return np.concatenate([Access(model, bridge).logits(batch, fast=False).argmax(axis=1) for batch in batches])

    try:
        answers = {bridge: answers_by(bridge) for bridge in domain.bridges(victim, sample, model)}
    except InputError as error:
        raise InputError(f"The surrogate {name} does not take this data. {error}") from error
    if not model.abilities.gradient:
        raise InputError(f"The surrogate {name} has no gradient. {model.abilities.no_gradient} Choose another.")
    pairs = product(answers, _orders(model, victim))
    trials = [(np.mean(answers[bridge] == classes[sample.labels]), bridge, classes) for bridge, classes in pairs]
    if trials and (best := max(trials, key=lambda trial: trial[0]))[0] >= least_plausible_accuracy(model.spec.classes):
        return Surrogate(name, model, *best[1:])
    from sklearn.metrics import adjusted_mutual_info_score as information

    return Surrogate(name, model, max(answers, key=lambda bridge: information(sample.labels, answers[bridge])), None)


def _orders(model: Victim, victim: Victim) -> Iterator[np.ndarray]:
    own, theirs = model.spec.class_names, victim.spec.class_names
    if own and theirs and (positions := class_positions(theirs, own)).min() >= 0:
        yield positions.astype(np.int32)
    if model.spec.classes == victim.spec.classes:
        yield np.arange(model.spec.classes, dtype=np.int32)
