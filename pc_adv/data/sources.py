"""Data that has been found but not yet read, and its splits."""

from collections.abc import Callable
from dataclasses import dataclass

from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, require_choice
from pc_adv.support.terminal import log

TEST_FRACTION = 0.2


@dataclass(frozen=True)
class Source:
    """`read` takes one of `splits`, or None if there are none and the data is one undivided set."""

    read: Callable[[str | None], Examples]
    splits: frozenset[str] = frozenset(("train", "test"))

    def split(self, split: str, name: object) -> Examples:
        """That split, or everything if there are no splits. `name` is for messages."""
        require_choice("split", split, ("train", "test"))
        if self.splits and split not in self.splits:
            raise InputError(f"{name} has no {split} split. Add one, or name the folder of the split that it has.")
        return self.read(split if self.splits else None)

    def training_and_test(self, name: object) -> tuple[Examples, Examples]:
        """Both splits. Data with no test split gives up a fixed fifth of each class for one."""
        if self.splits == {"test"}:
            raise InputError(f"{name} has a test split but no train split.")
        if "test" in self.splits:
            return self.read("train"), self.read("test")
        training, test = self.read("train" if self.splits else None).split(TEST_FRACTION)
        log.warning(f"{name} has no test split, so {len(test):,} examples are held out as one.")
        return training, test
