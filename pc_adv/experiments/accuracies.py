"""Clean and PGD-200 accuracy for each pooling: Tables 3 and 7 and Figures 3, 6 and 7 of the DeepSym paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pc_adv.attacks.pgd import PGD
from pc_adv.backbones.classifier import BACKBONES
from pc_adv.experiments import published
from pc_adv.experiments.cells import Bench, Cell, figure_in, method_notes, outcome_of, poolings_in, title_of
from pc_adv.experiments.charts import captioned
from pc_adv.experiments.store import Design, StoredModel
from pc_adv.experiments.study import Job, Study, precision_note
from pc_adv.experiments.tables import Table, percent
from pc_adv.pooling.registry import POOLINGS
from pc_adv.results.intervals import interval
from pc_adv.results.pictures import CLEAN, HELD
from pc_adv.results.records import Records
from pc_adv.support.terminal import printable

CLOUDS = {"smoke": 8, "cpu": 500, "paper": None}
_KINDS = {"clean_accuracy": "clean", "robust_accuracy": "PGD-200"}


@dataclass(frozen=True)
class Grid:
    """Poolings by backbones, under one regime.

    Attributes:
        paper: Its clean and attacked accuracies in %, by `pooling/backbone`.
        paper_note: How the paper trained, and where its figures come from.
    """

    name: str
    title: str
    way: str
    paper: Mapping[str, tuple[float | None, float | None]]
    paper_note: str
    poolings: Sequence[str] = tuple(POOLINGS)
    backbones: Sequence[str] = ("pointnet",)

    def measure(self, job: Job) -> Records:
        bench, attack = Bench(job, self.way), PGD()
        sample = bench.test.sample(job.limit or CLOUDS[job.budget], job.seed)

        def attacked(model: StoredModel) -> dict[str, Any]:
            return outcome_of(model.attacked(sample, attack, job.seed))

        cells = [
            Cell(Design(pooling, backbone, job.seed), backbone, attack.steps * len(sample), attacked)
            for backbone in (self.backbones[:1] if job.budget == "smoke" else self.backbones)
            for pooling in bench.poolings(self.poolings)
        ]
        return bench.measure(cells, clouds=sample.describe(), attack=attack.describe())

    def tables(self, records: Records) -> list[Table]:
        """One table for a single backbone, and else one for each kind of accuracy."""
        if len(self.backbones) == 1:
            columns = {
                title.capitalize() if title == "clean" else title: (kind, "pointnet") for kind, title in _KINDS.items()
            }
            return [self._sheet(records, self.name, f"{self.title}: accuracy in %", columns, self._notes(records))]
        return [
            self._sheet(
                records,
                self.name + suffix,
                f"{self.title}: {title} accuracy in %",
                {title_of(backbone): (kind, backbone) for backbone in self.backbones},
                () if suffix else self._notes(records),
            )
            for (kind, title), suffix in zip(_KINDS.items(), ("-clean", ""), strict=True)
        ]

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

    def _sheet(
        self, records: Records, name: str, title: str, columns: Mapping[str, tuple[str, str]], notes: Sequence[str]
    ) -> Table:
        def pair(pooling: str, kind: str, backbone: str) -> tuple[str, str]:
            key = f"{pooling}/{backbone}"
            return percent(figure_in(records, key, kind)), published.cell(self._paper_figure(key, kind))

        rows = [
            [title_of(pooling), *(text for column in columns.values() for text in pair(pooling, *column))]
            for pooling in poolings_in(records, self.poolings)
        ]
        return Table(name, title, ["Pooling", *(text for own in columns for text in (own, "Paper"))], rows, notes)

    def _paper_figure(self, key: str, kind: str) -> float | None:
        return self.paper.get(key, (None, None))[list(_KINDS).index(kind)]

    def _notes(self, records: Records) -> list[str]:
        tested, attacked = (records.settings[name]["examples"] for name in ("test", "clouds"))
        return [
            f"Clean on {tested:,} test clouds, and PGD-200 at radius 0.05 on {attacked:,}. One training seed.",
            precision_note(attacked),
            *method_notes(records),
            self.paper_note,
        ]

    def _draw(self, axes: Axes, records: Records, backbone: str, poolings: Sequence[str]) -> None:
        keys = [f"{pooling}/{backbone}" for pooling in poolings]
        for (kind, title), shift, colour, sample in zip(
            _KINDS.items(), (-0.2, 0.2), ("#bbbbbb", HELD), ("test", "clouds"), strict=True
        ):
            count, places = records.settings[sample]["examples"], np.arange(len(keys)) + shift
            ours = np.array([figure_in(records, key, kind) for key in keys], float)
            ends = np.array([(own, own) if np.isnan(own) else interval(round(own * count), count) for own in ours])
            axes.bar(
                places,
                100 * ours,
                0.4,
                yerr=100 * abs(ends.T - ours),
                color=colour,
                ecolor=CLEAN,
                label=f"Ours, {title}",
            )
            theirs = np.array([self._paper_figure(key, kind) for key in keys], float)
            if not np.isnan(theirs).all():
                label = "The paper's" if shift > 0 else None
                axes.plot(places, theirs, "D", color="black", markerfacecolor="white", markersize=5, label=label)
        axes.set_xticks(
            range(len(keys)), [printable(title_of(name)) for name in poolings], fontsize=8, parse_math=False
        )
        axes.set(ylim=(0, 100), xlim=(-0.6, len(keys) - 0.4), ylabel="Accuracy in %", title=title_of(backbone))

    @property
    def study(self) -> Study:
        return Study(self.measure, self.tables, self.figures)


def _trained(attack: str, source: str = "") -> str:
    return f"The paper trains for 250 epochs at 1,024 points with {attack}.{source}"


_FROM_GAPS = " Its text gives only DeepSym's figures and the lead over MAX and SoftPool."
_ALL = tuple(BACKBONES)
_FIXED = ("max", "sum", "median")
_GRIDS = (
    Grid("table3", "Table 3", "main", published.TABLE_3, _trained("PGD-7"), backbones=_ALL),
    Grid("figure3", "Figure 3", "main", published.TABLE_3, _trained("PGD-7"), _FIXED, _ALL),
    Grid("figure6a", "Figure 6(a)", "pgd1", published.FIGURE_6A, _trained("PGD-1", _FROM_GAPS)),
    Grid("figure6b", "Figure 6(b)", "pgd20", published.FIGURE_6B, _trained("PGD-20", _FROM_GAPS)),
    Grid(
        "figure7",
        "Figure 7",
        "upright",
        {},
        _trained("PGD-7", " Its text says only that DeepSym leads by 13.6 points."),
    ),
    Grid("table7", "Table 7", "scanned", published.TABLE_7, _trained("PGD-1")),
)
STUDIES = {grid.name: grid.study for grid in _GRIDS}
