"""Clean and robust accuracy over a data set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.attacks.base import Attack
from pc_adv.attacks.estimation import SPSA
from pc_adv.attacks.goals import Goal
from pc_adv.attacks.gradient import GradientAttack
from pc_adv.attacks.pgd import ANNEALED, PGD
from pc_adv.attacks.running import adaptive_attacks, attack_in_turn, classify, make_task, require_victim
from pc_adv.attacks.tasks import Task
from pc_adv.certification.proofs import proven
from pc_adv.data.examples import Examples
from pc_adv.evaluation.batches import as_arrays, make_plan, measured, result_of
from pc_adv.evaluation.corruptions import corrupted_predictions
from pc_adv.evaluation.inspection import Inspection, inspect
from pc_adv.evaluation.readings import settled
from pc_adv.evaluation.rounding import rounded_predictions
from pc_adv.results.descriptions import describe_attack
from pc_adv.results.journal import first_difference
from pc_adv.results.measurements import PAPER_ATTACK
from pc_adv.results.parts import Arrays, Shard
from pc_adv.results.result import ADVERSARIAL_FILE, CERTIFIED_FILE, RESULT_FILE, Result
from pc_adv.results.result_folders import ResultFolder
from pc_adv.support.errors import InputError
from pc_adv.threats.base import Threat
from pc_adv.threats.corruptions import Corruptions
from pc_adv.victims.victim import AnyModel, Victim, as_victim

QUICKEST = replace(ANNEALED, steps=10)


@dataclass(frozen=True, kw_only=True)
class _NoAttack(Attack):
    name, title, threats = "none", "None", Threat

    def search(self, task: Task) -> np.ndarray:
        return task.start()


def evaluate(
    victim: Victim,
    examples: Examples,
    attack: Attack | None = None,
    threat: Threat | None = None,
    *,
    goal: Goal | None = None,
    seed: int = 0,
    batch_size: int = 32,
    out: str | Path | None = None,
    overwrite: bool = False,
    shard: str | None = None,
    fallbacks: Sequence[Attack] = (SPSA(),),
    prove: bool = False,
) -> Result:
    """Classify every example and, given an attack and a threat, attack it. Corruptions need no attack.

    First it settles how the data meets the model, and checks the model and its gradients. One that turns out to be
    random is attacked with averaged gradients, and judged by a vote. A defended one also meets the adaptive attacks
    that it declares, unless it is given as `victim.oblivious()`.

    Args:
        goal: The class to reach. By default any wrong class is a success.
        seed: With an example's position in its data set, it decides that example's random numbers.
        out: A folder for `result.json` and for `adversarial.npy`, the returned inputs in the result's order.
            A killed run resumes from it.
        overwrite: Replace a result that is already in `out`.
        shard: "I/N" measures and returns that share alone, and leaves it in `out` for the `merge` command.
        fallbacks: Score-based attacks, which follow a gradient attack if some examples have no gradient.
        prove: Certify each example first, and attack only the others. That is what `certify` does.
    """
    require_victim(victim)
    if isinstance(threat, Corruptions):
        if attack or prove or goal:
            raise InputError("Corruptions come by chance, so they take no `attack`, no `target` and no proof.")
    elif (attack is None) != (threat is None):
        raise InputError("An attack and a threat go together: give both, or neither for clean accuracy.")
    folder, share = None if out is None else ResultFolder(out), Shard.parse(shard) if shard else None
    if folder:
        folder.refuse_taken(
            RESULT_FILE, *[ADVERSARIAL_FILE] * bool(attack), *[CERTIFIED_FILE] * prove, overwrite=overwrite
        )
    victim, examples = settled(victim, examples)
    threat = threat.fitted_to(victim, examples) if isinstance(threat, Threat) else threat
    if prove and threat:
        proven(victim, threat, examples.inputs(slice(1)), examples.labels[:1])  # It refuses now, if at all.
    checks_gradients = bool(attack and attack.needs_gradient and not victim.abilities.is_ours)
    seen = inspect(victim, examples, threat, batch_size, with_gradients=checks_gradients)
    is_blind = seen.has_blind_spots and seen.gradients != "absent"
    attacks = _adapted(attack, victim, seen) if attack else []
    attacks += fallbacks if is_blind and threat and threat.is_continuous else ()

    def measure(batch: Examples) -> Arrays:
        if threat is None:
            return {"clean_predictions": classify(victim, batch.inputs(), batch.labels)}
        if isinstance(threat, Corruptions):
            return corrupted_predictions(victim, threat, seed, batch)
        task, clean = make_task(victim, threat, batch.inputs(), batch.labels, goal, seed, batch.indices)
        proofs = {"certified": proven(victim, threat, task.inputs, task.labels)} if prove else {}
        outcome = attack_in_turn(attacks, victim, task, clean, proven=proofs.get("certified", False))
        return as_arrays(outcome) | proofs | rounded_predictions(attacks[0], victim, task, outcome)

    first, *then = [own.describe() for own in attacks] or [{}]
    described = (first | {"then": then} if then else first) or None
    settings: dict[str, Any] = {"threat": threat and threat.describe(), "attack": described, "seed": seed}
    settings |= {"goal": goal.describe(victim)} if goal and attack else {}
    if isinstance(threat, Corruptions) and examples.name in threat.baselines:
        settings["baseline"] = dict(threat.baselines[examples.name])
    plan = make_plan(
        "certify" if prove else "evaluate", victim, examples, settings, batch_size, hides_gradients=is_blind
    )
    with measured(plan, examples, measure, folder, share, overwrite) as parts:
        return result_of(parts, None if share else folder)


def certify(
    model: AnyModel, examples: Examples, threat: Threat, attack: Attack | None = None, **options: Any
) -> Result:
    """Prove for each example, if that can be done, that nothing within the threat changes its answer.

    The result's `certified` says which are proven. `attack` runs on the others, and those that it cannot break are
    undecided. By default it is 10 steps of PGD, through the model's own smooth pass if it has one, and none for dropped
    points. The other arguments are those of `evaluate`. A model that cannot be bounded raises `InputError`.
    """
    victim = as_victim(model)
    short = replace(QUICKEST, surrogate="smooth") if "smooth" in victim.abilities.surrogates else QUICKEST
    attack = attack or (short if getattr(threat, "is_continuous", True) else _NoAttack())
    return evaluate(victim, examples, attack, threat, prove=True, **options)


def attack_name(described: dict[str, Any]) -> str:
    """What cards and the leaderboard call a result's attack. The paper's may have been followed by adaptive ones."""
    differs = first_difference(described | {"then": None}, PGD().describe())
    return describe_attack(described) if differs else PAPER_ATTACK


def _adapted(attack: Attack, victim: Victim, seen: Inspection) -> list[Attack]:
    """The attack as it can work on this model, then any that aim at its defence, then one for very steep logits."""
    if seen.gradients == "misleading":
        raise InputError(
            "The model's gradient does not point uphill, so a gradient attack would prove nothing. Look for a custom "
            "gradient or a stop_gradient. Or run audit, which also attacks without gradients."
        )
    attack = attack.suited_to(seen.classes, straight_through=seen.gradients == "straight-through")
    attacks = [attack, *adaptive_attacks(attack, victim)]
    if seen.has_odd_scale and isinstance(attack, GradientAttack) and attack.loss == "cross-entropy":
        attacks.append(replace(attack, loss="scaled-cross-entropy"))
    return attacks
