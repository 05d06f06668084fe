"""A journal whose steps are small enough to stand in its own file: an experiment's cells, or an attack's iterates."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pc_adv.results.formats import read_json, write_json
from pc_adv.results.journal import Journal, complete

RECORDS_FILE = "records.json"


class Records(Journal):
    """The cells in `folder`. Stored ones are reused only if they were made with the same `settings`."""

    def __init__(
        self, folder: Path, settings: dict[str, Any], *, overwrite: bool = False, file: str = RECORDS_FILE
    ) -> None:
        super().__init__(folder / file)
        self.folder, self.settings = folder, settings
        self._cells: dict[str, Any] = self.begin({"settings": settings, "cells": {}}, overwrite)["cells"]

    @classmethod
    def read(cls, folder: Path) -> "Records":
        """Those that `folder` holds, whatever their settings."""
        return cls(folder, read_json(folder / RECORDS_FILE)["settings"])

    @property
    def sha256(self) -> str:
        """A hash of the settings and the cells, as they are stored."""
        stored = json.loads(self.header.read_bytes())
        return hashlib.sha256(json.dumps([stored["settings"], stored["cells"]], sort_keys=True).encode()).hexdigest()

    def has_progress(self) -> bool:
        return read_json(self.header).get("cells") != {}

    def discard(self) -> None:
        """The cells go with the header."""

    def __contains__(self, key: object) -> bool:
        return key in self._cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __getitem__(self, key: str) -> Any:
        return self._cells[key]

    def cell(self, key: str, measure: Callable[[], Any]) -> Any:
        """The stored value, after measuring and storing it if there is none."""
        if key not in self._cells:
            self._cells[key] = json.loads(json.dumps(measure()))
            write_json(self.header, {"settings": self.settings, "cells": self._cells}, indent=None)
        return self._cells[key]

    def fill(self, title: str, cells: Mapping[str, Callable[[], Any]]) -> None:
        """`cell` for each of these, under one progress bar."""
        complete(title, {key: partial(self.cell, key, measure) for key, measure in cells.items()}, self, self.folder)
