"""Projected gradient descent (Madry et al., 2018; Equation 12 of the DeepSym paper), and Table 4's variants of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from keras import ops

from pc_adv.attacks.access import Access
from pc_adv.attacks.gradient import GradientAttack, Iterate
from pc_adv.attacks.losses import Loss
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.static_shapes import by_row
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Amount, Count, Positive
from pc_adv.threats.base import Threat


@dataclass(frozen=True, kw_only=True)
class PGD(GradientAttack):
    """Step along the loss's gradient and project back around the clean input, in one compiled loop.

    The defaults are the paper's: 200 steps on the cross-entropy, from a random start. `GradientAttack` has the
    other arguments.

    Args:
        step_size: A step's length as a share of epsilon. By default the paper's Equation 13:
            1 / steps below 10 steps, else 1 / 10.
        momentum: The weight of earlier gradients, each scaled to an L1 norm of 1 (Equation 17).
        decay: Shorten the step to zero over the run, along a cosine.
    """

    name = "pgd"
    step_size: Positive | None = None
    momentum: Amount = 0.0
    decay: bool = False

    @property
    def relative_step(self) -> float:
        """`step_size`, or its default for this number of steps."""
        return self.step_size or 1 / min(self.steps, 10)

    def describe(self) -> dict[str, object]:
        return {**super().describe(), "step_size": self.relative_step}

    def _first_memory(self, start: Tensor) -> Tensors:
        return (ops.zeros_like(start),) if self.momentum else ()

    def _move(self, threat: Threat, iterate: Iterate, memory: Tensors) -> Tensors:
        gradient, length = iterate.gradient, self.relative_step * threat.epsilon
        if self.momentum:
            norm = ops.sum(ops.abs(gradient), axis=tuple(range(1, len(gradient.shape))), keepdims=True)
            gradient = self.momentum * memory[0] + ops.divide_no_nan(gradient, norm)
            memory = (gradient,)
        if self.decay:
            length = length * by_row(1 + ops.cos(math.pi / self.steps * iterate.number), gradient) / 2
        return iterate.project(iterate.parameters + length * threat.direction(gradient)), *memory


# Long steps that shrink, with momentum. For a given number of steps, the strongest of our untargeted attacks.
ANNEALED = PGD(steps=100, step_size=0.5, momentum=0.9, decay=True, loss="scaled-cross-entropy")


@dataclass(frozen=True, kw_only=True)
class BIM(PGD):
    """The basic iterative method (appendix C.1): PGD from the clean input, with steps of epsilon / steps."""

    name = "bim"
    random_start: bool = False

    @property
    def relative_step(self) -> float:
        return self.step_size or 1 / self.steps


@dataclass(frozen=True, kw_only=True)
class MIM(BIM):
    """The momentum iterative method (Equations 17 and 18): BIM with a momentum of 1."""

    name = "mim"
    momentum: float = 1.0


@dataclass(frozen=True, kw_only=True)
class FGSM(BIM):
    """The fast gradient sign method (Equation 16): one step of epsilon from the clean input."""

    name = "fgsm"
    steps: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps != 1:
            raise InputError(f"FGSM takes one step, not {self.steps}. For more, use bim.")


@dataclass(frozen=True, kw_only=True)
class ShortPGD(PGD):
    """The attack that gets furthest in the few steps that training can afford.

    It has momentum, steps that shrink, and a smooth pass that reaches more points. It starts from the clean input,
    since on a hardened PointNet a random start made a short attack weaker, and barely changed one of 100 steps.
    """

    random_start: bool = False
    momentum: Amount = 0.7
    decay: bool = True

    def _gradient_function(self, access: Access, loss: Loss, shape: Sequence[int]) -> Callable[..., Tensors]:
        gradient = super()._gradient_function(access, loss, shape)
        # Half a cooling schedule earlier, so that the temperature runs from about 0.1 to 0.01.
        return lambda inputs, labels, aims, progress: gradient(inputs, labels, aims, progress - 0.5)
