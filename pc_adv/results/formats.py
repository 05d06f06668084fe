"""Versioned JSON. Whatever an earlier release wrote is upgraded as it is read."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from pc_adv.results.upgrade import upgrade
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged

FORMAT_VERSION = 2
_Record = TypeVar("_Record")


def write_json(path: Path, content: dict[str, Any], *, indent: int | None = 2) -> None:
    """Store `content` with the present format version."""
    with staged(path) as temporary:
        text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=indent, allow_nan=False)
        temporary.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    """What `write_json` stored, in the present format and without its version."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as JSON: {first_line(error)}.") from error
    version = content.pop("format_version", None) if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so pc-adv did not write it.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, newer than this release reads. Upgrade pc-adv.")
    try:
        return dict(content if version == FORMAT_VERSION else upgrade(content))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)} is missing or wrong.") from error


def parsed(kind: type[_Record], content: Any, path: Path) -> _Record:
    """A record of that type from what `path` held."""
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path} is not whole: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from error
