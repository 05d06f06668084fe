"""Experiments that train their own models: each is a list of cells, measured on one model each."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import keras

from pc_adv.backend import environment
from pc_adv.clouds.data.datasets import load_splits
from pc_adv.experiments import estimates
from pc_adv.experiments.regimes import REGIMES, describe_training
from pc_adv.experiments.store import Design, StoredModel
from pc_adv.experiments.study import Job
from pc_adv.pooling.registry import make_pooling
from pc_adv.results.records import Records
from pc_adv.results.result import Result
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log

TITLES = {"fspool": "FSPool", "softpool": "SoftPool", "deepsym": "DeepSym"}
TITLES |= {name: name.upper() for name in ("max", "sum", "median", "att", "att-gate", "pma")}
TITLES |= {"pointnet": "PointNet", "deepsets": "DeepSets", "dss": "DSS"}


@dataclass(frozen=True)
class Cell:
    """One entry of the records.

    Attributes:
        name: What sets it apart among its pooling's cells. Its key is `pooling/name`.
        passes: At most this many runs of the model on one cloud, for the estimate.
    """

    design: Design
    name: str
    passes: int
    measure: Callable[[StoredModel], dict[str, Any]]

    @property
    def key(self) -> str:
        return f"{self.design.pooling}/{self.name}"


class Bench:
    """A job's regime and data.

    Args:
        way: The regime's name.
    """

    def __init__(self, job: Job, way: str) -> None:
        if job.model:
            raise InputError("`model` is for table1 and table2. The other experiments train their own models.")
        regime = REGIMES[job.budget][way]
        recipe = replace(regime.recipe, epochs=job.epochs or regime.recipe.epochs, seed=job.seed)
        self.job, self.regime = job, replace(regime, recipe=recipe, points=job.points or regime.points)
        for name in job.poolings:
            make_pooling(name, self.regime.points)  # A wrong name should not wait for a download, or for hours.
        splits = load_splits(job.data or regime.data, points=self.regime.points)
        training, self.test = (examples.cropped(slice(None), slice(3)) for examples in splits)
        self.training = training.sample(regime.examples)

    def poolings(self, usual: Sequence[str]) -> Sequence[str]:
        """Those that the user named, or the experiment's own. A smoke run has only the first."""
        return self.job.poolings or (usual[:1] if self.job.budget == "smoke" else usual)

    def measure(self, cells: Iterable[Cell], **settings: Any) -> Records:
        """Fill in the cells that the job's folder lacks. `settings` are whatever else decides them."""
        job = self.job
        settings |= {"recipe": self.regime.recipe.describe(), "sizes": dict(self.regime.sizes)}
        settings |= {"training": self.training.describe(), "test": self.test.describe()}
        records = job.open_records(settings)
        missing = [cell for cell in cells if cell.key not in records]

        @lru_cache(maxsize=1)
        def model_of(design: Design) -> StoredModel:
            keras.backend.clear_session()
            return StoredModel(job.store, self.regime, design, self.training, self.test)

        if job.estimate or (missing and job.budget == "paper"):
            designs = dict.fromkeys(cell.design for cell in missing)
            passes = (sum(cell.passes for cell in missing if cell.design == design) for design in designs)
            estimates.announce(sum(map(_seconds, map(model_of, designs), passes)), stop=job.estimate)
        for number, cell in enumerate(missing, 1):
            log.info(f"Cell {number} of {len(missing)}: {cell.key}")
            records.cell(cell.key, lambda cell=cell: _measured(cell, model_of(cell.design)))  # type: ignore[misc]
        return records


def _measured(cell: Cell, model: StoredModel) -> dict[str, Any]:
    card, started = model.card, time.perf_counter()
    own = cell.measure(model)
    return {
        "model": card["model"]["sha256"],
        "training_seconds": card["training_seconds"],
        "clean_accuracy": card["clean_accuracy"],
        "seconds": round(time.perf_counter() - started, 1),
        "hardware": environment.hardware(),
    } | own


def _seconds(model: StoredModel, passes: int) -> float:
    recipe = model.recipe
    per_cloud = sum(
        estimates.UPDATE_PASSES + recipe.steps * recipe.is_attacked(epoch) for epoch in range(recipe.epochs)
    )
    total = passes + (0 if model.is_trained else per_cloud * len(model.training))
    return total * estimates.seconds_per_pass(model.untrained(), model.test.inputs(slice(8)))


def outcome_of(result: Result) -> dict[str, Any]:
    """What a cell keeps of an attack."""
    return {"robust_accuracy": result.robust_accuracy, "seconds": result.seconds}


def title_of(name: str) -> str:
    """A pooling's or a backbone's, as the paper spells it."""
    return TITLES.get(name, name)


def poolings_in(records: Records, usual: Sequence[str]) -> list[str]:
    """The usual ones, and then any other that was measured."""
    return list(dict.fromkeys([*usual, *(key.partition("/")[0] for key in records)]))


def figure_in(records: Records, key: str, name: str) -> Any:
    """One of a cell's values, or None if that cell was not measured."""
    return records[key][name] if key in records else None


def method_notes(records: Records) -> list[str]:
    """The recipe that was really used, the time and the hardware."""
    cells = [records[key] for key in records]
    training = sum({cell["model"]: cell["training_seconds"] for cell in cells}.values()) / 60
    attacks, machines = sum(cell["seconds"] for cell in cells) / 60, dict.fromkeys(cell["hardware"] for cell in cells)
    return [
        describe_training(records.settings),
        f"Budget {records.settings['budget']}: {training:,.0f} minutes of training and {attacks:,.0f} of attacks on "
        f"{' and '.join(machines)}.",
    ]
