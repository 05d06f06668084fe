"""A standing as text cells, which the terminal, the page and the README share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pc_adv.auditing.leaderboard import records
from pc_adv.auditing.leaderboard.records import BOARDS, Figure, Record, ThreatTrial
from pc_adv.auditing.leaderboard.standings import Standing
from pc_adv.auditing.suites import VERSION

_WEAK = "weak evidence"


class Cell(NamedTuple):
    """`detail` may be left out where there is little room. `value` is what it sorts by, if not by its text."""

    text: str
    detail: str = ""
    value: float | None = None

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str]

    def texts(self, *detailed: str) -> list[list[str]]:
        """With the details of these columns alone."""
        columns = [title in detailed for title in self.header]
        return [[str(own) if full else own.text for own, full in zip(row, columns, strict=True)] for row in self.rows]


def main_grid(standing: Standing) -> Grid:
    """The measured figures in the board's ball."""

    def row(record: Record) -> list[Cell]:
        figures, weak = record.worked_out(), f", {_WEAK}" * bool(record.weaknesses)
        robust, rest = (
            _cell(figures["robust"], weak),
            (_cell(figures.get(own)) for own in ("certified", "audit", "pgd")),
        )
        return [Cell(record.name), Cell(record.about), _size(record), _cell(figures["clean"]), robust, *rest]

    notes = [f"All met the same {records.SAMPLE} test examples, and {BOARDS[standing.board].words}."]
    notes += [
        f"The audit of {own.name} is {_WEAK}: {', '.join(own.weaknesses)}." for own in standing.ranked if own.weaknesses
    ]
    notes += [f"{own.name} is not ranked, since it lacks: {'; '.join(own.missing())}." for own in standing.unfinished]
    size = BOARDS[standing.board].size
    header = ["Model", "What it is", size, "Clean", "Best known", "Proven", f"Audit, version {VERSION}", "PGD-200"]
    return Grid(header, list(map(row, standing.ranked)), notes)


def profile_grid(standing: Standing) -> Grid:
    """Those under the other threats."""

    def cell(trial: ThreatTrial | None) -> Cell:
        return _cell(trial.figure, "*" * bool(trial.weaknesses)) if trial and trial.right else Cell("")

    names, ranked = BOARDS[standing.board].threats, standing.ranked
    rows = [[Cell(own.name), *(cell(own.threat_trial(name)) for name in names)] for own in ranked]
    trials = [(own.name, trial) for own in ranked for name in names if (trial := own.threat_trial(name))]
    notes = [f"Quick audits of {records.PROFILED} of the examples, which flatter. Corruptions are an average case."]
    notes += ["A star marks an audit with a warning."] * any(trial.weaknesses for _, trial in trials)
    notes += [f"{name} cannot meet {trial.name}. {trial.skipped}" for name, trial in trials if trial.skipped]
    return Grid(["Model", *map(str.capitalize, names)], rows, notes)


def reported_grid(standing: Standing) -> Grid:
    """What others have published, by their own attacks and on their own samples."""
    rows = []
    for record in standing.ranked:
        if own := record.reported:
            shares = own.clean_accuracy, own.robust_accuracy
            cells = (Cell("") if share is None else Cell(f"{share:.1%}", value=share) for share in shares)
            rows.append([Cell(record.name), *cells, Cell(own.source)])
    return Grid(
        ["Model", "Clean", "Under attack", "Source"], rows, ["Nobody has checked these here, and they are not ranked."]
    )


def _size(record: Record) -> Cell:
    """A model for fewer points leaves the attacker fewer to move."""
    sides = record.shape[:-1]
    return Cell(" x ".join(f"{side:,}" for side in sides), value=math.prod(sides))


def _cell(figure: Figure | None, mark: str = "") -> Cell:
    if figure is None:
        return Cell("")
    low, high = figure.interval
    return Cell(f"{figure.accuracy:.1%}{mark}", f"{100 * low:.1f} to {100 * high:.1f}", figure.accuracy)
