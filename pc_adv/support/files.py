"""Writing files so that a killed process leaves none half-written, and naming them."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from pc_adv.support.errors import InputError, first_line

# A cell such as #DIV/0! or #N/A. At the start of a row it is not a comment.
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])", re.IGNORECASE)
_write_checks: ContextVar[tuple[Callable[[Path], None], ...]] = ContextVar("write_checks", default=())


@contextmanager
def before_each_write(check: Callable[[Path], None]) -> Iterator[None]:
    """Within the block, `staged` first gives its path to `check`, which may refuse it."""
    token = _write_checks.set((*_write_checks.get(), check))
    try:
        yield
    finally:
        _write_checks.reset(token)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A temporary name for a file or folder, which becomes `path` if the block succeeds."""
    for check in _write_checks.get():
        check(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.stem}-{os.getpid()}.partial{path.suffix}")
    try:
        yield temporary
        if temporary.is_file():
            _require_room_after(temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        remove(temporary)


def _require_room_after(file: Path) -> None:
    """Raise the error of a full disk. `np.save` raises none if only its last few kilobytes are lost."""
    size = file.stat().st_size
    with file.open("ab") as stream:
        stream.write(b"\0")
    os.truncate(file, size)


def remove(path: Path) -> None:
    """Delete a file or folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_names(path: Path) -> tuple[str, ...]:
    """The non-empty lines of a UTF-8 text file, which must have some."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text with one name a line: {first_line(error)}.") from error
    names = tuple(line.strip() for line in text.splitlines() if line.strip())
    if not names:
        raise InputError(f"{path} is empty. It should have one name a line.")
    return names


def numbered_names(path: Path) -> Iterator[Path]:
    """`path`, `path-2`, `path-3` and so on."""
    return (path if number == 1 else path.with_name(f"{path.name}-{number}") for number in count(1))


def new_run_folder(name: str) -> Path:
    """The first of `runs/name`, `runs/name-2` and so on that does not exist."""
    return next(path for path in numbered_names(Path("runs", name)) if not path.exists())


def refuse_to_replace(paths: Iterable[Path], overwrite: bool) -> None:
    """Stop before any work if one of these outputs exists and the user has not asked to replace it."""
    taken = next((path for path in paths if path.exists()), None)
    if taken and not overwrite:
        raise InputError(f"{taken} already exists. Choose another `out`, or pass `overwrite`.")
