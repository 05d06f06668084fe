"""Clean and robust accuracy over a data set."""

import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from pc_adv.core import environment
from pc_adv.core.attacks.base import Attack, classify, run_attack
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.files import staged
from pc_adv.core.results import ADVERSARIAL_FILE, RESULT_FILE, Result
from pc_adv.core.terminal import progress_bar
from pc_adv.core.threats import Threat
from pc_adv.core.victims import Victim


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
) -> Result:
    """Classify every example and, given an attack and a threat, attack it.

    Where both the model and the data name their classes, labels are matched by name.

    Args:
        seed: With an example's position in its data set, it decides that example's random draws.
        out: A folder for `result.json` and for `adversarial.npy`, the returned inputs in the result's order.
        overwrite: Replace a result that is already in `out`.
    """
    if (attack is None) != (threat is None):
        raise InputError("An attack and a threat go together: give both, or neither for clean accuracy.")
    folder = None if out is None else Path(out)
    if folder and not overwrite and any((folder / name).exists() for name in (RESULT_FILE, ADVERSARIAL_FILE)):
        raise InputError(f"{folder} already holds a result. Choose another --out, or pass --overwrite.")
    examples = examples.relabelled(victim.class_names)
    columns: dict[str, list[np.ndarray]] = defaultdict(list)
    started = time.perf_counter()

    with ExitStack() as stack:
        update = stack.enter_context(progress_bar("Attacking" if attack else "Classifying", len(examples)))
        store = None
        if folder and attack:
            store = stack.enter_context(stack.enter_context(staged(folder / ADVERSARIAL_FILE)).open("wb"))
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(examples), *examples.shape)}
            np.lib.format.write_array_header_1_0(store, header)
        for batch in examples.batches(batch_size):
            inputs, labels = examples.inputs(batch), examples.labels[batch]
            if attack is None or threat is None:
                columns["clean_predictions"].append(classify(victim, inputs, labels))
            else:
                outcome = run_attack(attack, victim, threat, inputs, labels, seed=seed, indices=examples.indices[batch])
                columns["clean_predictions"].append(outcome.clean_predictions)
                columns["adversarial_predictions"].append(outcome.predictions)
                columns["distances"].append(outcome.distances)
                columns["queries"].append(outcome.queries)
                if store:
                    store.write(outcome.adversarial.astype("<f4").tobytes())
            update(advance=len(labels))

    settings = {
        "model": victim.describe(),
        "data": examples.describe(),
        "threat": threat and threat.describe(),
        "attack": attack and attack.describe(),
        "seed": seed,
        "versions": environment.versions(),
        "hardware": environment.hardware(),
    }
    result = Result(
        settings=settings,
        seconds=round(time.perf_counter() - started, 1),
        indices=examples.indices,
        labels=examples.labels,
        **{name: np.concatenate(parts) for name, parts in columns.items()},
    )
    if folder:
        if attack is None:
            (folder / ADVERSARIAL_FILE).unlink(missing_ok=True)  # It belonged to the result being replaced.
        result.save(folder)
    return result
