"""Reading what a user names: a data set's splits, a file or many files. A refusal says which one is at fault."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, first_line, require_choice
from pc_adv.support.terminal import log, progress_bar

SPLITS = ("train", "test")
TEST_FRACTION = 0.2
_Read = TypeVar("_Read")


@dataclass(frozen=True)
class Source:
    """Data that is found but not yet read. `read` takes one of `splits`, or "" if there are none."""

    read: Callable[[str], Examples]
    splits: Collection[str] = SPLITS

    def split(self, split: str, name: object) -> Examples:
        """That split, or everything if there are no splits. `name` is for messages."""
        require_choice("`split`", split, SPLITS)
        if self.splits and split not in self.splits:
            raise InputError(f"{name} has no {split} split. Add one, or name the folder of the split that it has.")
        return self.read(split if self.splits else "")

    def training_and_test(self, name: object) -> tuple[Examples, Examples]:
        """Both splits. Data with no test split gives up a fixed fifth of each class for one."""
        training = self.split("train", name)
        if "test" in self.splits:
            return training, self.read("test")
        training, test = training.split(TEST_FRACTION)
        log.warning(f"{name} has no test split, so {len(test):,} examples are held out as one.")
        return training, test


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put `subject` before any refusal from within the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """`naming`, for a block that reads the file. One that is missing, empty or damaged is refused."""
    with naming(path):
        if not path.is_file():
            raise InputError("it is a folder. Name the files in it." if path.is_dir() else "there is no such file.")
        if path.stat().st_size == 0:
            raise InputError("it is empty.")
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Decoders raise whatever a damaged file happens to trigger.
            raise InputError(f"it cannot be decoded ({first_line(error)}). It may be damaged or cut off.") from error


def read_each(read: Callable[[Any], _Read], files: Collection[Any], title: str) -> Iterator[_Read]:
    """What `read` gives for each file, under a progress bar. Those that it refuses are named together at the end."""
    problems = []
    with progress_bar(title, len(files)) as update:
        for file in files:
            try:
                yield read(file)
            except InputError as error:
                problems.append(str(error))
            update(advance=1)
    if problems:
        raise InputError(f"Repair or remove {len(problems)} of {len(files)} files. {' '.join(problems[:5])}")
