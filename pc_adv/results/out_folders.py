"""Folders that we share with the user. Each lists the files that we wrote there, and only those are replaced."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pc_adv.results.formats import read_json, write_json
from pc_adv.results.records import RECORDS_FILE
from pc_adv.support.errors import InputError
from pc_adv.support.files import before_each_write

LIST_FILE = ".pc-adv-files.json"


class OutFolder:
    """The `out` of a command.

    Args:
        implied: Glob patterns for what the folder's record says is ours. They count while it has no list.
        inputs: Files that the command reads, which it may not replace even if it once wrote them.
    """

    def __init__(self, path: Path, *, implied: Iterable[str] = (), inputs: Iterable[Path | None] = ()) -> None:
        self.path, self._inputs = path, [file for file in inputs if file and file.exists()]
        self._list = path / LIST_FILE
        patterns = () if self._list.exists() else implied
        self._implied = {self._name(file) for pattern in patterns for file in path.glob(pattern)}

    def check(self, *files: Path) -> None:
        """Refuse if writing one of these would destroy an input or someone else's file."""
        for file in filter(os.path.lexists, files):
            if file.exists() and any(map(file.samefile, self._inputs)):
                raise InputError(f"{file} is an input of this command, which would replace it. Choose another `out`.")
            if self._name(file) not in self._ours():
                raise InputError(
                    f"{file} already exists, and {self.path} has no record that we wrote it. "
                    "Move it, or choose another `out`."
                )

    def claim(self, file: Path) -> None:
        """List a file that is about to be written."""
        self.check(file)
        if not (self._list.exists() and self._name(file) in self._ours()):
            self._store(self._ours() | {self._name(file)})

    def remove(self, *files: Path) -> None:
        """Delete these, after checking all of them. A file that later takes one's name is not ours."""
        self.check(*files)
        for file in files:
            file.unlink(missing_ok=True)
        self._store(self._ours() - set(map(self._name, files)))

    @contextmanager
    def writing(self, *subfolders: str) -> Iterator[None]:
        """Claim each file that the block stages directly in this folder, or anywhere in these subfolders."""

        def claim_if_here(file: Path) -> None:
            is_here = file.parent == self.path or any(file.is_relative_to(self.path / name) for name in subfolders)
            if is_here and file != self._list:
                self.claim(file)

        with before_each_write(claim_if_here):
            yield

    def _name(self, file: Path) -> str:
        return file.relative_to(self.path).as_posix()

    def _ours(self) -> set[str]:
        return set(read_json(self._list).get("files", ())) if self._list.exists() else self._implied

    def _store(self, names: set[str]) -> None:
        write_json(self._list, {"files": sorted(names)})


def own_json(folder: Path, name: str, *beside: str) -> Iterator[str]:
    """`name` and the files that go with it, if `folder` has that JSON file and it is in our format."""
    with suppress(InputError):
        read_json(folder / name)
        yield from (name, *beside)


def experiment_folder(path: Path, *outputs: str) -> OutFolder:
    """A folder whose `records.json` implies these patterns, in which `{}` stands for its experiment's name."""
    if not any(own_json(path, RECORDS_FILE)):
        return OutFolder(path)
    name = read_json(path / RECORDS_FILE).get("settings", {}).get("experiment")
    return OutFolder(path, implied=[RECORDS_FILE, *(pattern.format(name) for pattern in outputs)])
