"""Clean and robust accuracy over a data set."""

from pathlib import Path

from pc_adv.core.attacks.adaptive import adapted
from pc_adv.core.attacks.base import Attack, Outcome, classify, require_victim, run_attack
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.files import remove
from pc_adv.core.parts import PARTS_FOLDER, Arrays, Parts, Shard, has_parts, make_plan, measured
from pc_adv.core.results import ADVERSARIAL_FILE, AUDIT_FILE, REPORT_FILE, RESULT_FILE, Result
from pc_adv.core.threats import Threat
from pc_adv.core.victims import Victim

_PER_EXAMPLE = ("indices", "labels", "clean_predictions", "adversarial_predictions", "distances", "queries")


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
) -> Result:
    """Classify every example and, given an attack and a threat, attack it.

    Where both the model and the data name their classes, labels are matched by name. A model that turns out to be
    random is attacked with averaged gradients, and judged by a vote. A defended one also meets the adaptive attacks
    that it declares, unless it is given as `victim.oblivious()`.

    Args:
        seed: With an example's position in its data set, it decides that example's random draws.
        out: A folder for `result.json` and for `adversarial.npy`, the returned inputs in the result's order.
            A killed run resumes from it.
        overwrite: Replace a result that is already in `out`.
        shard: "I/N" measures and returns that share alone, and leaves it in `out` for the `merge` command.
    """
    require_victim(victim)
    if (attack is None) != (threat is None):
        raise InputError("An attack and a threat go together: give both, or neither for clean accuracy.")
    folder, share = None if out is None else Path(out), Shard.parse(shard) if shard else None
    refuse_finished(folder, overwrite)
    examples = examples.relabelled(victim.class_names)
    victim.detect_randomness(examples.inputs(slice(2)))
    attack = attack and adapted(attack, victim)

    def measure(batch: Examples) -> Arrays:
        if attack is None or threat is None:
            return {"clean_predictions": classify(victim, batch.inputs(), batch.labels)}
        return as_arrays(
            run_attack(attack, victim, threat, batch.inputs(), batch.labels, seed=seed, indices=batch.indices)
        )

    settings = {"threat": threat and threat.describe(), "attack": attack and attack.describe(), "seed": seed}
    plan = make_plan("evaluate", victim, examples, settings, batch_size)
    with measured(plan, examples, measure, "Attacking" if attack else "Classifying", folder, share, overwrite) as parts:
        return result_of(parts, None if share else folder)


def as_arrays(outcome: Outcome) -> Arrays:
    """An outcome under the names that a part stores it by."""
    return {
        "clean_predictions": outcome.clean_predictions,
        "adversarial_predictions": outcome.predictions,
        "distances": outcome.distances,
        "queries": outcome.queries,
        "adversarial_inputs": outcome.adversarial,
    }


def refuse_finished(folder: Path | None, overwrite: bool) -> None:
    """Stop before any work if the folder holds a result that the user has not asked to replace."""
    if folder and not overwrite:
        is_unfinished = has_parts(folder / PARTS_FOLDER)  # They go only when every file is written.
        if not is_unfinished and any((folder / name).exists() for name in (RESULT_FILE, ADVERSARIAL_FILE, REPORT_FILE)):
            raise InputError(f"{folder} already holds a result. Choose another --out, or pass --overwrite.")


def result_of(parts: Parts, folder: Path | None) -> Result:
    """The parts' result. Given a folder, it replaces the one there."""
    columns = parts.columns()
    per_example = {name: columns[name] for name in _PER_EXAMPLE if name in columns}
    result = Result(settings=parts.settings, seconds=round(float(columns["seconds"].sum()), 1), **per_example)
    if folder:
        if (folder / AUDIT_FILE).exists():
            for path in (folder / REPORT_FILE, *folder.glob("adversarial-*.npy"), folder / AUDIT_FILE):
                remove(path)
        if result.adversarial_predictions is None:
            remove(folder / ADVERSARIAL_FILE)
        else:
            parts.write_inputs("adversarial_inputs", folder / ADVERSARIAL_FILE)
        result.save(folder)
    return result
