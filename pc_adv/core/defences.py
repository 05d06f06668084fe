"""How a defended model tells attacks about its defence, so that the core names no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pc_adv.core.attacks.base import Attack
    from pc_adv.core.victims import Victim


@dataclass(frozen=True, kw_only=True)
class Defence:
    """What a model's method `defence()` returns.

    An adaptive attacker attacks the whole model, and then tries the `further_attacks`. An oblivious one does neither.

    Attributes:
        name: As results give it.
        undefended: What an oblivious attacker takes for the model; None if the defence cannot be taken off.
        further_attacks: From an attack, to others with its budget that aim at the defence.
    """

    name: str
    undefended: "Victim | None" = None
    further_attacks: Callable[["Attack"], Sequence["Attack"]] = lambda attack: ()


def defence_of(model: object) -> Defence | None:
    describe = getattr(model, "defence", None)
    defence = describe() if callable(describe) else None
    return defence if isinstance(defence, Defence) else None
