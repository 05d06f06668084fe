"""Auto-PGD (Croce and Hein, "Reliable evaluation of adversarial robustness", ICML 2020, Algorithm 1)."""

import math
from dataclasses import dataclass

import numpy as np
from keras import ops

from pc_adv.attacks.gradient import GradientAttack, Iterate
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.static_shapes import by_row
from pc_adv.support.settings import Count, Positive
from pc_adv.threats.base import Threat

_NEW_STEP_WEIGHT = 0.75  # The paper's alpha.
_ENOUGH_RISES = 0.75  # Its rho.


def checkpoints(steps: int) -> list[int]:
    """The steps at which the step size may halve: after 22% of the run, then at gaps that shrink by 3% to 6%."""
    percents, gap = [22], 22
    while percents[-1] + (gap := max(gap - 3, 6)) <= 100:
        percents.append(percents[-1] + gap)
    return sorted({math.ceil(percent * steps / 100) for percent in percents})


@dataclass(frozen=True, kw_only=True)
class APGD(GradientAttack):
    """PGD that needs no step size: an example whose loss stalls halves its step and returns to its best iterate.

    `APGD(loss="dlr", targets=9)` is AutoAttack's targeted form. `GradientAttack` has the other arguments.

    Args:
        step_size: The first steps' length, as a share of epsilon.
    """

    name = "apgd"
    steps: Count = 100
    step_size: Positive = 2.0

    def _first_memory(self, start: Tensor) -> Tensors:
        zeros = ops.sum(ops.zeros_like(start), axis=tuple(range(1, len(start.shape))))
        lowest, highest = zeros - np.inf, zeros + np.inf
        return start, start, ops.zeros_like(start), lowest, highest, lowest, zeros, zeros + self.step_size

    def _move(self, threat: Threat, iterate: Iterate, memory: Tensors) -> Tensors:
        previous, best, best_gradient, best_loss, last_loss, loss_to_beat, rises, size = memory
        inputs, gradient, loss = iterate.parameters, iterate.gradient, iterate.loss

        is_best = by_row(loss > best_loss, inputs)
        best, best_gradient = ops.where(is_best, inputs, best), ops.where(is_best, gradient, best_gradient)
        best_loss, rises = ops.maximum(loss, best_loss), rises + ops.cast(loss > last_loss, "float32")

        marks, gaps = checkpoints(self.steps), np.zeros(self.steps + 1, np.float32)
        gaps[marks] = np.diff([0, *marks])
        gap = ops.take(gaps, ops.minimum(ops.cast(iterate.number, "int32"), self.steps))
        halves = ops.logical_and(gap > 0, ops.logical_or(rises < _ENOUGH_RISES * gap, best_loss <= loss_to_beat))
        # The second condition does not apply straight after a halving.
        loss_to_beat = ops.where(halves, -np.inf, ops.where(gap > 0, best_loss, loss_to_beat))
        rises, size = ops.where(gap > 0, 0, rises), ops.where(halves, size / 2, size)
        returns = by_row(halves, inputs)
        inputs, gradient = ops.where(returns, best, inputs), ops.where(returns, best_gradient, gradient)

        aim = iterate.project(inputs + by_row(size, inputs) * threat.epsilon * threat.direction(gradient))
        weight = by_row(ops.where(iterate.number > 0, _NEW_STEP_WEIGHT, 1.0), inputs)
        following = iterate.project(inputs + weight * (aim - inputs) + (1 - weight) * (inputs - previous))
        return following, inputs, best, best_gradient, best_loss, loss, loss_to_beat, rises, size
