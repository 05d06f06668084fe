"""The `out` of an evaluation or an audit. Only the files that we wrote there are ever replaced."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pc_adv.results.formats import read_json, write_json
from pc_adv.results.journal import CURE
from pc_adv.results.out_folders import OutFolder, own_json
from pc_adv.results.parts import PARTS_FOLDER, PartsFolder
from pc_adv.results.result import AUDIT_FILE, CERTIFIED_FILE, REPORT_FILE, RESULT_FILE
from pc_adv.support.errors import InputError
from pc_adv.support.files import numbered_names

PLAN_FILE = "measured.json"  # What it takes to tell whether a finished audit was of the same model.
_PICTURES = ("clouds", "signs")
_RESULTS: tuple[str, ...] = (REPORT_FILE, AUDIT_FILE, CERTIFIED_FILE, PLAN_FILE, "adversarial*.npy")
_RESULTS += (*(f"{stem}*.png" for stem in _PICTURES), RESULT_FILE)


class ResultFolder(OutFolder):
    def __init__(self, path: str | Path) -> None:
        path = Path(path)
        stored = [read_json(path / name) for name in own_json(path, RESULT_FILE)]
        super().__init__(path, implied=[name for result in stored for name in result.get("files", [RESULT_FILE])])

    def refuse_taken(self, *names: str, overwrite: bool) -> None:
        """Stop before any work if one of these files is someone else's, or a result would be replaced unasked."""
        self.check(*(self.path / name for name in names))
        is_unfinished = PartsFolder(self.path / PARTS_FOLDER).is_resumable()  # They go only when every file is written.
        if self._results() and not (overwrite or is_unfinished):
            raise InputError(f"{self.path} already holds a result. {CURE}")

    @contextmanager
    def writing(self, *subfolders: str) -> Iterator[None]:
        """When all is written, `result.json` itself lists the files, unless the folder also holds others of ours."""
        with super().writing(*subfolders):
            yield
        if (names := self._ours()) == set(map(self._name, self._results())):
            file = self.path / RESULT_FILE
            write_json(file, read_json(file) | {"files": sorted(names)}, indent=None)
            self._implied = names
            self._list.unlink(missing_ok=True)

    def clear(self) -> None:
        """Delete the result that a new one replaces."""
        self.remove(*self._results())

    def free_name(self, name: str) -> Path:
        """A path for a picture: `name`, or a numbered one if the user has a file of that name."""
        file = self.path / name
        numbered = (file.with_stem(path.name) for path in numbered_names(Path(file.stem)))
        return next(path for path in numbered if not path.exists())

    def _results(self) -> list[Path]:
        ours = self._ours()
        return [file for pattern in _RESULTS for file in self.path.glob(pattern) if self._name(file) in ours]


def other_threat_file(name: str) -> str:
    return f"adversarial-{name}.npy"
