"""Projected gradient descent (Madry et al., 2018; Equation 12 of the DeepSym paper), and Table 4's variants of it."""

import math
from dataclasses import dataclass

from keras import ops

from pc_adv.core.attacks.gradient import GradientAttack, Iterate
from pc_adv.core.backend import Tensor, Tensors
from pc_adv.core.backends.static_shapes import by_row
from pc_adv.core.errors import InputError, require_number
from pc_adv.core.threats import NormBall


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
    step_size: float | None = None
    momentum: float = 0.0
    decay: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("momentum", self.momentum)
        if self.step_size is not None:
            require_number("step_size", self.step_size, positive=True)

    @property
    def relative_step(self) -> float:
        """`step_size`, or its default for this number of steps."""
        return self.step_size or 1 / min(self.steps, 10)

    def describe(self) -> dict[str, object]:
        return {**super().describe(), "step_size": self.relative_step}

    def _first_memory(self, start: Tensor) -> Tensors:
        return (ops.zeros_like(start),) if self.momentum else ()

    def _move(self, threat: NormBall, iterate: Iterate, memory: Tensors) -> Tensors:
        gradient, length = iterate.gradient, self.relative_step * threat.epsilon
        if self.momentum:
            norm = ops.sum(ops.abs(gradient), axis=tuple(range(1, len(gradient.shape))), keepdims=True)
            gradient = self.momentum * memory[0] + ops.divide_no_nan(gradient, norm)
            memory = (gradient,)
        if self.decay:
            length = length * by_row(1 + ops.cos(math.pi / self.steps * iterate.number), gradient) / 2
        return iterate.project(iterate.inputs + length * threat.direction(gradient)), *memory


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
    steps: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps != 1:
            raise InputError(f"FGSM takes one step, not {self.steps}. For more, use bim.")
