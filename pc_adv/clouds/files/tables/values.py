"""Reading every number of a table."""

import math
import re
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pc_adv.clouds.files.parsing import MAX_POINTS, check_count
from pc_adv.clouds.files.tables.cells import is_comment, split_cells, to_number
from pc_adv.clouds.files.tables.layout import Layout, Line
from pc_adv.support.errors import InputError

TITLE_CURE = "Correct the line, or start it with # if it is a note."
_SAMPLE_LINES = 200
_BLOCK_LINES = 20_000
_TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(mean|average|avg|median|min(imum)?|max(imum)?|count|std|stdev|\d\d%):?", re.IGNORECASE)


class Table:
    """The numbers in a text file, less its titles, comments and labelled totals.

    Attributes:
        values: `[rows, layout.columns]`, with NaN where a cell is missing or holds text.
        first_text: For each of those columns that holds text, the first such line's number and cell.
    """

    def __init__(self, path: Path) -> None:
        _check_length(path)
        self.first_text: dict[int, Line] = {}
        self._statistic: Line | None = None
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            stripped = ((number, line.rstrip("\r\n")) for number, line in enumerate(file, 1))
            lines = (line for line in stripped if line[1].strip(' \t,;|"\x1a'))
            sample = list(islice(lines, _SAMPLE_LINES))
            self.layout = Layout(sample)
            headings = {line for _, line in sample[: self.layout.first_row]}  # Joined files repeat them.
            rows = (row for row in chain(sample, lines) if row[1] not in headings and not is_comment(row[1]))
            blocks = [self._block(block) for block in iter(lambda: list(islice(rows, _BLOCK_LINES)), [])]
        self.values = np.concatenate([np.empty((0, len(self.layout.columns))), *blocks])

    def _block(self, lines: list[Line]) -> np.ndarray:
        separator = None if self.layout.separator == " " else self.layout.separator
        with suppress(ValueError):  # Most tables hold only plain numbers, which NumPy reads many times faster.
            plain = np.loadtxt([line for _, line in lines], delimiter=separator, comments=None, ndmin=2)
            if plain.shape[1] == len(self.layout.columns) and self._statistic is None:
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
            self._statistic = number, label
            return None
        if self._statistic:
            raise InputError(
                f"line {self._statistic[0]} is labelled {self._statistic[1]!r}, but points follow it. "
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


def _check_length(path: Path) -> None:
    if path.stat().st_size > MAX_POINTS:
        with path.open("rb") as file:
            lines = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b""))
        if lines > MAX_POINTS + _SAMPLE_LINES:
            check_count(lines, "lines")
