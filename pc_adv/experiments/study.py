"""What the experiments share: an estimate of their time, records that are kept batch by batch, and notes."""

import time
import timeit
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.running import example_seeds, run_attack
from pc_adv.backend import environment
from pc_adv.clouds.fitting import PAPER_EPSILON
from pc_adv.data.examples import Examples
from pc_adv.experiments.job import Job
from pc_adv.results.intervals import interval
from pc_adv.results.pictures import one_of_each_class
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.support.files import staged
from pc_adv.support.terminal import log
from pc_adv.threats.balls import LinfBall
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim

BATCH_SIZE = 16
Columns = dict[str, np.ndarray]


class EstimateOnly(Exception):
    """Ends an experiment after its estimate, which it carries in seconds."""


def announce_time(job: Job, work: Iterable[tuple[Victim, float]], examples: Examples) -> None:
    """How long so many gradients of one cloud take on these victims, if the job asks that or is the paper's size."""
    if not (job.estimate or job.budget == "paper"):
        return
    clouds, seconds = examples.inputs(slice(8)), 0.0
    for victim, passes in work:
        gradient = partial(Access(victim).gradient, clouds, np.zeros(len(clouds), np.int32))
        seconds += passes * timeit.repeat(gradient, number=1, repeat=2)[1] / len(clouds)  # The first call compiles.
    hours = seconds / 3600
    length = f"{hours:.1f} hours" if hours > 1 else f"{60 * hours:.0f} minutes"
    length = f"{hours / 24:,.0f} days" if hours > 72 else length
    log.info(f"What is left takes up to about {length} here. An attack ends sooner on the clouds that fall.")
    if job.estimate:
        raise EstimateOnly(seconds)


def without_stopping(method: Callable[..., Any], victim: Victim, examples: Examples, seed: int) -> np.ndarray:
    """What a PGD's `last_iterate` or `losses_by_step` gives for each example, at the paper's radius."""
    run = partial(victim.passes.run_compiled, method, partial(method, Access(victim), LinfBall(PAPER_EPSILON)))
    labels, seeds = examples.labels.astype(np.int32), example_seeds(seed, examples.indices)
    return np.concatenate([run(examples.inputs(rows), labels[rows], seeds[rows]) for rows in examples.batches(32)])


def measure_in_batches(records: Records, key: str, examples: Examples, measure: Callable[[slice], Columns]) -> None:
    """Store a cell for each batch. The column "clouds" goes into a file beside the records."""

    def cell(name: str, batch: slice) -> dict[str, Any]:
        started, columns = time.perf_counter(), measure(batch)
        if "clouds" in columns:
            with staged(_clouds_file(records, name)) as temporary:
                np.save(temporary, columns.pop("clouds"))
        seconds = round(time.perf_counter() - started, 1)
        per_example = {column: values.tolist() for column, values in columns.items()}
        return {"per_example": per_example, "seconds": seconds, "hardware": environment.hardware()}

    batches = {f"{key}/{number}": batch for number, batch in enumerate(examples.batches(BATCH_SIZE))}
    records.fill(key, {name: partial(cell, name, batch) for name, batch in batches.items()})


def attack_in_batches(
    records: Records, key: str, victim: Victim, examples: Examples, attack: Attack, threat: Threat
) -> None:
    """Store the labels that the victim gives after exactly this attack, and the attacked clouds."""

    def measure(batch: slice) -> Columns:
        inputs, labels, seed = examples.inputs(batch), examples.labels[batch], records.settings["seed"]
        outcome = run_attack(attack, victim, threat, inputs, labels, seed=seed, indices=examples.indices[batch])
        return {"predictions": outcome.predictions, "clouds": outcome.adversarial}

    measure_in_batches(records, key, examples, measure)


def column(records: Records, key: str, name: str) -> np.ndarray:
    """One column of what `measure_in_batches` stored."""
    return np.concatenate([records[cell]["per_example"][name] for cell in _cells(records, key)])


def left(records: Records, key: str, count: int) -> int:
    """How many of its `count` examples `measure_in_batches` has yet to store."""
    return max(0, count - BATCH_SIZE * len(_cells(records, key)))


def require_finished(records: Records, last_key: str, count: int) -> None:
    if left(records, last_key, count):
        raise InputError(f"{records.folder} is not finished, so there is no table yet. Leave out `redraw`.")


def stored_clouds(records: Records, key: str, positions: np.ndarray) -> np.ndarray:
    """The clouds at these positions of what `measure_in_batches` stored."""
    cells = (divmod(position, BATCH_SIZE) for position in positions)
    if not (records.folder / "clouds").exists():
        raise InputError(f"The figures need the attacked clouds, which are not in {records.folder}. Use `overwrite`.")
    return np.stack([np.load(_clouds_file(records, f"{key}/{number}"))[row] for number, row in cells])


def shown_clouds(records: Records, key: str, answers: str) -> tuple[np.ndarray, Examples]:
    """The positions that a figure shows, and their clean clouds: one of each class that `answers` has right."""
    labels = column(records, key, "labels")
    shown = one_of_each_class(labels, column(records, key, answers) == labels)
    names = records.settings["class_names"]
    return shown, Examples(stored_clouds(records, key, shown), labels[shown], class_names=names)


def budget_note(records: Records, spent: str = "{:,.0f} minutes") -> str:
    """The budget, the time and the hardware. `spent` words the minutes of all cells."""
    cells = [records[name] for name in records]
    minutes, machines = sum(cell["seconds"] for cell in cells) / 60, dict.fromkeys(cell["hardware"] for cell in cells)
    return f"Budget {records.settings['budget']}: {spent.format(minutes)} on {' and '.join(machines)}."


def precision_note(count: int) -> str:
    """How little a share of so many examples settles."""
    (low, high), at_most = interval(count // 2, count), interval(0, count)[1]
    return (
        f"With {count:,} examples, a measured 50% could really be anywhere from {low:.0%} to {high:.0%}, "
        f"and a measured 0% as high as {at_most:.1%}."
    )


def _cells(records: Records, key: str) -> list[str]:
    return [name for name in records if name.rpartition("/")[0] == key]


def _clouds_file(records: Records, cell: str) -> Path:
    return records.folder / "clouds" / f"{cell}.npy"
