"""Clean and robust accuracy over a data set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pc_adv.core.attacks.adaptive import adapted
from pc_adv.core.attacks.base import Attack, Outcome, classify, example_seeds, require_victim, run_attack
from pc_adv.core.attacks.estimation import SPSA
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.inspection import Inspection, inspect
from pc_adv.core.parts import Arrays, Parts, Shard, make_plan, measured
from pc_adv.core.readings import settled
from pc_adv.core.result_folders import ResultFolder
from pc_adv.core.results import ADVERSARIAL_FILE, RESULT_FILE, Result
from pc_adv.core.rounding import Rounding
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim

_PER_EXAMPLE = (
    "indices",
    "labels",
    "clean_predictions",
    "adversarial_predictions",
    "distances",
    "queries",
    "rounded_predictions",
)


def evaluate(
    victim: Victim,
    examples: Examples,
    attack: Attack | None = None,
    threat: Threat | None = None,
    *,
    seed: int = 0,
    batch_size: int = 32,
    out: str | Path | None = None,
    overwrite: bool = False,
    shard: str | None = None,
    fallbacks: Sequence[Attack] = (SPSA(),),
) -> Result:
    """Classify every example and, given an attack and a threat, attack it.

    First it settles how the data meets the model, and checks the model and its gradients. One that turns out to be
    random is attacked with averaged gradients, and judged by a vote. A defended one also meets the adaptive attacks
    that it declares, unless it is given as `victim.oblivious()`.

    Args:
        seed: With an example's position in its data set, it decides that example's random draws.
        out: A folder for `result.json` and for `adversarial.npy`, the returned inputs in the result's order.
            A killed run resumes from it.
        overwrite: Replace a result that is already in `out`.
        shard: "I/N" measures and returns that share alone, and leaves it in `out` for the `merge` command.
        fallbacks: Score-based attacks, which follow a gradient attack if some examples have no gradient.
    """
    require_victim(victim)
    if (attack is None) != (threat is None):
        raise InputError("An attack and a threat go together: give both, or neither for clean accuracy.")
    folder, share = None if out is None else ResultFolder(out), Shard.parse(shard) if shard else None
    if folder:
        folder.refuse_taken(RESULT_FILE, *([ADVERSARIAL_FILE] if attack else []), overwrite=overwrite)
    victim, examples = settled(victim, examples)
    checks_gradients = bool(attack and attack.takes_gradients and not victim.is_ours)
    seen = inspect(victim, examples, getattr(threat, "channels", None), batch_size, with_gradients=checks_gradients)
    is_blind = seen.has_blind_spots and seen.gradients != "absent"
    rounding = None
    if attack and threat:
        attack = _suited(attack, seen)
        rounding = Rounding.for_images(victim, threat, attack, examples.shape)
        attack = adapted(
            attack, victim, *_rescaled(attack, seen), *(fallbacks if is_blind and isinstance(threat, NormBall) else ())
        )

    def measure(batch: Examples) -> Arrays:
        inputs, labels = batch.inputs(), batch.labels
        if attack is None or threat is None:
            return {"clean_predictions": classify(victim, inputs, labels)}
        outcome = run_attack(attack, victim, threat, inputs, labels, seed=seed, indices=batch.indices)
        arrays = as_arrays(outcome)
        if rounding:
            seeds = example_seeds(seed, batch.indices)
            arrays["rounded_predictions"] = rounding.predictions(
                inputs, labels, seeds, outcome.adversarial, outcome.predictions
            )
        return arrays

    settings = {"threat": threat and threat.describe(), "attack": attack and attack.describe(), "seed": seed}
    plan = make_plan("evaluate", victim, examples, settings, batch_size, hides_gradients=is_blind)
    title, path = "Attacking" if attack else "Classifying", folder.path if folder else None
    with measured(plan, examples, measure, title, path, share, overwrite) as parts:
        return result_of(parts, None if share else folder)


def _suited(attack: Any, seen: Inspection) -> Attack:
    """The attack as it can work on this model."""
    if seen.gradients == "misleading":
        raise InputError(
            "The model's gradient does not point uphill, so a gradient attack would prove nothing. Look for a custom "
            "gradient or a stop_gradient. Or run audit, which also attacks without gradients."
        )
    if seen.gradients == "straight-through" and hasattr(attack, "straight_through"):
        attack = replace(attack, straight_through=True)
    suited: Attack = attack.for_classes(seen.classes)
    return suited


def _rescaled(attack: Any, seen: Inspection) -> list[Attack]:
    """The same attack on logits of a usual spread, if the model's are not."""
    is_hurt = seen.has_odd_scale and getattr(attack, "loss", None) == "cross-entropy"
    return [replace(attack, loss="scaled-cross-entropy")] if is_hurt else []


def as_arrays(outcome: Outcome) -> Arrays:
    """An outcome under the names that a part stores it by."""
    return {
        "clean_predictions": outcome.clean_predictions,
        "adversarial_predictions": outcome.predictions,
        "distances": outcome.distances,
        "queries": outcome.queries,
        "adversarial_inputs": outcome.adversarial,
    }


def result_of(parts: Parts, folder: ResultFolder | None) -> Result:
    """The parts' result. Given a folder, it replaces the one there."""
    columns = parts.columns()
    per_example = {name: columns[name] for name in _PER_EXAMPLE if name in columns}
    result = Result(settings=parts.settings, seconds=round(float(columns["seconds"].sum()), 1), **per_example)
    if folder:
        folder.clear()
        with folder.writing():
            if result.adversarial_predictions is not None:
                parts.write_inputs("adversarial_inputs", folder.path / ADVERSARIAL_FILE)
            result.save(folder.path)
    return result
