"""What is left of an attack on images once they are saved with 8 bits a value."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from keras import ops

from pc_adv.core.attacks.base import Attack, attack_classified
from pc_adv.core.backend import Tensor
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim

_SLACK = 1e-3  # For float32's error in a whole number of levels.


@dataclass(frozen=True)
class Rounding:
    """Attacks stop as soon as they win, so rounding undoes many wins that a few more steps would secure.

    Those examples get `attack` once more, on a `victim` that rounds, inside a ball that leaves room for that.
    """

    victim: Victim
    bounds: tuple[float, float]
    ball: NormBall
    attack: Attack

    @classmethod
    def for_images(cls, victim: Victim, threat: Threat, attack: Attack, shape: tuple[int, ...]) -> "Rounding | None":
        """None unless the examples are images whose black and white are known."""
        if len(shape) == 3 and victim.bounds and isinstance(threat, NormBall):
            return cls(victim.searched_behind(partial(_rounded, victim.bounds)), victim.bounds, threat, attack)
        return None

    def predictions(
        self, clean: np.ndarray, labels: np.ndarray, seeds: np.ndarray, adversarial: np.ndarray, answers: np.ndarray
    ) -> np.ndarray:
        """The model's `answers` to the adversarial images, as they are after rounding."""
        answers = answers.copy()
        if len(rows := np.flatnonzero((answers != labels) & (adversarial != clean).any(axis=(1, 2, 3)))):
            answers[rows] = self._answers(clean[rows], labels[rows], adversarial[rows])
        if len(rows := rows[answers[rows] == labels[rows]]):
            clean, labels, ball = clean[rows], labels[rows], self._inner_ball(clean[0].size)
            again = attack_classified(self.attack, self.victim, ball, clean, labels, seeds[rows], labels)
            answers[rows] = self._answers(clean, labels, again.adversarial)
        return answers

    def _answers(self, clean: np.ndarray, labels: np.ndarray, changed: np.ndarray) -> np.ndarray:
        """A change that rounding takes out of the ball does not count."""
        clean, changed = (np.asarray(_rounded(self.bounds, images)) for images in (clean, changed))
        fits = np.asarray(self.ball.distance(clean, changed)) <= self.ball.epsilon + _SLACK * _level(self.bounds)
        return np.where(fits, self.victim.predictions(changed), labels)

    def _inner_ball(self, size: int) -> NormBall:
        """Whole levels in L-infinity. In L2, rounding adds about a twelfth of a level squared for each value."""
        levels = self.ball.epsilon / _level(self.bounds)
        inner = math.floor(levels + _SLACK) if self.ball.norm == "inf" else math.sqrt(max(0, levels**2 - size / 10))
        return replace(self.ball, epsilon=inner * _level(self.bounds))


def _level(bounds: tuple[float, float]) -> float:
    return (bounds[1] - bounds[0]) / 255


def _rounded(bounds: tuple[float, float], images: Tensor) -> Tensor:
    """The nearest 8-bit images. The gradient passes straight through."""
    nearest = ops.clip(bounds[0] + _level(bounds) * ops.round((images - bounds[0]) / _level(bounds)), *bounds)
    return ops.stop_gradient(nearest) + (images - ops.stop_gradient(images))
