"""How all long work resumes. It is stored step by step, beside the settings with which it began."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from pc_adv.results.formats import read_json, write_json
from pc_adv.support.errors import InputError, ServerError
from pc_adv.support.terminal import log, progress_bar

CURE = "Choose another `out`, or pass `overwrite` to replace it."
_PROSE = ("title", "words")  # They only repeat other settings, and may be reworded.


class Journal(ABC):
    """The JSON file at `header`, which has the settings, and the finished steps. A subclass says where those lie."""

    def __init__(self, header: Path) -> None:
        self.header = header

    @abstractmethod
    def has_progress(self) -> bool:
        """Whether there is a finished step, given that the header exists."""

    @abstractmethod
    def discard(self) -> None:
        """Delete the finished steps."""

    def difference(self, stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
        """Why the steps under one header are of no use under the other."""
        return first_difference(stored.get("settings", {}), wanted["settings"])

    def is_resumable(self) -> bool:
        return self.header.exists() and self.has_progress()

    def obstacle(self, wanted: dict[str, Any]) -> str | None:
        """Why work with this header can neither begin nor go on here."""
        difference = self.is_resumable() and self.difference(read_json(self.header), wanted)
        return f"holds work with other settings: {difference}. {CURE}" if difference else None

    def begin(self, wanted: dict[str, Any], overwrite: bool) -> dict[str, Any]:
        """The header in force: the stored one if there is something to resume, and otherwise the wanted one."""
        if not overwrite and (obstacle := self.obstacle(wanted)):
            raise InputError(f"{self.header.parent} {obstacle}")
        if overwrite or not self.is_resumable():
            if self.header.exists():
                self.discard()
            write_json(self.header, wanted)
        return read_json(self.header)


def complete(title: str, steps: Mapping[str, Callable[[], object]], finished: Container[str], out: Path | None) -> None:
    """Run the steps that are not among the `finished`. Each stores its own result, in `out` if that is to last."""
    missing = [step for key, step in steps.items() if key not in finished]
    if done := len(steps) - len(missing):
        log.info(f"{title}: {done} of {len(steps)} steps are already in {out}.")
    with progress_bar(title, len(steps), done) as update:
        for step in missing:
            try:
                step()
            except ServerError as error:
                cure = "Repeat the command to resume." if out else "With `out`, a run resumes where it stopped."
                raise ServerError(f"{error} {cure}") from error
            update(advance=1)


def settings_digest(*settings: Any) -> str:
    """Ten characters that tell these settings apart in a folder's name."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]


def first_difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """Where stored settings first differ from the wanted ones, in words, or None if they are the same."""
    before, now = dict(_leaves(stored)), dict(_leaves(json.loads(json.dumps(wanted))))
    changed = next((key for key in now | before if before.get(key) != now.get(key)), None)
    return changed and f"{changed} was {before.get(changed)} and is now {now.get(changed)}"


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, list) and node and isinstance(node[0], dict):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        yield path[1:], node
        return
    for key, value in node.items():
        if not (key in _PROSE and isinstance(value, str)):
            yield from _leaves(value, f"{path}.{key}")
