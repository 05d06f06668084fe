"""Experiments that train their own models: each is a list of cells, measured for every pooling."""

import textwrap
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import keras
from matplotlib.figure import Figure

from pc_adv.backend import environment
from pc_adv.clouds.data.datasets import load_splits
from pc_adv.clouds.training.recipes import CloudRecipe
from pc_adv.data.examples import Examples
from pc_adv.experiments.job import Job
from pc_adv.experiments.regimes import REGIMES, describe_training
from pc_adv.experiments.store import StoredModel
from pc_adv.experiments.study import announce_time, budget_note
from pc_adv.pooling.registry import make_pooling
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log, printable

TITLES = {"fspool": "FSPool", "softpool": "SoftPool", "deepsym": "DeepSym"}
TITLES |= {name: name.upper() for name in ("max", "sum", "median", "att", "att-gate", "pma")}
TITLES |= {"pointnet": "PointNet", "deepsets": "DeepSets", "dss": "DSS"}
# Paul Tol's muted scheme, which is told apart with colour blindness too, and a grey.
COLOURS = ("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255", "#aa4499", "#777777")
MARKERS = "os^vDP<X*h"
_Design = tuple[CloudRecipe, str, str, int]  # With a pooling, a backbone and a seed.


@dataclass(frozen=True)
class Cell:
    """One entry of the records for each pooling, under the key `pooling/name`.

    Attributes:
        passes: At most this many runs of the model on one cloud, for the estimate.
        repeat: What is added to the job's seed for the model's training.
        recipe: In place of the regime's.
        only: The one pooling that has this cell.
    """

    name: str
    passes: int
    measure: Callable[[StoredModel], dict[str, Any]]
    backbone: str = "pointnet"
    repeat: int = 0
    recipe: CloudRecipe | None = None
    only: str | None = None


class Bench:
    """A job's data, and its regime of the name `way`. A smoke run has only the first of the usual `poolings`."""

    def __init__(self, job: Job, way: str, poolings: Sequence[str]) -> None:
        if job.model:
            raise InputError("`model` is for table1 and table2. The other experiments train their own models.")
        regime = REGIMES[job.budget][way]
        recipe = replace(regime.recipe, epochs=job.epochs or regime.recipe.epochs, seed=job.seed)
        self.job, self.regime = job, replace(regime, recipe=recipe, points=job.points or regime.points)
        chosen = [name if ":" in name else name.lower() for name in job.pooling or ()]
        for name in chosen:
            make_pooling(name, self.regime.points)  # A wrong name should not wait for a download, or for hours.
        self.poolings = chosen or (poolings[:1] if job.budget == "smoke" else poolings)
        splits = load_splits(job.data or regime.data, points=self.regime.points)
        training, self.test = (examples.cropped(slice(None), slice(3)) for examples in splits)
        self.training = training.sample(regime.examples)

    def sample(self, clouds: int | None) -> Examples:
        """Test clouds: as many as the user wants, or else as the budget has."""
        return self.test.sample(self.job.limit or clouds, self.job.seed)

    def measure(self, cells: Sequence[Cell], **settings: Any) -> Records:
        """Fill in the cells that the job's folder lacks. `settings` are whatever else decides them."""
        settings |= {"recipe": self.regime.recipe.describe(), "sizes": dict(self.regime.sizes)}
        settings |= {"training": self.training.describe(), "test": self.test.describe()}
        job, records = self.job, self.job.open_records(settings)
        missing, passes = {}, Counter[_Design]()
        for pooling, cell in product(dict.fromkeys(self.poolings), cells):
            if (key := f"{pooling}/{cell.name}") not in records and cell.only in (None, pooling):
                recipe = cell.recipe or self.regime.recipe
                missing[key] = cell, (design := (recipe, pooling, cell.backbone, job.seed + cell.repeat))
                passes[design] += cell.passes

        @lru_cache(maxsize=1)
        def model_of(design: _Design) -> StoredModel:
            keras.backend.clear_session()
            regime = replace(self.regime, recipe=design[0])
            return StoredModel(job.model_store, regime, self.training, self.test, *design[1:])

        if missing or job.estimate:
            work = ((model_of(own).untrained(), model_of(own).passes_to_train() + passes[own]) for own in passes)
            announce_time(job, work, self.test)
        for number, (key, (cell, design)) in enumerate(missing.items(), 1):
            log.info(f"Cell {number} of {len(missing)}: {key}")
            records.cell(key, partial(_measured, cell, model_of(design)))
        return records


def _measured(cell: Cell, model: StoredModel) -> dict[str, Any]:
    card, started = model.card(), time.perf_counter()
    own = cell.measure(model)
    trained = {"model": card["model"]["sha256"]} | {key: card[key] for key in ("training_seconds", "clean_accuracy")}
    return trained | {"seconds": round(time.perf_counter() - started, 1), "hardware": environment.hardware()} | own


def title_of(name: str) -> str:
    """A pooling's or a backbone's, as the paper spells it."""
    return TITLES.get(name, name)


def poolings_in(records: Records, usual: Sequence[str]) -> list[str]:
    """The usual ones, and then any other that was measured."""
    return list(dict.fromkeys([*usual, *(key.partition("/")[0] for key in records)]))


def method_notes(records: Records) -> list[str]:
    """The recipe that was really used, the time and the hardware."""
    training = sum({records[key]["model"]: records[key]["training_seconds"] for key in records}.values()) / 60
    spent = f"{training:,.0f} minutes of training and {{:,.0f}} of attacks"
    return [describe_training(records.settings), budget_note(records, spent)]


def captioned(title: str, notes: Sequence[str], width: float, height: float) -> Figure:
    """An empty figure with its method written below it, so that it can travel alone."""
    lines = textwrap.wrap(printable(" ".join(notes)), int(16 * width))
    figure = Figure(figsize=(width, height + 0.15 * len(lines)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    figure.supxlabel("\n".join(lines), fontsize=8, x=0.01, ha="left", parse_math=False)
    return figure
