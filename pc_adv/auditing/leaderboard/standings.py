"""Reading and checking records, and ranking them."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from pc_adv.auditing.comparison import paired
from pc_adv.auditing.leaderboard.records import BOARDS, Record
from pc_adv.results.checkpoints import shipped_records
from pc_adv.support.errors import InputError


class Standing(NamedTuple):
    """The records of one board on one copy of its data.

    Attributes:
        ranked: The most robust first. Weak evidence may flatter, so it comes after all the rest.
        unfinished: Those that lack a measurement, or have it by an older suite.
    """

    title: str
    board: str
    ranked: list[Record]
    unfinished: list[Record]

    def summary(self) -> dict[str, Any]:
        """Each row's figures, and how far it is behind the first on the same examples."""
        rows = [
            {"name": own.name, **figures_of(own), "behind_first": paired(self.ranked[0].holds, own.holds)}
            for own in self.ranked
        ]
        return {"board": self.title, "models": rows, "unfinished": [own.name for own in self.unfinished]}


def figures_of(record: Record) -> dict[str, Any]:
    """Under the keys that an audit's JSON has."""
    figures, threats = record.worked_out(), BOARDS[record.board].threats
    flat = {f"{name}_{key}": value for name in figures if name not in threats for key, value in figures[name]}
    rows = [
        {"name": name} | {f"robust_{key}": own for key, own in figures[name]} for name in threats if name in figures
    ]
    return {"examples": len(record.clean), **flat, "threats": rows, "weaknesses": record.weaknesses}


def shipped_folder() -> Path:
    return shipped_records() / "leaderboard"


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.rglob("[!.]*.json"))


def read_records(paths: Iterable[Path]) -> dict[Path, Record]:
    """Those in these files and folders, if none has a fault."""
    files = []
    for path in paths:
        found = files_in(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no leaderboard records.")
        files += found
    records = {file: Record.load(file) for file in {own.resolve(): own for own in files}.values()}
    faults, samples = list[str](), dict[tuple[str, str], Path]()
    for file, record in records.items():
        faults += [f"{file}: {fault}." for fault in record.faults()]
        first = samples.setdefault(record.key[:2], file)
        if records[first].sample != record.sample:
            faults.append(f"{file}: its examples are not those of {first}, though it names the same sample.")
    if faults:
        raise InputError(" ".join(faults))
    return records


def standings(records: Iterable[Record]) -> list[Standing]:
    """A board's first copy of its data is its usual one. Two records of one model count as one, with all attacks."""
    merged: dict[tuple[str, str, str], Record] = {}
    for record in records:
        merged[record.key] = _joined(merged.get(record.key), record)
    copies = list(dict.fromkeys(key[:2] for key in merged))
    in_order = sorted(merged.values(), key=lambda own: (list(BOARDS).index(own.board), copies.index(own.key[:2])))
    found: list[Standing] = []
    for (board, sha256), group in groupby(in_order, key=lambda own: own.key[:2]):
        rows = sorted(group, key=lambda own: (bool(own.weaknesses), -own.holds.sum(), -own.clean.count("1"), own.name))
        is_other = any(own.board == board for own in found)
        title = f"{board}, another copy of the data ({sha256[:8]})" if is_other else board
        found.append(Standing(title, board, *_apart(rows)))
    return found


def _apart(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    return [own for own in records if not own.missing()], [own for own in records if own.missing()]


def _joined(earlier: Record | None, later: Record) -> Record:
    if earlier is None:
        return later
    if (earlier.model, earlier.shape) != (later.model, later.shape):
        raise InputError(f"Two different models are called {later.name} on {later.board}. Give one another `name`.")
    others = [own for own in earlier.trials if own not in later.trials]
    return later.model_copy(update={"trials": [*later.trials, *others]})
