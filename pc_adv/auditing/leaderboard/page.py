"""The leaderboard as one HTML file that needs nothing else. The same records always give the same text."""

import base64
import hashlib
import math
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from pc_adv.auditing.leaderboard.records import BOARDS, Record
from pc_adv.auditing.leaderboard.standings import Standing
from pc_adv.auditing.leaderboard.tables import main_grid, profile_grid, reported_grid
from pc_adv.auditing.report import rendered

PAGE_FILE = "index.html"
_WIDTH, _HEIGHT = 760, 280  # Of a plot's area, in pixels.
_LETTER, _LINE = 6.6, 14  # The room that a label's letter takes.
_SORTING = """
for (const button of document.querySelectorAll("th button")) button.onclick = () => {
  const head = button.parentNode, body = head.closest("table").tBodies[0];
  const sign = head.ariaSort === "descending" ? 1 : -1, cell = row => row.cells[head.cellIndex];
  const value = own => own.dataset.value ?? -1;
  const order = (a, b) => value(a) - value(b) || a.textContent.localeCompare(b.textContent);
  for (const other of head.parentNode.cells) other.ariaSort = null;
  head.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...[...body.rows].sort((a, b) => sign * order(cell(a), cell(b))));
};
"""


def page_of(standings: Sequence[Standing]) -> str:
    """Its policy allows no request, and no script but the one that sorts."""
    digest = base64.b64encode(hashlib.sha256(_SORTING.encode()).digest()).decode()
    return rendered(
        "leaderboard/page.html", boards=list(map(_board, standings)), script=Markup(_SORTING), digest=digest
    )


def _board(standing: Standing) -> dict[str, Any]:
    grids = {"main": main_grid(standing), "profile": profile_grid(standing), "reported": reported_grid(standing)}
    rows = zip(standing.ranked, standing.summary()["models"], strict=True)
    details = [{"record": record, "behind": row["behind_first"], "attacks": _attacks(record)} for record, row in rows]
    threats = {own.name: own.words for record in standing.ranked for own in record.profile}
    named = {"title": standing.title, "threats": {name: threats.get(name) for name in BOARDS[standing.board].threats}}
    return named | grids | {"details": details, "plot": standing.ranked and _plot(standing.ranked)}


def _attacks(record: Record) -> list[tuple[str, int]]:
    """Each trial, and how many examples it broke that those before it had left."""
    counts = [
        record.model_copy(update={"trials": record.trials[:n]}).holds.sum() for n in range(len(record.trials) + 1)
    ]
    return [(own.title, counts[number] - counts[number + 1]) for number, own in enumerate(record.trials)]


def _plot(records: Sequence[Record]) -> dict[str, Any]:
    """Places in pixels for the ticks, and for each model's dot, whiskers and label."""
    figures = [own.worked_out() for own in records]
    lowest = math.floor(10 * min(own["clean"].interval[0] for own in figures))
    highest = math.ceil(10 * max(own["robust"].interval[1] for own in figures))

    def across(share: float) -> float:
        return round(_WIDTH * (10 * share - lowest) / (10 - lowest), 1)

    def down(share: float) -> float:
        return round(_HEIGHT * (1 - 10 * share / highest), 1)

    dots: list[dict[str, Any]] = [
        {"name": record.name[:30], "x": across(own["clean"].accuracy), "y": down(own["robust"].accuracy)}
        | {"whisker": list(map(down, own["robust"].interval)), "is_weak": bool(record.weaknesses)}
        for record, own in zip(records, figures, strict=True)
    ]
    taken: list[tuple[float, ...]] = [(own["x"] - 5, own["x"] + 5, own["y"]) for own in dots]
    for dot in dots:
        taken.append(place := _free_place(dot["x"], dot["y"], _LETTER * len(dot["name"]), taken))
        is_right = place[0] > dot["x"]
        dot["label"] = round(place[0] if is_right else place[1], 1), round(place[2], 1), "start" if is_right else "end"
    ticks = {"across": [(across(n / 20), 5 * n) for n in range(2 * lowest, 21, 1 + (lowest < 5))]}
    ticks["down"] = [(down(n / 10), 10 * n) for n in range(highest + 1)]
    return {"width": _WIDTH, "height": _HEIGHT, "dots": dots, **ticks}


def _free_place(x: float, y: float, width: float, taken: Sequence[tuple[float, ...]]) -> tuple[float, ...]:
    """The left and right end and the height of the nearest label that is inside the plot and covers nothing."""
    heights = [y + sign * step * _LINE for step in range(10) for sign in (-1, 1)]
    places = [(left, left + width, own) for own in heights for left in (x + 9, x - 9 - width)]

    def is_free(left: float, right: float, height: float) -> bool:
        is_inside = left >= 0 and right <= _WIDTH + 30 and 0 <= height <= _HEIGHT - _LINE / 2
        return is_inside and not any(
            left < own[1] and own[0] < right and abs(height - own[2]) < _LINE - 1 for own in taken
        )

    return next((own for own in places if is_free(*own)), places[0])
