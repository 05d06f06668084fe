"""Writing files so that a killed process leaves none half-written, and versioned JSON."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

from pc_adv.core.errors import InputError, first_line

FORMAT_VERSION = 1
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


def write_json(path: Path, content: dict[str, Any], *, indent: int | None = 2) -> None:
    """Store `content` with the present format version."""
    with staged(path) as temporary:
        text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent, allow_nan=False)
        temporary.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` stored, without the format version."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as JSON: {first_line(error)}.") from error
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so pc-adv did not write it.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, newer than this release reads. Upgrade pc-adv.")
    return dict(content)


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


def first_difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """Where stored settings first differ from the wanted ones, in words, or None if they are the same."""
    before, now = dict(_leaves(stored)), dict(_leaves(json.loads(json.dumps(wanted))))
    changed = next((key for key in now | before if before.get(key) != now.get(key)), None)
    return changed and f"{changed} was {before.get(changed)} and is now {now.get(changed)}"


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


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
        raise InputError(f"{taken} already exists. Choose another --out, or pass --overwrite.")
