"""What every reproduction shares: it measures into records, and its tables come from the records alone."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.base import Attack
from pc_adv.attacks.running import run_attack
from pc_adv.backend import environment
from pc_adv.data.examples import Examples
from pc_adv.experiments.tables import Table
from pc_adv.results.intervals import interval
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.support.files import staged
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim

BATCH_SIZE = 16
Columns = dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the user asked for.

    Attributes:
        store: The folder of the trained models that experiments share.
        model: The MODEL to attack in place of the shipped one.
        poolings: Those to measure, if not all.
        limit: Examples, in place of the budget's. So are `epochs` and `points`.
        estimate: Stop after the estimate.
    """

    name: str
    budget: str
    data: str | None
    out: Path
    store: Path
    model: str | None = None
    poolings: tuple[str, ...] = ()
    epochs: int | None = None
    points: int | None = None
    limit: int | None = None
    seed: int = 0
    overwrite: bool = False
    estimate: bool = False

    def open_records(self, settings: dict[str, Any]) -> Records:
        own = {"experiment": self.name, "budget": self.budget, "seed": self.seed}
        return Records(self.out, own | settings, overwrite=self.overwrite)

    def refuse_training_flags(self) -> None:
        if self.poolings or self.epochs or self.points:
            raise InputError(f"{self.name} trains nothing, so it takes no `pooling`, `epochs` or `points`.")


@dataclass(frozen=True)
class Study:
    """One NAME of `pc-adv reproduce`.

    Attributes:
        measure: Fills in the cells that the job's folder lacks.
        figures: By file name.
    """

    measure: Callable[[Job], Records]
    tables: Callable[[Records], list[Table]]
    figures: Callable[[Records], Mapping[str, Figure]] = field(default=lambda records: {})


def measure_in_batches(records: Records, key: str, examples: Examples, measure: Callable[[slice], Columns]) -> None:
    """Store a cell for each batch. The column "clouds" goes into a file beside the records."""
    batches = list(examples.batches(BATCH_SIZE))

    def cell(name: str, batch: slice) -> dict[str, Any]:
        started, columns = time.perf_counter(), measure(batch)
        if "clouds" in columns:
            with staged(_clouds_file(records, name)) as temporary:
                np.save(temporary, columns.pop("clouds"))
        seconds = round(time.perf_counter() - started, 1)
        per_example = {column: values.tolist() for column, values in columns.items()}
        return {"per_example": per_example, "seconds": seconds, "hardware": environment.hardware()}

    names = (f"{key}/{number}" for number in range(len(batches)))
    records.fill(key, {name: partial(cell, name, batch) for name, batch in zip(names, batches, strict=True)})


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


def budget_note(records: Records) -> str:
    """The budget, the time and the hardware."""
    cells = [records[name] for name in records]
    minutes, machines = sum(cell["seconds"] for cell in cells) / 60, dict.fromkeys(cell["hardware"] for cell in cells)
    return f"Budget {records.settings['budget']}: {minutes:,.0f} minutes on {' and '.join(machines)}."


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
