"""An experiment's finished cells, stored as they come so that a killed experiment resumes."""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pc_adv.core.errors import InputError
from pc_adv.core.files import first_difference, read_json, write_json

RECORDS_FILE = "records.json"


class Records:
    """The cells in `folder`. Stored ones are reused only if they were made with the same `settings`."""

    def __init__(self, folder: Path, settings: dict[str, Any], *, overwrite: bool = False) -> None:
        self.folder, self._path, self.settings = folder, folder / RECORDS_FILE, settings
        self._cells: dict[str, Any] = {}
        stored = read_json(self._path) if self._path.exists() and not overwrite else {"cells": {}}
        if stored.get("cells") != {}:
            if difference := first_difference(stored.get("settings", {}), settings):
                raise InputError(
                    f"{folder} holds an experiment with other settings: {difference}. "
                    "Choose another --out, or pass --overwrite to replace it."
                )
            self._cells = stored["cells"]
        else:
            self._save()

    @classmethod
    def read(cls, folder: Path) -> "Records":
        """Those that `folder` holds, whatever their settings."""
        return cls(folder, read_json(folder / RECORDS_FILE)["settings"])

    @property
    def sha256(self) -> str:
        """A hash of the settings and the cells."""
        return hashlib.sha256(json.dumps([self.settings, self._cells], sort_keys=True).encode()).hexdigest()

    def __contains__(self, key: str) -> bool:
        return key in self._cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __getitem__(self, key: str) -> Any:
        return self._cells[key]

    def cell(self, key: str, measure: Callable[[], Any]) -> Any:
        """The stored value, after measuring and storing it if there is none."""
        if key not in self._cells:
            self._cells[key] = json.loads(json.dumps(measure()))
            self._save()
        return self._cells[key]

    def _save(self) -> None:
        write_json(self._path, {"settings": self.settings, "cells": self._cells}, indent=None)
