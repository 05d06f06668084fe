"""PGD along its steps and its radius: Figures 4, 12 and 13 of the DeepSym paper."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.pgd import PGD
from pc_adv.data.examples import Examples
from pc_adv.experiments.cells import COLOURS, MARKERS, Bench, Cell, captioned, method_notes, poolings_in, title_of
from pc_adv.experiments.job import Job
from pc_adv.experiments.store import StoredModel
from pc_adv.experiments.study import precision_note, without_stopping
from pc_adv.experiments.tables import Table
from pc_adv.pooling.registry import PAPER_POOLINGS
from pc_adv.results.records import Records
from pc_adv.results.result import Result
from pc_adv.support.terminal import printable

_STEP_SIZE = 0.1  # Equation 13's, from 10 steps on.
_ACCURACY = "Accuracy in %"
_PGD_20 = "The paper trains these for 250 epochs at 1,024 points with PGD-20, and its text gives no figures."
_STEPS, _RADII = (10, 20, 50, 100, 200, 500, 1000), (0.01, 0.025, 0.05, 0.075, 0.1)
_TO_200 = range(201)


def losses_by_step(model: StoredModel, sample: Examples, steps: Sequence[float], seed: int) -> dict[str, Any]:
    """The mean cross-entropy along one run of PGD from each cloud. No run stops at a success."""
    attack = PGD(steps=int(steps[-1]), step_size=_STEP_SIZE)
    losses = np.logaddexp(0, without_stopping(attack.losses_by_step, model.victim, sample, seed), dtype=float)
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
        method: The attack, in a sentence. `paper` says what the paper did.
        listed: The values that the table has too. None is all.
    """

    name: str
    title: str
    budgets: Mapping[str, tuple[str, int | None, Sequence[float]]]
    line: Callable[[StoredModel, Examples, Sequence[float], int], dict[str, Any]]
    labels: tuple[str, str]
    method: str
    paper: str = _PGD_20
    passes: Callable[[Sequence[float]], float] = max
    poolings: Sequence[str] = PAPER_POOLINGS
    listed: Sequence[float] | None = None
    scale: str = "linear"

    def measure(self, job: Job) -> Records:
        way, clouds, along = self.budgets[job.budget]
        bench = Bench(job, way, self.poolings)
        sample = bench.sample(clouds)
        cell = Cell("line", int(self.passes(along)) * len(sample), lambda own: self.line(own, sample, along, job.seed))
        return bench.measure([cell], clouds=sample.describe(), along=list(along))

    def tables(self, records: Records) -> list[Table]:
        along, lines = records.settings["along"], self._lines(records)
        shown = [place for place, value in enumerate(along) if self.listed is None or value in self.listed]
        rows = [[title_of(name), *(f"{line[place]:.1f}" for place in shown)] for name, line in lines.items()]
        header = [self.labels[0], *(f"{along[place]:g}" for place in shown)]
        return [Table(self.name, f"{self.title}: {self.labels[1].lower()}", header, rows, self._notes(records))]

    def figures(self, records: Records) -> dict[str, Figure]:
        along, figure = records.settings["along"], captioned(self.title, self._notes(records), 8, 4.4)
        axes, every = figure.subplots(), max(1, len(along) // 10)
        for (name, line), colour, marker in zip(self._lines(records).items(), cycle(COLOURS), cycle(MARKERS)):
            axes.plot(along, line, label=printable(title_of(name)), markevery=every, color=colour, marker=marker)
        axes.set(xlabel=self.labels[0], ylabel=self.labels[1], xscale=self.scale, ylim=(0, None))
        if len(along) <= 10:
            axes.set_xticks(along, [f"{value:g}" for value in along])
            axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        return {f"{self.name}.png": figure}

    def _lines(self, records: Records) -> dict[str, list[float]]:
        keys = {pooling: f"{pooling}/line" for pooling in poolings_in(records, self.poolings)}
        return {pooling: records[key]["values"] for pooling, key in keys.items() if key in records}

    def _notes(self, records: Records) -> list[str]:
        count = records.settings["clouds"]["examples"]
        precision = [precision_note(count)] if self.labels[1] == _ACCURACY else []
        return [f"PointNet on {count:,} test clouds.", self.method, *precision, *method_notes(records), self.paper]


SWEEPS = (
    Sweep(
        name="figure4",
        title="Figure 4",
        budgets={"smoke": ("plain", 4, range(3)), "cpu": ("plain", 100, _TO_200), "paper": ("plain", 100, _TO_200)},
        line=losses_by_step,
        labels=("PGD steps", "Mean cross-entropy"),
        method="One run each from a random start, at radius 0.05.",
        paper="The paper's text gives no figures.",
        poolings=("max", "sum", "median"),
        listed=(0, 1, 2, 7, 20, 50, 100, 200),
    ),
    Sweep(
        name="figure12",
        title="Figure 12",
        budgets={"smoke": ("main", 4, (10, 20)), "cpu": ("main", 100, _STEPS), "paper": ("pgd20", None, _STEPS)},
        line=accuracy_by_steps,
        labels=("PGD steps", _ACCURACY),
        method="The radius is 0.05.",
        scale="log",
    ),
    Sweep(
        name="figure13",
        title="Figure 13",
        budgets={"smoke": ("main", 4, _RADII[:2]), "cpu": ("main", 100, _RADII), "paper": ("pgd20", None, _RADII)},
        line=accuracy_by_radius,
        passes=lambda radii: PGD().steps * len(radii),
        labels=("Radius", _ACCURACY),
        method="The attack is PGD-200.",
    ),
)
