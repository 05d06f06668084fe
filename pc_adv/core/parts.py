"""A long measurement, stored batch by batch, so that it resumes and so that several machines can share it."""

import math
import re
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.core import environment
from pc_adv.core.errors import InputError, ServerError, first_line, require_count
from pc_adv.core.examples import Examples
from pc_adv.core.files import first_difference, read_json, staged, write_json
from pc_adv.core.identities import architecture_hash
from pc_adv.core.terminal import progress_bar, tell
from pc_adv.core.victims import Victim

PLAN_FILE, PARTS_FOLDER = "plan.json", "parts"
Arrays = dict[str, np.ndarray]
# A part's arrays of whole inputs have names that start so. Its others hold a few numbers for each example.
_INPUTS = ("clean_inputs", "adversarial_inputs")
_FINGERPRINTED = 4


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
            raise InputError(f"--shard must be I/N with I at most N, such as 2/4, not {text!r}.")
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
            raise InputError(
                f"There are {self.count} shards but only {total} batches. Use fewer, or a lower --batch-size."
            )
        return range(self.number - 1, total, self.count)


@dataclass(frozen=True)
class Parts:
    """Finished batches, in the data's order.

    Attributes:
        plan: Its "job", "settings" and "batch_size" are the same for all parts. Its "notes" are the first run's.
    """

    plan: dict[str, Any]
    paths: list[Path]

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the plan, with how the data was read, the versions and the hardware."""
        found = {
            name: self.plan["notes"][name] for name in ("reading", "hides_gradients") if self.plan["notes"].get(name)
        }
        return {**self.plan["settings"], **found, **self.plan["environment"]}

    def columns(self) -> Arrays:
        """Every array but the whole inputs, joined over the batches."""
        parts = list(self._read(lambda name: not name.startswith(_INPUTS)))
        return {
            name: np.concatenate([part[name] for part in parts])
            for name in parts[0]
            if all(name in part for part in parts)
        }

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
                    shape = (self.plan["settings"]["data"]["examples"], *part[name].shape[1:])
                    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
                file.write(part[name].astype("<f4").tobytes())

    def _read(self, wanted: Callable[[str], bool]) -> Iterator[Arrays]:
        for path in self.paths:
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                    yield {name: stored[name] for name in stored.files if wanted(name)}
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"Cannot read {path}: {first_line(error)}. Delete it, and repeat its command."
                ) from error


def make_plan(
    job: str, victim: Victim, examples: Examples, settings: dict[str, Any], batch_size: int, **notes: Any
) -> dict[str, Any]:
    """What parts must share, and what is needed to report on them without the model or the data."""
    require_count("batch_size", batch_size)
    described = {"model": victim.describe(), "data": examples.describe(), **settings}
    # The same weights may sit in other layers, and a function or a server has none to hash. Its answers tell.
    scores = np.zeros(0) if victim.is_random else victim.own_scores(examples.inputs(slice(_FINGERPRINTED)))
    return {
        "job": job,
        "settings": described,
        "batch_size": batch_size,
        "fingerprint": np.nan_to_num(scores, posinf=0, neginf=0).ravel().tolist(),
        "architecture": architecture_hash(victim.model),
        "environment": {"versions": environment.versions(), "hardware": environment.hardware()},
        "notes": {"class_names": victim.class_names or examples.class_names, "reading": examples.reading, **notes},
    }


@contextmanager
def measured(
    plan: dict[str, Any],
    examples: Examples,
    measure: Callable[[Examples], Arrays],
    title: str,
    out: Path | None,
    shard: Shard | None,
    overwrite: bool,
) -> Iterator[Parts]:
    """Measure the batches that `out` does not hold yet. Parts that are no shard's go when the block has succeeded."""
    if shard and not out:
        raise InputError("--shard needs --out, a folder to leave its share in.")
    batches = list(examples.batches(plan["batch_size"]))
    numbers = (shard or Shard(1, 1)).batches(len(batches))
    with tempfile.TemporaryDirectory() as scratch:
        folder = out / (shard.folder_name if shard else PARTS_FOLDER) if out else Path(scratch)
        plan = _open(folder, plan, overwrite)
        paths = {number: _part_path(folder, number) for number in numbers}
        missing = [number for number, path in paths.items() if not path.exists()]
        if len(missing) < len(paths):
            tell(f"Resuming {out}: {len(paths) - len(missing)} of {len(paths)} batches are done.")
        with progress_bar(title, len(paths), len(paths) - len(missing)) as update:
            for number in missing:
                batch, started = examples.subset(np.arange(len(examples))[batches[number]]), time.perf_counter()
                try:
                    arrays = measure(batch) | {"indices": batch.indices, "labels": batch.labels}
                except ServerError as error:
                    cure = "Repeat the command to resume." if out else "With --out, a run resumes where it stopped."
                    raise ServerError(f"{error} {cure}") from error
                arrays["seconds"] = np.array([time.perf_counter() - started])
                if shard:
                    arrays["clean_inputs"] = batch.inputs()  # A merge draws them, and has no data.
                kept: dict[str, Any] = {
                    name: array for name, array in arrays.items() if out or not name.startswith(_INPUTS)
                }
                with staged(paths[number]) as temporary:
                    np.savez(temporary, **kept)
                update(advance=1)
        yield Parts(plan, list(paths.values()))
        if not shard:
            _remove_parts(folder)


