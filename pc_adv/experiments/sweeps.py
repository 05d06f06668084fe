"""PGD along its steps and its radius: Figures 4, 12 and 13 of the DeepSym paper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.access import Access
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.running import example_seeds
from pc_adv.clouds.fitting import PAPER_EPSILON
from pc_adv.data.examples import Examples
from pc_adv.experiments.cells import Bench, Cell, method_notes, poolings_in, title_of
from pc_adv.experiments.charts import curves
from pc_adv.experiments.store import Design, StoredModel
from pc_adv.experiments.study import Job, Study, precision_note
from pc_adv.experiments.tables import Table
from pc_adv.pooling.registry import POOLINGS
from pc_adv.results.records import Records
from pc_adv.results.result import Result
from pc_adv.threats.balls import LinfBall

_STEP_SIZE = 0.1  # Equation 13's, from 10 steps on.


def losses_by_step(model: StoredModel, sample: Examples, steps: Sequence[float], seed: int) -> dict[str, Any]:
    """The mean cross-entropy along one run of PGD from each cloud. No run stops at a success."""
    attack, victim = PGD(steps=int(steps[-1]), step_size=_STEP_SIZE), model.victim
    trace = partial(attack.losses_by_step, Access(victim), LinfBall(PAPER_EPSILON))

    def log_odds(batch: slice) -> np.ndarray:
        arrays = sample.inputs(batch), sample.labels[batch].astype(np.int32), example_seeds(seed, sample.indices[batch])
        return np.asarray(victim.passes.run_compiled((attack, "losses"), trace, *arrays))

    losses = np.logaddexp(0, np.concatenate(list(map(log_odds, sample.batches(32))), dtype=float))
    return {"values": losses.mean(axis=0)[np.asarray(steps, int)].round(4).tolist()}


def holding_after(result: Result, steps: Sequence[float]) -> list[float]:
    """The accuracy in % after each number of steps of one run, which ends a cloud at its first success.

    A cloud that falls after n steps has been run n + 1 times, the start included.
    """
    holds = result.adversarial_predictions == result.labels
    return [100 * float(np.mean(holds | (np.asarray(result.queries) > count + 1))) for count in steps]


def accuracy_by_steps(model: StoredModel, sample: Examples, steps: Sequence[float], seed: int) -> dict[str, Any]:
    result = model.attacked(sample, PGD(steps=int(steps[-1]), step_size=_STEP_SIZE), seed)
    return {"values": holding_after(result, steps), "seconds": result.seconds}


def accuracy_by_radius(model: StoredModel, sample: Examples, radii: Sequence[float], seed: int) -> dict[str, Any]:
    results = [model.attacked(sample, PGD(), seed, radius) for radius in radii]
    accuracies = [100 * result.summary()["robust_accuracy"] for result in results]
    return {"values": accuracies, "seconds": sum(result.seconds for result in results)}


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """A line for each pooling on PointNet.

    Attributes:
        budgets: For each, the regime, the test clouds and the values along the horizontal axis.
        passes: From those values to the gradients of one cloud.
        labels: The axes'.
        listed: The values that the table has too. None is all.
    """

    name: str
    title: str
    budgets: Mapping[str, tuple[str, int | None, Sequence[float]]]
    line: Callable[[StoredModel, Examples, Sequence[float], int], dict[str, Any]]
    passes: Callable[[Sequence[float]], float]
    labels: tuple[str, str]
    notes: Sequence[str]
    poolings: Sequence[str] = tuple(POOLINGS)
    listed: Sequence[float] | None = None
    scale: str = "linear"

    def measure(self, job: Job) -> Records:
        way, clouds, along = self.budgets[job.budget]
        bench = Bench(job, way)
        sample = bench.test.sample(job.limit or clouds, job.seed)
        passes = int(self.passes(along)) * len(sample)
        cells = [
            Cell(Design(pooling, seed=job.seed), "line", passes, lambda own: self.line(own, sample, along, job.seed))
            for pooling in bench.poolings(self.poolings)
        ]
        return bench.measure(cells, clouds=sample.describe(), along=list(along))

    def tables(self, records: Records) -> list[Table]:
        along = records.settings["along"]
        shown = [place for place, value in enumerate(along) if self.listed is None or value in self.listed]
        rows = [
            [title_of(name), *(f"{line[place]:.1f}" for place in shown)] for name, line in self._lines(records).items()
        ]
        header = [self.labels[0], *(f"{along[place]:g}" for place in shown)]
        return [Table(self.name, f"{self.title}: {self.labels[1].lower()}", header, rows, self._notes(records))]

    def figures(self, records: Records) -> dict[str, Figure]:
        along, lines = records.settings["along"], self._lines(records)
        return {f"{self.name}.png": curves(self.title, self._notes(records), along, lines, self.labels, self.scale)}

    def _lines(self, records: Records) -> dict[str, list[float]]:
        keys = {pooling: f"{pooling}/line" for pooling in poolings_in(records, self.poolings)}
        return {pooling: records[key]["values"] for pooling, key in keys.items() if key in records}

    def _notes(self, records: Records) -> list[str]:
        count = records.settings["clouds"]["examples"]
        precision = [precision_note(count)] if self.labels[1] == _ACCURACY else []
        return [
            f"PointNet on {count:,} test clouds.",
            self.notes[0],
            *precision,
            *method_notes(records),
            *self.notes[1:],
        ]


_ACCURACY = "Accuracy in %"
_PGD_20 = "The paper trains these for 250 epochs at 1,024 points with PGD-20, and its text gives no figures."
_STEPS, _RADII = (10, 20, 50, 100, 200, 500, 1000), (0.01, 0.025, 0.05, 0.075, 0.1)
_SWEEPS = (
    Sweep(
        name="figure4",
        title="Figure 4",
        budgets={
            "smoke": ("plain", 4, range(3)),
            "cpu": ("plain", 100, range(201)),
            "paper": ("plain", 100, range(201)),
        },
        line=losses_by_step,
        passes=max,
        labels=("PGD steps", "Mean cross-entropy"),
        notes=("One run each from a random start, at radius 0.05.", "The paper's text gives no figures."),
        poolings=("max", "sum", "median"),
        listed=(0, 1, 2, 7, 20, 50, 100, 200),
    ),
    Sweep(
        name="figure12",
        title="Figure 12",
        budgets={"smoke": ("main", 4, (10, 20)), "cpu": ("main", 100, _STEPS), "paper": ("pgd20", None, _STEPS)},
        line=accuracy_by_steps,
        passes=max,
        labels=("PGD steps", _ACCURACY),
        notes=("The radius is 0.05.", _PGD_20),
        scale="log",
    ),
    Sweep(
        name="figure13",
        title="Figure 13",
        budgets={"smoke": ("main", 4, _RADII[:2]), "cpu": ("main", 100, _RADII), "paper": ("pgd20", None, _RADII)},
        line=accuracy_by_radius,
        passes=lambda radii: PGD().steps * len(radii),
        labels=("Radius", _ACCURACY),
        notes=("The attack is PGD-200.", _PGD_20),
    ),
)
STUDIES = {sweep.name: Study(sweep.measure, sweep.tables, sweep.figures) for sweep in _SWEEPS}
