"""The generated parts of the project's pages: the committed experiments, and the leaderboard.

A part stands between `<!-- generated: NAME -->` and `<!-- end -->`. With `NAME pictures` it has no tables.
"""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from pc_adv.auditing.leaderboard.page import PAGE_FILE, page_of
from pc_adv.auditing.leaderboard.standings import Standing, read_records, standings
from pc_adv.auditing.leaderboard.tables import Grid, main_grid, profile_grid
from pc_adv.experiments.catalogue import STUDIES
from pc_adv.experiments.tables import Table
from pc_adv.results.checkpoints import RECORDS
from pc_adv.results.records import RECORDS_FILE, Records
from pc_adv.support.errors import InputError
from pc_adv.support.files import remove, staged

_BOARDS = RECORDS / "leaderboard"
_PART = re.compile(r"(<!-- generated: ([\w-]+)( pictures)? -->\n).*?(<!-- end -->)", re.DOTALL)


def pages(root: Path) -> list[Path]:
    """Those that are generated, or may have generated parts."""
    return [root / "README.md", *sorted(root.glob("docs/results/*.md")), root / _BOARDS / PAGE_FILE]


def rendered(root: Path, page: Path) -> str:
    """The page's text as the records under `root` make it."""

    def part(found: re.Match[str]) -> str:
        opening, name, only_pictures, end = found.groups()
        if name in ("leaderboard", "profiles"):
            text = _boards(root, main_grid, "Best known") if name == "leaderboard" else _boards(root, profile_grid)
        else:
            text = _experiment(root / RECORDS / name, page, not only_pictures)
        return f"{opening}\n{text}\n{end}"

    return page_of(_standings(root)) if page.name == PAGE_FILE else _PART.sub(part, page.read_text(encoding="utf-8"))


def update(root: Path) -> None:
    for page in pages(root):
        with staged(page) as temporary:
            temporary.write_text(rendered(root, page), encoding="utf-8")


def publish(root: Path, folder: Path) -> None:
    """Take the records and figures in an experiment's folder in place of the committed ones."""
    name = Records.read(folder).settings.get("experiment", "")
    if name not in STUDIES:
        raise InputError(f"{folder} does not come from pc-adv reproduce.")
    with staged(root / RECORDS / name) as temporary:
        temporary.mkdir()
        for file in (folder / RECORDS_FILE, *folder.glob("*.png")):
            shutil.copy(file, temporary)
        remove(root / RECORDS / name)


def _experiment(folder: Path, page: Path, with_tables: bool) -> str:
    if not folder.exists():
        return f"Not run. The command is `pc-adv reproduce {folder.name}`.\n"
    tables = [table.markdown() for table in STUDIES[folder.name].tables(Records.read(folder)) if with_tables]
    link = os.path.relpath(folder, page.parent)
    figures = [f"![{file.stem}]({link}/{file.name})\n" for file in sorted(folder.glob("*.png"))]
    return "\n".join([*tables, *figures])


def _standings(root: Path) -> list[Standing]:
    return standings(read_records([root / _BOARDS]).values())


def _boards(root: Path, grid_of: Callable[[Standing], Grid], *detailed: str) -> str:
    grids = {own.title: grid_of(own) for own in _standings(root)}
    return "\n".join(
        Table("", title, own.header, own.texts(*detailed), own.notes).markdown() for title, own in grids.items()
    )
