"""A run's folder: what it holds, and when it may be resumed or replaced."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pc_adv.results.checkpoints import CARD_FILE, MODEL_FILE, PROGRAM_FILE, SETTINGS_FILE, WEIGHTS_FILE
from pc_adv.results.formats import read_json
from pc_adv.results.journal import CURE, Journal, first_difference
from pc_adv.results.out_folders import OutFolder, own_json
from pc_adv.results.result import RESULT_FILE
from pc_adv.support.errors import InputError
from pc_adv.support.files import numbered_names

_LOG_FILES = ("train/events.out.tfevents.*", "validation/events.out.tfevents.*")  # As Keras names them.


class RunFolder(Journal):
    """A journal whose steps are epochs, of which `state` has the last. The card marks the run as finished."""

    def __init__(self, path: Path) -> None:
        super().__init__(path / SETTINGS_FILE)
        self.path, self.logs = path, path / "logs"
        self._products = [path / name for name in (CARD_FILE, RESULT_FILE, MODEL_FILE, "state.npz", "history.json")]
        self.card, _, self.model, self.state, self.history = self._products
        self.weights, self.program = path / WEIGHTS_FILE, path / PROGRAM_FILE
        self._products += [self.weights, self.program]

    @classmethod
    def first_usable(cls, path: Path, settings: dict[str, Any]) -> "RunFolder":
        """The first of `path`, `path-2`, ... that is free or holds this run unfinished."""
        return next(folder for folder in map(cls, numbered_names(path)) if folder.obstacle(settings) is None)

    def open(
        self, settings: dict[str, Any], *, overwrite: bool = False, inputs: Iterable[Path | None] = ()
    ) -> OutFolder:
        """Start a run here, or check that the unfinished one here has the same settings. `inputs` must survive it."""
        self._files = OutFolder(self.path, implied=self.implied(), inputs=inputs)
        if self.header.is_file():
            self._files.check(self.header, *self._products)
        elif obstacle := self.obstacle(settings):
            raise InputError(f"{self.path} {obstacle}")
        with self._files.writing():
            self.begin(settings, overwrite)
        return self._files

    def implied(self) -> Iterator[str]:
        """The files that a run must have written, to have got as far as this one."""
        if self.header.is_file() and "recipe" in (stored := read_json(self.header)):
            yield from (SETTINGS_FILE, self.state.name) if "data" in stored else (SETTINGS_FILE,)
            for record in (self.history, self.card):
                yield from own_json(self.path, record.name, MODEL_FILE, RESULT_FILE)

    def has_model(self) -> bool:
        return self.model.exists() or self.weights.exists()

    def has_progress(self) -> bool:
        return self.state.exists() or self.has_model() or "recipe" not in read_json(self.header)

    def discard(self) -> None:
        self._files.remove(*self._products)
        for log in [log for pattern in _LOG_FILES for log in self.logs.glob(pattern)]:
            log.unlink()

    def difference(self, stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
        return first_difference(stored, wanted)

    def obstacle(self, wanted: dict[str, Any]) -> str | None:
        if self.header.is_file():
            return f"holds a finished run. {CURE}" if self.card.exists() else super().obstacle(wanted)
        is_taken = self.path.is_file() or any(self.path.glob("[!.]*"))
        return "already exists and is not a run. Choose a new or empty folder for `out`." if is_taken else None
