"""The attack that gets furthest in the few steps that training can afford."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.backend import Tensors
from pc_adv.core.victims import Victim

# In shares of the smooth pass's cooling schedule: its temperature runs from about 0.1 to 0.01.
_HOTTER = 0.5


@dataclass(frozen=True, kw_only=True)
class Sprint(PGD):
    """PGD from the clean input, with momentum, steps that shrink and a smooth pass that reaches more points.

    On a hardened PointNet with MAX, a random start made a short attack weaker, and barely changed one of 100 steps.
    """

    random_start: bool = False
    momentum: float = 0.7
    decay: bool = True

    def _gradient_function(self, victim: Victim, shape: Sequence[int]) -> Callable[..., Tensors]:
        gradient = super()._gradient_function(victim, shape)
        return lambda inputs, labels, aims, progress: gradient(inputs, labels, aims, progress - _HOTTER)