def gather_shards(folders: Sequence[Path]) -> Parts:
    """The parts of all shards in these folders, if together they are one whole measurement."""
    found: dict[Path, Shard] = {}
    for folder in folders:
        shards = {path: shard for path in (folder, *folder.glob("*")) if (shard := Shard.of_folder(path))}
        if not shards:
            raise InputError(f"{folder} holds no shards. Name the --out of commands that ran with --shard.")
        found |= shards
    first = min(found)
    plan, count = _read_plan(first), found[first].count
    paths: dict[int, Path] = {}
    total = math.ceil(plan["settings"]["data"]["examples"] / plan["batch_size"])
    for path, shard in found.items():
        difference = "their number" if shard.count != count else _difference(plan, _read_plan(path))
        if difference:
            raise InputError(f"{first} and {path} are shards of different runs: {difference}. Remove or repeat one.")
        own = {number: _part_path(path, number) for number in shard.batches(total)}
        paths |= {number: part for number, part in own.items() if part.exists()}
    if lacking := sorted({number % count + 1 for number in range(total) if number not in paths}):
        listed = ", ".join(f"{number}/{count}" for number in lacking)
        raise InputError(f"These shards are missing or unfinished: {listed}. Run them, and merge again.")
    return Parts(plan, [paths[number] for number in range(total)])


def has_parts(folder: Path) -> bool:
    """Whether there is something to resume."""
    return (folder / PLAN_FILE).exists() and any(folder.glob("[0-9]*.npz"))


def _part_path(folder: Path, number: int) -> Path:
    return folder / f"{number}.npz"


def _remove_parts(folder: Path) -> None:
    for path in (*folder.glob("*.npz"), folder / PLAN_FILE):
        if path.stem.isdecimal() or path.name == PLAN_FILE:
            path.unlink()
    for leftover in folder.glob(".*.partial.*"):
        leftover.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def _read_plan(folder: Path) -> dict[str, Any]:
    return read_json(folder / PLAN_FILE)


def _open(folder: Path, plan: dict[str, Any], overwrite: bool) -> dict[str, Any]:
    """The plan in force: the stored one if there is something to resume."""
    if (folder / PLAN_FILE).exists():
        if not overwrite and has_parts(folder):
            if difference := _difference(_read_plan(folder), plan):
                raise InputError(
                    f"{folder.parent} holds a run with other settings: {difference}. "
                    "Choose another --out, or pass --overwrite to replace it."
                )
            return _read_plan(folder)
        _read_plan(folder)  # It refuses a plan.json that is not ours.
        _remove_parts(folder)
    elif any(folder.glob("[!.]*")):
        raise InputError(f"{folder} is needed for work in progress, and holds other files. Choose another --out.")
    write_json(folder / PLAN_FILE, plan)
    return _read_plan(folder)


def _difference(stored: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    before, now = (
        {"job": plan["job"], **plan["settings"], "batch_size": plan["batch_size"]} for plan in (stored, wanted)
    )
    if difference := first_difference(before, now):
        return difference
    if len({plan["architecture"] for plan in (stored, wanted) if "architecture" in plan}) > 1:
        return "the model has other layers"
    count = min(len(stored["fingerprint"]), len(wanted["fingerprint"]))
    first, second = (np.array(plan["fingerprint"][:count]) for plan in (stored, wanted))
    # Where the weights are known to be the same, another processor's rounding must not look like another model.
    tolerance = (1e-2 if now["model"]["sha256"] else 1e-4) * np.abs(first).max(initial=0)
    return None if np.allclose(first, second, 0, tolerance) else "the model gives other scores"
