"""The one place where attacks run. It checks their input, enforces the threat and judges success."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.goals import Goal
from pc_adv.attacks.tasks import Task
from pc_adv.attacks.triage import Reach, Triage
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, require_count
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim

MISCLASSIFIED, UNBROKEN = -1, -2  # In `broken_by`, which otherwise holds an attack's position.


@dataclass(frozen=True)
class Outcome:
    """Attacks on one batch. Every array but `seconds` has one row for each example.

    Attributes:
        adversarial: The returned inputs, inside the threat. One that was misclassified anyway is unchanged.
        clean_predictions: The model's labels for the clean inputs.
        predictions: Its labels for `adversarial`, from a fresh, plain forward pass.
        success: Whether `predictions` is wrong or, given a goal, is wrong and the target.
        distances: The size of each change, as the threat measures it.
        queries: Model runs that the searches spent.
        broken_by: The position of the attack that succeeded; -1 if none was needed, and -2 if none did.
        tried: Whether each attack ran on the example, `[batch, attacks]`.
        seconds: The time that each attack took.
    """

    adversarial: np.ndarray
    clean_predictions: np.ndarray
    predictions: np.ndarray
    success: np.ndarray
    distances: np.ndarray
    queries: np.ndarray
    broken_by: np.ndarray
    tried: np.ndarray
    seconds: np.ndarray


def run_attack(
    attack: Attack,
    victim: Victim,
    threat: Threat,
    inputs: np.ndarray,
    labels: np.ndarray,
    *,
    goal: Goal | None = None,
    seed: int = 0,
    indices: np.ndarray | None = None,
) -> Outcome:
    """Attack one batch with exactly this attack.

    Args:
        inputs: `[batch, ...]`, as the victim takes them.
        labels: The true classes, `[batch]`.
        goal: The class to reach. By default any wrong class is a success.
        indices: The examples' positions in their data set. With `seed`, they decide the random numbers.
    """
    return attack_in_turn([attack], victim, *make_task(victim, threat, inputs, labels, goal, seed, indices))


def make_task(
    victim: Victim,
    threat: Threat,
    inputs: np.ndarray,
    labels: np.ndarray,
    goal: Goal | None = None,
    seed: int = 0,
    indices: np.ndarray | None = None,
) -> tuple[Task, np.ndarray]:
    """The task of a whole batch, and the model's labels for it."""
    inputs, labels = np.asarray(inputs, np.float32), np.asarray(labels)
    clean = classify(victim, inputs, labels)
    if not isinstance(threat, Threat):
        raise InputError(f"Expected a threat, such as pc_adv.LinfBall(0.05), not {threat!r}.")
    seeds = example_seeds(seed, np.arange(len(inputs)) if indices is None else indices)
    targets = goal.among(victim.logits(inputs), victim.spec.class_names) if goal else None
    queries = np.zeros(len(inputs), np.int64)
    return Task(Access(victim), threat, inputs, labels.astype(np.int32), targets, seeds, queries), clean


def require_applicable(victim: Victim, threat: Threat, examples: Examples) -> None:
    """Raise the threat's own `InputError` if it cannot change these examples for this model."""
    make_task(victim, threat, examples.inputs(slice(1)), examples.labels[:1])[0].start()


def attack_in_turn(
    attacks: Sequence[Attack],
    victim: Victim,
    task: Task,
    clean: np.ndarray,
    streams: Sequence[int] = (),
    proven: np.ndarray | bool = False,
    reaches: Sequence[Reach | None] = (),
) -> Outcome:
    """Each attack gets the examples that all before it have left. One that holds keeps the first attack's try.

    `clean` has the victim's labels before any attack. An attack with a stream other than 0 gets seeds of its own, and
    one with a reach only the examples that `Triage` gives it. Examples that are `proven` are left alone.
    """
    parameters, predictions, seconds = task.start(), clean.copy(), np.zeros(len(attacks))
    broken_by, queries = np.where(clean == task.labels, UNBROKEN, MISCLASSIFIED), np.zeros(len(clean), np.int64)
    triage, tried = Triage(task) if any(reaches) else None, np.zeros((len(clean), len(attacks)), bool)
    task = replace(task, hopeless=triage.hopeless) if triage else task
    for number, (attack, stream, reach) in enumerate(zip_longest(attacks, streams, reaches)):
        attack.check(task)
        waiting = np.flatnonzero((broken_by == UNBROKEN) & ~(task.is_reached(clean) | proven))
        if not len(waiting):
            continue
        started = time.perf_counter()
        for rows in triage.waves(waiting, reach) if triage and reach else [waiting]:
            own = replace(task.rows(rows), seeds=task.seeds[rows] ^ np.int32(stream or 0))
            found = _allowed(attack, own, attack.search(replace(own, inputs=own.inputs.copy())))
            answers = task.threat.classify(victim.predictions, changed := own.apply(found), victim.spec.shape)
            if triage:
                triage.note(rows, changed)
            is_reached = own.is_reached(answers)
            kept = is_reached | (number == 0 and task.targets is None)
            parameters[rows[kept]], predictions[rows[kept]] = found[kept], answers[kept]
            queries[rows] += own.queries
            broken_by[rows[is_reached]], tried[rows, number] = number, True
            seconds[number] = time.perf_counter() - started
    success, sizes = task.is_reached(predictions) & (predictions != task.labels), task.sizes(parameters)
    return Outcome(task.apply(parameters), clean, predictions, success, sizes, queries, broken_by, tried, seconds)


def adaptive_attacks(attack: Attack, victim: Victim) -> list[Attack]:
    """What an attacker who knows the victim's defence tries after this attack."""
    defence = None if victim.attacker.is_oblivious else victim.abilities.defence
    return [*defence.adaptive_attacks(attack)] if defence else []


def example_seeds(seed: int, indices: np.ndarray) -> np.ndarray:
    """A seed for each example, `[batch, 2]`, so that its random numbers do not depend on its batch."""
    require_count("`seed`", seed, minimum=0)
    return np.stack([np.random.SeedSequence([seed, index]).generate_state(2) >> 1 for index in indices]).astype("int32")


def require_victim(victim: object) -> None:
    """Refuse a bare model, which does not say what its outputs are or which inputs are legal."""
    if not isinstance(victim, Victim):
        raise InputError(
            f"Expected a Victim, not a {type(victim).__name__}. "
            "Wrap a model in pc_adv.Victim, or open a name or a path with load_victim."
        )


def classify(victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The victim's labels for a batch, after checking that the true ones are among its classes."""
    require_victim(victim)
    if len(inputs) == 0 or labels.shape != (len(inputs),) or labels.dtype.kind not in "iu":
        raise InputError(
            f"Expected a batch of inputs and one integer label for each, "
            f"but got {len(inputs)} inputs and {labels.dtype} labels of shape {labels.shape}."
        )
    predictions = victim.predictions(inputs)
    if labels.min() < 0 or labels.max() >= victim.spec.classes:
        raise InputError(
            f"The labels run from {labels.min()} to {labels.max()}, but the model's classes are 0 to "
            f"{victim.spec.classes - 1}. Use data with the model's classes."
        )
    return predictions


def _allowed(attack: Attack, task: Task, proposed: np.ndarray) -> np.ndarray:
    start = task.start()
    if np.shape(proposed) != start.shape:
        raise InputError(f"{attack.name} must return parameters of shape {start.shape}, not {np.shape(proposed)}.")
    return task.project(np.where(np.isfinite(proposed), proposed, start) if task.threat.is_continuous else proposed)
