"""A run's folder: what it holds, and when it may be resumed or replaced."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pc_adv.core.checkpoints import CARD_FILE, MODEL_FILE
from pc_adv.core.errors import InputError
from pc_adv.core.files import first_difference, numbered_names, read_json, write_json
from pc_adv.core.out_folders import OutFolder, own_json
from pc_adv.core.results import RESULT_FILE
from pc_adv.core.training.recipe import later_settings

SETTINGS_FILE = "settings.json"
_LOG_FILES = ("train/events.out.tfevents.*", "validation/events.out.tfevents.*")  # As Keras names them.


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

    def open(
        self, settings: dict[str, Any], *, overwrite: bool = False, inputs: Iterable[Path | None] = ()
    ) -> OutFolder:
        """Start a run here, or check that the unfinished one here has the same settings. `inputs` must survive it."""
        out = OutFolder(self.path, implied=self.implied(), inputs=inputs)
        products = (self.card, self.result, self.model, self.state, self.history)
        if self.settings.is_file():
            out.check(self.settings, *products)
        if overwrite and self.settings.is_file():
            out.remove(*products)
            for log in [log for pattern in _LOG_FILES for log in self.logs.glob(pattern)]:
                log.unlink()
        elif obstacle := self._obstacle(settings):
            raise InputError(f"{self.path} {obstacle}")
        with out.writing():
            write_json(self.settings, settings)
        return out

    def implied(self) -> Iterator[str]:
        """The files that a run must have written, to have got as far as this one."""
        if self.settings.is_file() and "recipe" in (stored := read_json(self.settings)):
            yield from (SETTINGS_FILE, self.state.name) if "data" in stored else (SETTINGS_FILE,)
            for record in (self.history, self.card):
                yield from own_json(self.path, record.name, MODEL_FILE, RESULT_FILE)

    def _obstacle(self, settings: dict[str, Any]) -> str | None:
        if not self.settings.is_file():
            is_taken = self.path.is_file() or (self.path.is_dir() and any(self.path.glob("[!.]*")))
            return "already exists and is not a run. Choose a new or empty folder for --out." if is_taken else None
        cure = "Choose another --out, or pass --overwrite to replace it."
        if self.card.exists():
            return f"holds a finished run. {cure}"
        stored = read_json(self.settings)
        recipe = later_settings(settings["recipe"]) | stored.get("recipe", {})
        difference = first_difference({**stored, "recipe": recipe}, settings)
        if difference and (self.state.exists() or self.model.exists() or "recipe" not in stored):
            return f"holds an unfinished run with other settings: {difference}. {cure}"
        return None
