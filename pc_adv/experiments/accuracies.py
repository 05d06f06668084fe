"""Each pooling's accuracy, clean and under attack: Tables 3, 4 and 7 and Figures 3, 6 and 7 of the DeepSym paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pc_adv.attacks.base import Attack
from pc_adv.attacks.estimation import NES, SPSA
from pc_adv.attacks.pgd import BIM, FGSM, MIM, PGD
from pc_adv.attacks.random_search import Evolution
from pc_adv.backbones.classifier import BACKBONES
from pc_adv.data.examples import Examples
from pc_adv.experiments import published
from pc_adv.experiments.cells import Bench, Cell, captioned, method_notes, poolings_in, title_of
from pc_adv.experiments.job import Job
from pc_adv.experiments.store import StoredModel
from pc_adv.experiments.study import precision_note
from pc_adv.experiments.tables import Table, beside_paper, paired, percent
from pc_adv.pooling.registry import PAPER_POOLINGS
from pc_adv.results.intervals import interval_of
from pc_adv.results.pictures import CLEAN, HELD
from pc_adv.results.records import Records
from pc_adv.support.terminal import printable

CLOUDS = {"smoke": 8, "cpu": 500, "paper": None}
_KINDS = {"clean_accuracy": "clean", "robust_accuracy": "PGD-200"}
# Test clouds, steps, queries of SPSA and NES, and queries of evolution, where the paper has 2,000 generations of 32.
_TABLE_4_BUDGETS = {"smoke": (4, 2, 40, 40), "cpu": (100, 200, 500, 500), "paper": (None, 200, 2000, 64_000)}
_ATTACKS = {"fgsm": "FGSM", "bim": "BIM", "mim": "MIM", "spsa": "SPSA", "nes": "NES", "evolution": "Evolution"}


def _attacked(sample: Examples, attack: Attack, seed: int, model: StoredModel) -> dict[str, Any]:
    result = model.attacked(sample, attack, seed)
    return {"robust_accuracy": result.robust_accuracy, "seconds": result.seconds, "unattacked": result.clean_accuracy}


def _figure(records: Records, pooling: str, cell: str, name: str) -> Any:
    """One of a cell's values, or None if that cell was not measured."""
    return records[key][name] if (key := f"{pooling}/{cell}") in records else None


