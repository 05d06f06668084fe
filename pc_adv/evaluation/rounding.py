"""What is left of an attack on images once they are saved with 8 bits a value."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from keras import ops

from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.running import Outcome, attack_in_turn
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor
from pc_adv.threats.balls import NormBall
from pc_adv.victims.victim import Victim

_SLACK = 1e-3  # For float32's error in a whole number of levels.


@dataclass(frozen=True)
class _Levels:
    """The 256 values from black to white."""

    black: float
    white: float

    @property
    def step(self) -> float:
        return (self.white - self.black) / 255

    def __call__(self, images: Tensor) -> Tensor:
        """The nearest 8-bit images. The gradient passes straight through."""
        nearest = self.black + self.step * ops.round((images - self.black) / self.step)
        return ops.stop_gradient(ops.clip(nearest, self.black, self.white)) + (images - ops.stop_gradient(images))


def rounded_predictions(attack: Attack, victim: Victim, task: Task, outcome: Outcome) -> dict[str, np.ndarray]:
    """The outcome's labels once its images are rounded. Nothing, unless they are images in a ball with known bounds.

    Attacks stop as soon as they win, so rounding undoes many wins that a few more steps would secure. Those examples
    get `attack` once more, on a model that rounds, inside a ball that leaves room for that.
    """
    if not (task.inputs.ndim == 4 and victim.spec.bounds and isinstance(task.threat, NormBall)):
        return {}
    levels, answers = _Levels(*victim.spec.bounds), outcome.predictions.copy()

    def answers_to(own: Task, changed: np.ndarray) -> np.ndarray:
        """A change that rounding takes out of the ball does not count."""
        clean, changed = np.asarray(levels(own.inputs)), np.asarray(levels(changed))
        fits = np.asarray(task.threat.size(clean, changed)) <= task.threat.epsilon + _SLACK * levels.step
        labels = victim.predictions(changed)
        return np.where(fits & own.is_reached(labels), labels, own.labels)

    if len(rows := np.flatnonzero(outcome.broken_by >= 0)):
        answers[rows] = answers_to(task.rows(rows), outcome.adversarial[rows])
    if len(rows := rows[answers[rows] == task.labels[rows]]):
        own = replace(task.rows(rows), access=Access(victim, levels), threat=_inner_ball(task, levels.step))
        answers[rows] = answers_to(own, attack_in_turn([attack], victim, own, own.labels).adversarial)
    return {"rounded_predictions": answers}


def _inner_ball(task: Task, step: float) -> NormBall:
    """Whole levels in L-infinity. In L2, rounding adds about a twelfth of a level squared for each value."""
    ball, size = cast(NormBall, task.threat), task.inputs[0].size
    levels, is_box = ball.epsilon / step, ball.even_share(size) == ball.epsilon
    inner = math.floor(levels + _SLACK) if is_box else math.sqrt(max(0, levels**2 - size / 10))
    return replace(ball, epsilon=inner * step)
