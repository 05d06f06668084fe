"""Reading every number of a table."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pc_adv.clouds.files.limits import MAX_POINTS, check_count
from pc_adv.clouds.files.tables.cells import is_comment, split_cells, to_number
from pc_adv.clouds.files.tables.layout import Layout, Line
from pc_adv.support.errors import InputError

TITLE_CURE = "Correct the line, or start it with # if it is a note."
_SAMPLE_LINES = 200
_BLOCK_LINES = 20_000
_TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(mean|average|avg|median|min(imum)?|max(imum)?|count|std|stdev|\d\d%):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    """A table less its titles, comments and labelled totals.

    Attributes:
        values: `[rows, layout.columns]`, with NaN where a cell is missing or holds text.
        first_text: For each of those columns that holds text, the first such line's number and cell.
    """

    layout: Layout
    values: np.ndarray
    first_text: dict[int, Line]


def read_values(path: Path) -> Table:
    """The numbers in a text file."""
    _check_length(path)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        stripped = ((number, line.rstrip("\r\n")) for number, line in enumerate(file, 1))
        lines = (line for line in stripped if line[1].strip(' \t,;|"\x1a'))
        sample = list(islice(lines, _SAMPLE_LINES))
        layout = Layout.of(sample)
        headings = {line for _, line in sample[: layout.first_row]}  # Joined files repeat them.
        rows = (row for row in chain(sample, lines) if row[1] not in headings and not is_comment(row[1]))
        parser = _Parser(layout)
        blocks = [parser.block(block) for block in iter(lambda: list(islice(rows, _BLOCK_LINES)), [])]
    return Table(layout, np.concatenate([np.empty((0, len(layout.columns))), *blocks]), parser.first_text)


def _check_length(path: Path) -> None:
    if path.stat().st_size > MAX_POINTS:
        with path.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b""))
        if lines > MAX_POINTS + _SAMPLE_LINES:
            check_count(lines, "lines")


class _Parser:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.first_text: dict[int, Line] = {}
        self.statistic: Line | None = None

    def block(self, lines: list[Line]) -> np.ndarray:
        separator = None if self.layout.separator == " " else self.layout.separator
        with suppress(ValueError):  # Most tables hold only plain numbers, which NumPy reads many times faster.
            plain = np.loadtxt([line for _, line in lines], delimiter=separator, comments=None, ndmin=2)
            if plain.shape[1] == len(self.layout.columns) and self.statistic is None:
                return plain
        rows = [row for line in lines if (row := self._row(*line))]
        return np.array(rows).reshape(-1, len(self.layout.columns))

    def _row(self, number: int, line: str) -> list[float] | None:
        cells = split_cells(line, self.layout.separator)
        values = [to_number(cell) for cell in cells]
        label = " ".join(cell.strip() for cell, value in zip(cells, values, strict=True) if value is None)
        if _TOTAL.fullmatch(label):
            return None
        if _STATISTIC.fullmatch(label):
            self.statistic = number, label
            return None
        if self.statistic:
            raise InputError(
                f"line {self.statistic[0]} is labelled {self.statistic[1]!r}, but points follow it. "
                "Delete it if it is a summary, or else rename it."
            )
        if len(cells) < self.layout.width:
            raise InputError(
                f"line {number} ({line[:60]!r}) has fewer columns than the others, so the file may be cut off. "
                + TITLE_CURE
            )
        row = []
        for place, column in enumerate(self.layout.columns):
            value = values[column] if column < len(values) else math.nan
            if value is None:
                self.first_text.setdefault(place, (number, cells[column]))
            row.append(math.nan if value is None else value)
        return row
