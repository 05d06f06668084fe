"""An experiment's tables, as Markdown, CSV and LaTeX. Every cell stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pc_adv.support.files import staged

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"} | {char: "\\" + char for char in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    """One table.

    Attributes:
        name: Its files' stem.
        notes: The method, sample size and hardware, a sentence or two each.
    """

    name: str
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(_as_markdown, cells))} |"

        table = [line(self.header), "|---" * len(self.header) + "|", *map(line, self.rows)]
        parts = [f"**{_as_markdown(self.title)}**", "\n".join(table), "\n".join(map(_as_markdown, self.notes))]
        return "\n\n".join(filter(None, parts)) + "\n"

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([map(_as_text_cell, row) for row in (self.header, *self.rows)])
        return text.getvalue()

    def latex(self) -> str:
        """A `table` that needs no package."""
        header, *rows = (" & ".join(map(_as_latex, row)) + r" \\" for row in (self.header, *self.rows))
        caption, alignment = _as_latex(" ".join([f"{self.title}.", *self.notes])), "l" + "r" * (len(self.header) - 1)
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{alignment}}}"]
        return "\n".join([*lines, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])

    def save(self, folder: Path) -> None:
        for suffix, text in (("md", self.markdown()), ("csv", self.csv()), ("tex", self.latex())):
            with staged(folder / f"{self.name}.{suffix}") as temporary:
                temporary.write_text(text, encoding="utf-8")


def percent(share: float | None) -> str:
    """One decimal, and an empty cell for no figure."""
    return "" if share is None else f"{100 * share:.1f}"


def beside_paper(ours: Iterable[str], paper: Iterable[float | None]) -> list[str]:
    """Each of our cells, and after it the paper's figure in %, if it gives one."""
    theirs = ("" if figure is None else f"{figure:.1f}" for figure in paper)
    return [cell for pair in zip(ours, theirs, strict=True) for cell in pair]


def paired(titles: Iterable[str], second: str = "Paper") -> list[str]:
    """The header for cells that come in pairs."""
    return [cell for title in titles for cell in (title, second)]


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~$]|&(?=#?\w+;)", r"\\\g<0>", " ".join(text.split()))


def _as_latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))


def _as_text_cell(text: str) -> str:
    """A spreadsheet would run a cell that starts as a formula does."""
    return f"'{text}" if re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"[+-][\d.]+", text) else text