@dataclass(frozen=True)
class Grid:
    """Poolings by backbones, under one regime.

    Attributes:
        paper: For each pooling, its clean accuracy in % on each backbone, and then its attacked ones.
        paper_note: The attack that the paper trained with, and where its figures come from.
    """

    name: str
    title: str
    way: str
    paper: Mapping[str, Sequence[float | None]]
    paper_note: str
    poolings: Sequence[str] = PAPER_POOLINGS
    backbones: Sequence[str] = ("pointnet",)

    def measure(self, job: Job) -> Records:
        bench, attack = Bench(job, self.way, self.poolings), PGD()
        sample, backbones = bench.sample(CLOUDS[job.budget]), self.backbones[: 1 if job.budget == "smoke" else None]
        attacked = partial(_attacked, sample, attack, job.seed)
        cells = [Cell(backbone, attack.steps * len(sample), attacked, backbone) for backbone in backbones]
        return bench.measure(cells, clouds=sample.describe(), attack=attack.describe())

    def tables(self, records: Records) -> list[Table]:
        """One table for a single backbone, and else one for each kind of accuracy."""

        def table(name: str, what: str, columns: Mapping[str, tuple[str, str]], notes: Sequence[str] = ()) -> Table:
            rows = []
            for pooling in poolings_in(records, self.poolings):
                ours = (percent(_figure(records, pooling, *column)) for column in columns.values())
                theirs = (self._paper_figure(pooling, *column) for column in columns.values())
                rows.append([title_of(pooling), *beside_paper(ours, theirs)])
            return Table(name, f"{self.title}: {what} in %", ["Pooling", *paired(columns)], rows, notes)

        clean, robust = ({title_of(own): (own, kind) for own in self.backbones} for kind in _KINDS)
        notes = self._notes(records)
        if len(self.backbones) == 1:
            return [table(self.name, "accuracy", {"Clean": clean["PointNet"], "PGD-200": robust["PointNet"]}, notes)]
        first = table(f"{self.name}-clean", "clean accuracy", clean)
        return [first, table(self.name, "PGD-200 accuracy", robust, notes)]

    def figures(self, records: Records) -> dict[str, Figure]:
        poolings = poolings_in(records, self.poolings)
        panel = 1.2 + 0.75 * len(poolings)
        notes = [*self._notes(records), "The whiskers are 95% intervals."]
        is_tall = len(poolings) > 3
        size = (panel, 1 + 2.4 * len(self.backbones)) if is_tall else (max(8, panel * len(self.backbones)), 3.8)
        figure = captioned(self.title, notes, *size)
        panels = figure.subplots(*((len(self.backbones), 1) if is_tall else (1, len(self.backbones))), squeeze=False)
        for backbone, axes in zip(self.backbones, panels.flat, strict=True):
            self._draw(axes, records, backbone, poolings)
        figure.legend(*panels.flat[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
        return {f"{self.name}.png": figure}

    def _paper_figure(self, pooling: str, backbone: str, kind: str) -> float | None:
        place = list(_KINDS).index(kind) * len(self.backbones) + self.backbones.index(backbone)
        return self.paper[pooling][place] if pooling in self.paper else None

    def _notes(self, records: Records) -> list[str]:
        tested, attacked = (records.settings[name]["examples"] for name in ("test", "clouds"))
        method = f"Clean on {tested:,} test clouds, and PGD-200 at radius 0.05 on {attacked:,}. One training seed."
        paper = f"The paper trains for 250 epochs at 1,024 points with {self.paper_note}"
        return [method, precision_note(attacked), *method_notes(records), paper]

    def _draw(self, axes: Axes, records: Records, backbone: str, poolings: Sequence[str]) -> None:
        bars = zip(_KINDS.items(), (-0.2, 0.2), ("#bbbbbb", HELD), ("test", "clouds"), strict=True)
        for (kind, title), shift, colour, sample in bars:
            count, places = records.settings[sample]["examples"], np.arange(len(poolings)) + shift
            ours = np.array([_figure(records, pooling, backbone, kind) for pooling in poolings], float)
            ends = np.array([(own, own) if np.isnan(own) else interval_of(own, count) for own in ours])
            whiskers = 100 * abs(ends.T - ours)
            axes.bar(places, 100 * ours, 0.4, yerr=whiskers, color=colour, ecolor=CLEAN, label=f"Ours, {title}")
            theirs = np.array([self._paper_figure(pooling, backbone, kind) for pooling in poolings], float)
            if not np.isnan(theirs).all():
                label = "The paper's" if shift > 0 else None
                axes.plot(places, theirs, "D", color="black", markerfacecolor="white", markersize=5, label=label)
        names = [printable(title_of(pooling)) for pooling in poolings]
        axes.set_xticks(range(len(names)), names, fontsize=8, parse_math=False)
        axes.set(ylim=(0, 100), xlim=(-0.6, len(names) - 0.4), ylabel="Accuracy in %", title=title_of(backbone))


_FROM_GAPS = " Its text gives only DeepSym's figures and the lead over MAX and SoftPool."
_ALL = tuple(BACKBONES)
GRIDS = (
    Grid("table3", "Table 3", "main", published.TABLE_3, "PGD-7.", backbones=_ALL),
    Grid("figure3", "Figure 3", "main", published.TABLE_3, "PGD-7.", ("max", "sum", "median"), _ALL),
    Grid("figure6a", "Figure 6(a)", "pgd1", published.FIGURE_6A, "PGD-1." + _FROM_GAPS),
    Grid("figure6b", "Figure 6(b)", "pgd20", published.FIGURE_6B, "PGD-20." + _FROM_GAPS),
    Grid("figure7", "Figure 7", "upright", {}, "PGD-7. Its text says only that DeepSym leads by 13.6 points."),
    Grid("table7", "Table 7", "scanned", published.TABLE_7, "PGD-1."),
)


class OtherAttacks:
    """Table 4: Table 3's PointNets under three white-box and three black-box attacks."""

    def measure(self, job: Job) -> Records:
        bench, (clouds, steps, queries, bred) = Bench(job, "main", PAPER_POOLINGS), _TABLE_4_BUDGETS[job.budget]
        sample = bench.sample(clouds)
        passes: dict[Attack, int] = {FGSM(): 1, BIM(steps=steps): steps, MIM(steps=steps): steps}
        passes |= {SPSA(queries=queries): queries, NES(queries=queries): queries, Evolution(queries=bred): bred}
        cells = [Cell(own.name, passes[own] * len(sample), partial(_attacked, sample, own, job.seed)) for own in passes]
        return bench.measure(cells, clouds=sample.describe(), attacks={own.name: own.describe() for own in passes})

    def tables(self, records: Records) -> list[Table]:
        rows, attacks, count = [], records.settings["attacks"], records.settings["clouds"]["examples"]
        for pooling in poolings_in(records, PAPER_POOLINGS):
            ours = (percent(_figure(records, pooling, attack, "robust_accuracy")) for attack in _ATTACKS)
            cells = beside_paper(ours, published.TABLE_4.get(pooling, (None,) * len(_ATTACKS)))
            rows.append([title_of(pooling), percent(_figure(records, pooling, "fgsm", "unattacked")), *cells])
        notes = [
            f"{count:,} test clouds at radius 0.05. BIM and MIM take {attacks['bim']['steps']} steps, SPSA and NES "
            f"{attacks['spsa']['queries']:,} queries, and evolution {attacks['evolution']['queries']:,}.",
            precision_note(count),
            *method_notes(records),
            "The paper trains for 250 epochs at 1,024 points with PGD-7, and allows 2,000 queries or generations.",
        ]
        header = ["Pooling", "Clean", *paired(_ATTACKS.values())]
        return [Table("table4", "Table 4: PointNet's accuracy in % under other attacks", header, rows, notes)]

    def figures(self, records: Records) -> dict[str, Figure]:
        return {}
