"""A run's folder: what it holds, and when it may be resumed or replaced."""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from pc_adv.core.checkpoints import CARD_FILE, MODEL_FILE
from pc_adv.core.errors import InputError
from pc_adv.core.files import read_json, remove, write_json
from pc_adv.core.results import RESULT_FILE

SETTINGS_FILE = "settings.json"


class RunFolder:
    """The files of one run. The card is written last, and marks the run as finished."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = path / SETTINGS_FILE
        self.state = path / "state.npz"
        self.logs = path / "logs"
        self.history = path / "history.json"
        self.model = path / MODEL_FILE
        self.result = path / RESULT_FILE
        self.card = path / CARD_FILE

    @classmethod
    def first_usable(cls, path: Path, settings: dict[str, Any]) -> "RunFolder":
        """The first of `path`, `path-2`, ... that is free or holds this run unfinished."""
        return next(folder for folder in map(cls, numbered_names(path)) if folder._obstacle(settings) is None)

    def open(self, settings: dict[str, Any], *, overwrite: bool = False) -> None:
        """Start a run here, or check that the unfinished one here has the same settings."""
        if overwrite and self.settings.is_file() and "recipe" in read_json(self.settings):
            for path in (self.card, self.result, self.model, self.state, self.history, self.logs):
                remove(path)
        elif obstacle := self._obstacle(settings):
            raise InputError(f"{self.path} {obstacle}")
        write_json(self.settings, settings)

    def _obstacle(self, settings: dict[str, Any]) -> str | None:
        if not self.settings.is_file():
            is_taken = self.path.is_file() or (self.path.is_dir() and any(self.path.glob("[!.]*")))
            return "already exists and is not a run. Choose a new or empty folder for --out." if is_taken else None
        cure = "Choose another --out, or pass --overwrite to replace it."
        if self.card.exists():
            return f"holds a finished run. {cure}"
        stored, wanted = dict(_leaves(read_json(self.settings))), dict(_leaves(json.loads(json.dumps(settings))))
        changed = [key for key in wanted | stored if stored.get(key) != wanted.get(key)]
        if changed and (self.state.exists() or "recipe.name" not in stored):
            was = f"{changed[0]} was {stored.get(changed[0])} and is now {wanted.get(changed[0])}"
            return f"holds an unfinished run with other settings: {was}. {cure}"
        return None


def numbered_names(path: Path) -> Iterator[Path]:
    """`path`, `path-2`, `path-3` and so on."""
    return (path if number == 1 else path.with_name(f"{path.name}-{number}") for number in count(1))


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
