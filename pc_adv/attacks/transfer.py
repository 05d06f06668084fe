"""Attacking a model through another that has a gradient (Papernot et al., 2017; Liu et al., 2017)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from keras import ops

from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.gradient import GradientAttack
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError
from pc_adv.victims.victim import Victim

Bridge = Callable[[Tensor], Tensor]  # From the attacked model's inputs to a surrogate's.


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A model that stands in for the one under attack.

    Attributes:
        classes: Its class for each of the attacked model's. None if that is unknown.
    """

    name: str
    victim: Victim
    bridge: Bridge
    classes: np.ndarray | None


class _Through(Access):
    """A surrogate, searched within the attacked model's bounds. A lead on it is never enough to stop."""

    def __init__(self, surrogate: Surrogate, bounded: Access) -> None:
        super().__init__(surrogate.victim, surrogate.bridge)
        self.clip, self._key = bounded.clip, (*self._key, surrogate)

    def standing(self, sign: int, logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        lead, _ = super().standing(sign, logits, classes)
        return lead, ops.greater(lead, np.inf)


@dataclass(frozen=True, kw_only=True)
class Transfer(Attack):
    """Run `attack` to its end on the surrogate, and show the model only what fooled that most."""

    name = "transfer"

    attack: GradientAttack
    surrogate: Surrogate

    def __post_init__(self) -> None:
        """Its parts have checked themselves."""

    @classmethod
    def of(cls, attack: GradientAttack, surrogate: Surrogate, sample: Task) -> Self | None:
        """With the attack suited to the surrogate. None if it needs a backward pass that that does not have."""
        access, classes = _Through(surrogate, sample.access), surrogate.victim.spec.classes
        if attack.surrogate and attack.surrogate not in access.surrogates(sample.inputs.shape[1:]):
            return None
        is_blind = not access.gradient(sample.inputs, 0 * sample.labels).any()
        return cls(attack=attack.suited_to(classes, straight_through=is_blind), surrogate=surrogate)

    def describe(self) -> dict[str, Any]:
        own, name = self.attack.describe(), self.surrogate.name
        source = {"from": name, "from_sha256": self.surrogate.victim.describe()["sha256"]}
        return own | source | {"title": f"Transfer from {name}: {own['title']}"}

    def check(self, task: Task) -> None:
        if task.targets is not None and self.surrogate.classes is None:
            raise InputError(f"It is unknown which class of {self.surrogate.name} is the target.")
        self.attack.check(self._on_surrogate(task))

    def search(self, task: Task) -> np.ndarray:
        task.queries[:] += 1
        return self.attack.search(self._on_surrogate(task))

    def _on_surrogate(self, task: Task) -> Task:
        """Where its classes are unknown, the search leads it away from its own clean answer."""
        access, classes = _Through(self.surrogate, task.access), self.surrogate.classes
        own = replace(task, access=access, queries=task.queries.copy())
        if classes is None:
            return replace(own, labels=access.logits(task.inputs, fast=False).argmax(axis=1).astype(np.int32))
        return replace(
            own, labels=classes[task.labels], targets=None if task.targets is None else classes[task.targets]
        )
