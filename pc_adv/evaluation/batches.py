"""Measuring a data set batch by batch, into parts that a killed run resumes from and that shards share."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.attacks.running import Outcome
from pc_adv.backend import environment
from pc_adv.data.examples import Examples
from pc_adv.results.journal import complete
from pc_adv.results.parts import INPUTS, PARTS_FOLDER, Arrays, Parts, PartsFolder, Plan, Shard
from pc_adv.results.result import ADVERSARIAL_FILE, CERTIFIED_FILE, Result
from pc_adv.results.result_folders import ResultFolder
from pc_adv.support.errors import InputError, require_count
from pc_adv.support.files import staged
from pc_adv.victims.adapters.keras_models import architecture_hash
from pc_adv.victims.victim import Victim

_FINGERPRINTED = 4


def make_plan(
    job: str, victim: Victim, examples: Examples, settings: dict[str, Any], batch_size: int, **notes: Any
) -> Plan:
    require_count("`batch_size`", batch_size)
    scores = np.zeros(0) if victim.abilities.is_random else victim.passes.scores(examples.inputs(slice(_FINGERPRINTED)))
    return Plan(
        job=job,
        settings={"model": victim.describe(), "data": examples.describe(), **settings},
        batch_size=batch_size,
        fingerprint=np.nan_to_num(scores, posinf=0, neginf=0).ravel().tolist(),
        architecture=architecture_hash(victim.model),
        environment={"versions": environment.versions(), "hardware": environment.hardware()},
        notes={"class_names": victim.spec.class_names or examples.class_names, "reading": examples.reading, **notes},
    )


@contextmanager
def measured(
    plan: Plan,
    examples: Examples,
    measure: Callable[[Examples], Arrays],
    out: ResultFolder | None,
    shard: Shard | None,
    overwrite: bool,
) -> Iterator[Parts]:
    """Measure the batches that `out` does not hold yet. Parts that are no shard's go when the block has succeeded."""
    if shard and not out:
        raise InputError("`shard` needs `out`, a folder to leave its share in.")
    batches = list(examples.batches(plan.batch_size))
    numbers = (shard or Shard(1, 1)).batches(len(batches))

    def store(number: int) -> None:
        batch, started = examples.subset(batches[number]), time.perf_counter()
        arrays = measure(batch) | {"indices": batch.indices, "labels": batch.labels}
        arrays["seconds"] = np.array([time.perf_counter() - started])
        if shard:
            arrays["clean_inputs"] = batch.inputs()  # A merge draws them, and has no data.
        kept: dict[str, Any] = {name: array for name, array in arrays.items() if out or not name.startswith(INPUTS)}
        with staged(folder.part(number)) as temporary:
            np.savez(temporary, **kept)

    with tempfile.TemporaryDirectory() as scratch:
        folder = PartsFolder(out.path / (shard.folder_name if shard else PARTS_FOLDER) if out else Path(scratch))
        if not folder.header.exists() and any(folder.path.glob("[!.]*")):
            raise InputError(f"{folder.path} is for work in progress, and holds other files. Choose another `out`.")
        folder.begin(plan.model_dump(), overwrite)
        steps = {str(number): partial(store, number) for number in numbers}
        complete(f"Batches of {plan.job}", steps, folder.finished(), out.path if out else None)
        yield Parts(folder.plan, list(map(folder.part, numbers)))
        if not shard:
            folder.discard()


def as_arrays(outcome: Outcome) -> Arrays:
    """An outcome under the names that a part stores it by."""
    same = {name: getattr(outcome, name) for name in ("clean_predictions", "distances", "queries")}
    return same | {"adversarial_predictions": outcome.predictions, "adversarial_inputs": outcome.adversarial}


def result_of(parts: Parts, folder: ResultFolder | None) -> Result:
    """The parts' result. Given a folder, it replaces the one there."""
    columns = parts.columns()
    seconds = round(float(columns.pop("seconds").sum()), 1)
    per_example = {field.name: columns[field.name] for field in fields(Result) if field.name in columns}
    result = Result(settings=parts.settings, seconds=seconds, **per_example)
    if folder:
        folder.clear()
        with folder.writing():
            if result.adversarial_predictions is not None:
                parts.write_inputs("adversarial_inputs", folder.path / ADVERSARIAL_FILE)
            if result.certified is not None:
                with staged(folder.path / CERTIFIED_FILE) as temporary:
                    np.save(temporary, result.certified)
            result.save(folder.path)
    return result
