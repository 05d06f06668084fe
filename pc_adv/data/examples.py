"""Labelled examples that may be larger than memory."""

import copy
import hashlib
import math
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from pc_adv.support.errors import InputError, require_count


class Examples:
    """Inputs with integer labels. Subsets share the inputs, which are read a batch at a time.

    Args:
        inputs: `[examples, ...]`; a memory-mapped array stays on disk.
        labels: `[examples]`, counted from 0.
        class_names: A name for each label, if known.
        name: What results call this data. Never a path.
        terms: The data's credit and terms of use, which go on a trained model's card.
        groups: `[examples]`. Near-copies, such as the frames of one video, share a class and a number here,
            and `split` keeps them together.
        folders: The label of each class folder by its name, with -1 for one that holds nothing.

    Attributes:
        indices: Each example's row in `inputs`.
        reading: How they are given to a model, as a result records it.
        usual_orders: Published orders of such classes, by the data set's name, in which a model may count them.
    """

    usual_orders: Mapping[str, Sequence[str]] = {}

    def __init__(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        *,
        class_names: Sequence[str] | None = None,
        name: str = "arrays",
        terms: str | None = None,
        groups: np.ndarray | None = None,
        folders: Mapping[str, int] | None = None,
    ) -> None:
        inputs, labels = np.asarray(inputs), np.asarray(labels)
        if inputs.ndim < 2 or len(inputs) == 0:
            raise InputError(f"{name} holds no examples: its inputs have shape {inputs.shape}.")
        if labels.shape != (len(inputs),) or labels.dtype.kind not in "iu":
            raise InputError(
                f"{name} needs one integer label for each of its {len(inputs)} examples, "
                f"but its labels are {labels.dtype} of shape {labels.shape}."
            )
        if labels.min() < 0:
            raise InputError(f"{name} has the label {labels.min()}. Labels count from 0.")
        if class_names and labels.max() >= len(class_names):
            raise InputError(f"{name} has the label {labels.max()}, but only {len(class_names)} class names.")
        if groups is not None and np.shape(groups) != labels.shape:
            raise InputError(f"{name} needs one group for each of its {len(labels)} examples.")
        self._inputs, self._groups = inputs, None if groups is None else np.asarray(groups)
        self.labels = self._stored_labels = labels.astype(np.int64)
        self.indices = np.arange(len(labels))
        self.class_names = tuple(class_names) if class_names else None
        self.name, self.terms, self.folders = name, terms, folders
        self.reading: dict[str, Any] = {}
        self._change: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        """One example's shape."""
        return tuple(self._inputs.shape[1:])

    @property
    def classes(self) -> int | tuple[str, ...]:
        """The class names if there are any, else the number of classes."""
        return self.class_names or int(self.labels.max()) + 1

    def inputs(self, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The inputs at these positions, in memory, as float32."""
        rows = self.indices[positions]
        inputs = np.asarray(self._inputs[rows], np.float32)
        return np.ascontiguousarray(self._change(inputs, rows), np.float32) if self._change else inputs

    def viewed(self, change: Callable[[np.ndarray, np.ndarray], np.ndarray], reading: dict[str, Any]) -> Self:
        """The stored inputs as `change` shows them. It takes a batch and its `indices`, and keeps the shape."""
        return self._with(_change=change, reading=reading)

    def views(self) -> list["Examples"]:
        """These examples, and then any other ways in which a model may want them, in the same units."""
        return [self]

    def noting(self, **facts: Any) -> Self:
        """The same examples, with more in their `reading`."""
        return self._with(reading=self.reading | facts)

    def batches(self, size: int) -> Iterator[slice]:
        """The positions of consecutive batches, the last partial one included."""
        require_count("`batch_size`", size)
        return (slice(start, start + size) for start in range(0, len(self), size))

    def subset(self, positions: np.ndarray | slice) -> Self:
        """The examples at these positions."""
        return self._with(labels=self.labels[positions], indices=self.indices[positions])

    def cropped(self, *region: slice) -> Self:
        """The same examples, each cut to `region`."""
        return self._with(_inputs=self._inputs[(slice(None), *region)])

    def sample(self, limit: int | None, seed: int = 0) -> Self:
        """A seeded sample of `limit` examples in which the classes keep their shares; all of them for None."""
        return self if limit is None else self.subset(self.positions_of_sample(limit, seed))

    def positions_of_sample(self, limit: int, seed: int = 0) -> np.ndarray:
        """Where the examples of `sample` stand, in ascending order."""
        require_count("`limit`", limit)
        require_count("`seed`", seed, minimum=0)
        # Even steps through a list that is sorted by class and shuffled within each.
        random, count = np.random.default_rng(seed), min(limit, len(self))
        by_class = np.lexsort((random.random(len(self)), self.labels))
        return np.sort(by_class[(np.arange(count) * len(self) + random.integers(len(self))) // count])

    def split(self, fraction: float, seed: int = 0) -> tuple["Examples", "Examples"]:
        """The rest, and a held-out `fraction` of each class, or of its groups. No class leaves the rest entirely."""
        held_out = np.zeros(len(self), bool)
        if self._groups is None:
            held_out[self.positions_of_sample(max(1, round(fraction * len(self))), seed)] = True
        else:
            held_out = self._whole_groups(self._groups[self.indices], fraction, seed)
        for label in np.setdiff1d(self.labels, self.labels[~held_out]):
            held_out[np.argmax(self.labels == label)] = False
        if not held_out.any():
            raise InputError(f"{self.name} has too few examples to hold some out. Give each class five that differ.")
        return self.subset(np.flatnonzero(~held_out)), self.subset(np.flatnonzero(held_out))

    def held_out_as_stored(self, fraction: float) -> Self:
        """The part that `split` held out before any renumbering, which would change its draw."""
        held_out = self._with(labels=self._stored_labels[self.indices]).split(fraction)[1]
        return self.subset(np.flatnonzero(np.isin(self.indices, held_out.indices)))

    def relabelled(self, class_names: Sequence[str] | None) -> "Examples":
        """The same examples with labels that count as a model's `class_names` do, if both sides have names."""
        if not class_names or not self.class_names or tuple(class_names) == self.class_names:
            return self
        mapping = class_positions(self.class_names, class_names)
        unknown = [self.class_names[label] for label in np.unique(self.labels) if mapping[label] < 0]
        if unknown:
            raise InputError(
                f"{self.name} has classes that the model does not know: {', '.join(unknown[:8])}. "
                f"Rename them to the model's ({', '.join(class_names[:8])}, ...), or give its `class_names`."
            )
        return self.renumbered(mapping, class_names)

    def renumbered(self, new_labels: np.ndarray, class_names: Sequence[str] | None) -> Self:
        """The same examples with each label replaced by its entry in `new_labels`, and these names for those."""
        return self._with(labels=new_labels[self.labels], class_names=class_names and tuple(class_names), folders=None)

    def describe(self) -> dict[str, Any]:
        """The name, size and hash by which a result records the data that it saw."""
        digest = hashlib.sha256(self.labels.astype("<i8").tobytes())
        for batch in self.batches(256):
            digest.update(self.inputs(batch).tobytes())
        return {"name": self.name, "examples": len(self), "shape": list(self.shape), "sha256": digest.hexdigest()}

    def _whole_groups(self, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
        """A mask of that fraction of each class's groups, rounded up, that leaves each class one."""
        random, chosen = np.random.default_rng(seed), np.zeros(len(self), bool)
        for label in np.unique(self.labels):
            in_class = self.labels == label
            names, sizes = np.unique(groups[in_class], return_counts=True)
            count = min(math.ceil(fraction * len(names) - 1e-9), len(names) - 1)
            # Groups of the usual size come first, so that the split's size does not depend on the seed.
            order = np.lexsort((random.random(len(names)), sizes != np.median(sizes)))
            chosen |= in_class & np.isin(groups, names[order[:count]])
        return chosen

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def class_positions(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    """Each name's position `among` others, or -1."""
    known = {_spelling(name): label for label, name in enumerate(among)}
    exact = {name: label for label, name in enumerate(among)}
    return np.array([exact.get(name, known.get(_spelling(name), -1)) for name in names])


def _spelling(name: str) -> str:
    """A name less what a folder may have lost, such as the slash of "km/h", or gained, such as leading zeros."""
    letters = "".join(char for char in unicodedata.normalize("NFKC", name).casefold() if char not in " _-/()")
    return letters.lstrip("0") if letters.isdecimal() else letters
