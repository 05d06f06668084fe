"""How a model offers attacks and training a quicker way to its own numbers."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

Tensor = Any
# From one example, positions in its flattened form and their new values, to a row of answers for each position.
Probes = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# From an example's shape, to a function of a batch and of how much of the attack is done for each example, from 0 to 1.
# It gives the model's exact scores, with another gradient.
SurrogatePath = Callable[[Sequence[int]], Callable[[Tensor, Tensor], Tensor]]


class HasFastPath(Protocol):
    """A model with a second forward pass that equals `call` up to rounding, gradients included."""

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensor]:
        """The forward pass for examples of this shape, with the weights as they are now.

        Work that depends on the weights alone is done here, outside an attack's loop.
        """

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        """How many examples of this shape stay in cache together in `call` or the `fast` path; None for all."""


def has_fast_path(layer: object) -> bool:
    """Whether `layer` has a `fast_path` that was written for the `call` it has.

    A subclass that overrides `call` alone would otherwise be attacked as if it were its parent.
    """
    for cls in type(layer).__mro__:
        if "fast_path" in vars(cls):
            return True
        if "call" in vars(cls):
            return False
    return False


def probe_path_of(model: object) -> Probes | None:
    """The model's own way to its scores for one-value changes, if its very class defines `probe_path`.

    It is not inherited, because a subclass may add a defence anywhere, and probes that miss it would weaken an attack.
    """
    make = vars(type(model)).get("probe_path")
    return make(model) if make else None


def surrogate_paths_of(model: object) -> dict[str, SurrogatePath]:
    """The model's other backward passes by name, if its very class defines `surrogate_paths`."""
    make = vars(type(model)).get("surrogate_paths")
    return make(model) if make else {}
