"""The generated parts of the project's pages: the committed experiments, and the leaderboard of the checkpoints.

A part stands between `<!-- generated: NAME -->` and `<!-- end -->`. With `NAME pictures` it has no tables.
"""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from pc_adv.auditing.suites import VERSION
from pc_adv.experiments.catalogue import STUDIES
from pc_adv.experiments.tables import Table
from pc_adv.results.checkpoints import shipped_cards
from pc_adv.results.measurements import ROTATED, headline
from pc_adv.results.records import RECORDS_FILE, Records
from pc_adv.support.errors import InputError
from pc_adv.support.files import remove, staged

RECORDS = Path("docs", "records")
_TRAININGS = {"features": "Adversarial, on features", "lenient": "Adversarial"}
_PART = re.compile(r"(<!-- generated: ([\w-]+)( pictures)? -->\n).*?(<!-- end -->)", re.DOTALL)


def pages(root: Path) -> list[Path]:
    """Those that may have generated parts."""
    return [root / "README.md", *sorted(root.glob("docs/results/*.md"))]


def rendered(root: Path, page: Path) -> str:
    """The page's text as the records and cards under `root` make it."""

    def part(found: re.Match[str]) -> str:
        opening, name, only_pictures, end = found.groups()
        text = leaderboard() if name == "leaderboard" else _experiment(root / RECORDS / name, page, not only_pictures)
        return f"{opening}\n{text}\n{end}"

    return _PART.sub(part, page.read_text(encoding="utf-8"))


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


def _threat(card: dict[str, Any]) -> str:
    threat = card["pgd_threat"]
    if "count" in threat:
        return f"{threat['name']}:{threat['count']}"
    return f"{255 * threat['epsilon']:.3g}/255" if card["domain"] == "signs" else f"{threat['epsilon']:g}"


def _is_rotated(card: dict[str, Any]) -> bool:
    return "rotated_audit_accuracy" in card and "rotated_pgd_accuracy" in card


def _as_audited(card: dict[str, Any]) -> dict[str, Any]:
    """A model that was audited at any heading has only those figures in its row."""
    if not _is_rotated(card):
        return card
    kept = {key: value for key, value in card.items() if not key.startswith("certified_")}
    return kept | {key.removeprefix("rotated_"): value for key, value in card.items() if key.startswith("rotated_")}


def leaderboard() -> str:
    """The shipped classifiers of each domain, the most robust first. PGD-200 flatters, so the unaudited come later.

    Those for another threat than the usual one come last.
    """

    def row(name: str, card: dict[str, Any]) -> list[str]:
        recipe, objective = card["recipe"], card["recipe"].get("objective", "").partition("#")[0]
        training = card["model"].get("defence") or _TRAININGS.get(objective, objective.capitalize())
        training += ", rotated" if recipe.get("rotate") is True else ""
        audit = headline(card, "audit") + " (older suite)" * (card.get("audit_version", VERSION) < VERSION)
        figures = [headline(card, "clean"), headline(card, "pgd"), audit, headline(card, "certified")]
        return [name, card["data"]["name"] + ROTATED * _is_rotated(card), training, _threat(card), *figures]

    def rank(card: dict[str, Any]) -> tuple[bool, bool, bool, float, float]:
        worst = min(card.get("audit_accuracy", 1), card["pgd_accuracy"])
        is_unusual = _threat(card) not in ("0.05", "8/255")
        return is_unusual, "audit_accuracy" not in card, _is_rotated(card), -worst, -card["clean_accuracy"]

    rows = []
    for domain in ("clouds", "signs"):
        cards = {name: _as_audited(card) for name, card in shipped_cards(domain).items() if "pgd_accuracy" in card}
        rows += [row(name, cards[name]) for name in sorted(cards, key=lambda name: rank(cards[name]))]
    header = ["Checkpoint", "Data", "Training", "Threat", "Clean", "Under PGD-200", "Under the audit", "Proven"]
    notes = [
        "A number is an L-infinity radius. Attacks on a defence are adaptive. Rotated test clouds are a harder task."
    ]
    return Table("leaderboard", "Accuracy on the test set", header, rows, notes).markdown()
