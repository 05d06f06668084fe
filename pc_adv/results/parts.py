"""A long measurement, stored batch by batch, so that it resumes and so that several machines can share it."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from pc_adv.results.formats import parsed, read_json
from pc_adv.results.journal import Journal, first_difference
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged

PARTS_FOLDER = "parts"
Arrays = dict[str, np.ndarray]
# A part's arrays of whole inputs have names that start so. Its others hold a few numbers for each example.
INPUTS = ("clean_inputs", "adversarial_inputs")


class Plan(BaseModel):
    """What the parts of one measurement share, and what it takes to report on them without the model or the data.

    Attributes:
        fingerprint: The model's scores on a few examples. A function or a server has no weights to hash.
        architecture: A hash of its layers, since the same weights may sit in others.
        notes: Those of the first run. They need not agree between parts.
    """

    job: str
    settings: dict[str, Any]
    batch_size: int
    fingerprint: list[float]
    architecture: str | None = None
    environment: dict[str, Any]
    notes: dict[str, Any]

    def difference(self, other: "Plan") -> str | None:
        before, now = ({"job": plan.job, **plan.settings, "batch_size": plan.batch_size} for plan in (self, other))
        if difference := first_difference(before, now):
            return difference
        if self.architecture and other.architecture and self.architecture != other.architecture:
            return "the model has other layers"
        first, second = np.array([*zip(self.fingerprint, other.fingerprint, strict=False)]).reshape(-1, 2).T
        # Where the weights are known to be the same, another processor's rounding must not look like another model.
        tolerance = (1e-2 if self.settings["model"]["sha256"] else 1e-4) * np.abs(first).max(initial=0)
        return None if np.allclose(first, second, 0, tolerance) else "the model gives other scores"


class PartsFolder(Journal):
    """A journal whose steps are batches, each in an `.npz` file that is named by its number."""

    def __init__(self, path: Path) -> None:
        super().__init__(path / "plan.json")
        self.path = path

    @property
    def plan(self) -> Plan:
        return parsed(Plan, read_json(self.header), self.header)

    def part(self, number: int | str) -> Path:
        return self.path / f"{number}.npz"

    def finished(self) -> set[str]:
        return {path.stem for path in self.path.glob("*.npz") if path.stem.isdecimal()}

    def has_progress(self) -> bool:
        return bool(self.finished())

    def discard(self) -> None:
        read_json(self.header)  # It refuses a plan.json that is not ours.
        for path in (*map(self.part, self.finished()), *self.path.glob(".*.partial.*"), self.header):
            path.unlink()
        if not any(self.path.iterdir()):
            self.path.rmdir()

    def difference(self, stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
        return self.plan.difference(Plan(**wanted))


@dataclass(frozen=True)
class Shard:
    """One of `count` shares. It takes whole batches, so every example meets the arithmetic of an unsharded run."""

    number: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """From "I/N". Schedulers count from 0 or from 1, so 0/N is another name for N/N."""
        found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not found or int(found[2]) < max(1, int(found[1])):
            raise InputError(f"`shard` must be I/N with I at most N, such as 2/4, not {text!r}.")
        return cls(int(found[1]) or int(found[2]), int(found[2]))

    @classmethod
    def of_folder(cls, path: Path) -> "Shard | None":
        found = re.fullmatch(r"shard-(\d+)-of-(\d+)", path.name)
        return cls(int(found[1]), int(found[2])) if found else None

    @property
    def folder_name(self) -> str:
        return f"shard-{self.number}-of-{self.count}"

    def batches(self, total: int) -> range:
        if self.count > total:
            raise InputError(f"There are {self.count} shards but only {total} batches. Lower that or `batch_size`.")
        return range(self.number - 1, total, self.count)


@dataclass(frozen=True)
class Parts:
    """Finished batches, in the data's order."""

    plan: Plan
    paths: list[Path]

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the plan, with how the data was read, the versions and the hardware."""
        found = {name: self.plan.notes[name] for name in ("reading", "hides_gradients") if self.plan.notes.get(name)}
        return {**self.plan.settings, **found, **self.plan.environment}

    def columns(self) -> Arrays:
        """Every array but the whole inputs, joined over the batches."""
        parts = list(self._read(lambda name: not name.startswith(INPUTS)))
        shared = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: np.concatenate([part[name] for part in parts]) for name in shared}

    def rows(self, name: str, positions: np.ndarray) -> np.ndarray:
        """The rows of one array at these ascending positions."""
        found, start = [], 0
        for part in self._read(name.__eq__):
            found.append(part[name][positions[(positions >= start) & (positions < start + len(part[name]))] - start])
            start += len(part[name])
        return np.concatenate(found)

    def write_inputs(self, name: str, path: Path) -> None:
        """Join one array of inputs into a `.npy` file, without holding it in memory."""
        with staged(path) as temporary, temporary.open("wb") as file:
            for part in self._read(name.__eq__):
                if file.tell() == 0:
                    shape = (self.plan.settings["data"]["examples"], *part[name].shape[1:])
                    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
                file.write(part[name].astype("<f4").tobytes())

    def _read(self, wanted: Callable[[str], bool]) -> Iterator[Arrays]:
        for path in self.paths:
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                    yield {name: stored[name] for name in stored.files if wanted(name)}
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(f"Cannot read {path}: {first_line(error)}. Delete it, and run again.") from error


def gather_shards(folders: Sequence[Path]) -> Parts:
    """The parts of all shards in these folders, if together they are one whole measurement."""
    found: dict[Path, Shard] = {}
    for folder in folders:
        shards = {path: shard for path in (folder, *folder.glob("*")) if (shard := Shard.of_folder(path))}
        if not shards:
            raise InputError(f"{folder} holds no shards. Name the `out` of commands that ran with `shard`.")
        found |= shards
    first = min(found)
    plan, count = PartsFolder(first).plan, found[first].count
    paths: dict[int, Path] = {}
    total = math.ceil(plan.settings["data"]["examples"] / plan.batch_size)
    for path, shard in found.items():
        own = PartsFolder(path)
        if difference := "their number" if shard.count != count else plan.difference(own.plan):
            raise InputError(f"{first} and {path} are shards of different runs: {difference}. Remove or repeat one.")
        paths |= {number: own.part(number) for number in shard.batches(total) if own.part(number).exists()}
    if lacking := sorted({number % count + 1 for number in range(total) if number not in paths}):
        listed = ", ".join(f"{number}/{count}" for number in lacking)
        raise InputError(f"These shards are missing or unfinished: {listed}. Run them, and merge again.")
    return Parts(plan, [paths[number] for number in range(total)])
