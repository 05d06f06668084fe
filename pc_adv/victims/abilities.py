"""What a model can do beside giving scores. Its adapter declares that, and no other code asks the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from pc_adv.victims.twins import MakeTwin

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


@runtime_checkable
class SplitsAtMaximum(Protocol):
    """A fast path that can also run the parts before and after a maximum over the points alone, if it has one."""

    @property
    def has_maximum(self) -> bool: ...

    def before_maximum(self, inputs: Tensor, /) -> Tensor: ...

    def after_maximum(self, maxima: Tensor, shape: Sequence[int]) -> Tensor: ...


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


@dataclass(frozen=True, kw_only=True)
class DefenceSpec:
    """What a defended model's method `defence()` returns.

    An adaptive attacker attacks the whole model, and then tries the `adaptive_attacks`. An oblivious one does neither.

    Attributes:
        name: As results give it.
        undefended: The victim that an oblivious attacker takes for the model; None if the defence cannot be taken off.
        adaptive_attacks: From an attack, to others with its budget that aim at the defence.
        is_approximated: Whether the backward pass takes the defence for the identity.
    """

    name: str
    undefended: Any = None
    adaptive_attacks: Callable[[Any], Sequence[Any]] = lambda attack: ()
    is_approximated: bool = False


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What attacks and training may use.

    Attributes:
        compiles: Whether the adapter's `scores` takes tensors inside compiled code. None leaves that to a trial.
        gradient: Whether a gradient can be asked for. It may still turn out to be useless.
        training: Whether the model is a Keras model, which can be trained and exported.
        is_ours: Whether every layer is this project's own, so that it needs no checks and suits XLA.
        is_random: Whether it has been seen to answer differently to the same input.
        surrogates: Its own other backward passes, by name.
        probes: Makes its quicker way to the scores of one-value changes.
        exact_path: A quicker pass that gives the very same bits, and so may judge an attack.
        twin: Makes what gives it a gradient, if it does not compile.
        no_gradient: Why there is none after all, in a sentence.
    """

    compiles: bool | None = False
    gradient: bool = False
    training: bool = False
    is_ours: bool = False
    is_random: bool = False
    fast_path: HasFastPath | None = None
    surrogates: Mapping[str, SurrogatePath] = field(default_factory=dict)
    probes: Callable[[], Probes | None] | None = None
    exact_path: Callable[[Tensor], Tensor] | None = None
    defence: DefenceSpec | None = None
    twin: MakeTwin | None = None
    no_gradient: str = ""


def declared_by(model: Any) -> Abilities:
    """What a model's own methods offer. Its other paths count only if its very class defines them.

    A subclass may add a defence anywhere, and a short cut that missed it would weaken an attack.
    """
    own, is_fast = vars(type(model)), has_fast_path(model)
    defence = model.defence() if callable(getattr(model, "defence", None)) else None
    return Abilities(
        is_ours=is_fast and not getattr(model, "has_foreign_layers", False),
        fast_path=model if is_fast else None,
        surrogates=model.surrogate_paths() if "surrogate_paths" in own else {},
        probes=model.probe_path if "probe_path" in own else None,
        exact_path=model.exact_path if "exact_path" in own else None,
        defence=defence if isinstance(defence, DefenceSpec) else None,
    )
