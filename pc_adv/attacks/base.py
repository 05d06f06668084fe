"""The attack interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from pc_adv.attacks.tasks import Task
from pc_adv.support.errors import InputError, QueryOnlyError
from pc_adv.support.settings import Plugin
from pc_adv.threats.base import Threat


@dataclass(frozen=True, kw_only=True)
class Attack(Plugin, ABC):
    """Settings and a search. A subclass is a frozen dataclass with `search`.

    An attack never grades itself: what it returns is projected into the threat, and classified afresh.

    Attributes:
        name: What results call it. By default the class's name.
        title: The same for tables. Its settings may stand in braces, and `{NAME}` is its name in capitals.
        needs_gradient: Whether the search takes gradients. An audit leaves it out where there are none.
        threats: The kind of threat that it can search, if not any continuous one.
    """

    title: ClassVar[str] = "{name}"
    needs_gradient: ClassVar[bool] = False
    threats: ClassVar[type[Threat] | None] = None

    @abstractmethod
    def search(self, task: Task) -> np.ndarray:
        """The best parameters found for each example, shaped as `task.start()`."""

    def check(self, task: Task) -> None:
        """Refuse a model or a threat that this attack cannot serve."""
        title, threat = self.describe()["title"], task.threat
        if self.threats and not isinstance(threat, self.threats):
            raise InputError(f"{title} needs {self.threats.__name__} as its `threat`, not {threat}.")
        if not (self.threats or threat.is_continuous):
            raise InputError(f"{title} cannot search {threat}, which has attacks of its own.")
        if self.needs_gradient and not (abilities := task.access.victim.abilities).gradient:
            cure = f"{abilities.no_gradient} Use `attack='nes'` or the like.".strip()
            raise QueryOnlyError(f"The model gives no gradients, which {title} needs. {cure}")
        if self.needs_gradient and not (self.threats or threat.is_differentiable):
            raise QueryOnlyError(f"{threat.name} has no gradient, which {title} needs. Use `attack='random'`.")

    def suited_to(self, classes: int, *, straight_through: bool) -> Self:
        """The settings for a model with that many classes, whose rounding may have to be passed straight through."""
        return self

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"title": self.title.format(NAME=self.name.upper(), **super().describe())}
