"""The C&W attack on clouds (Equation 11 of the DeepSym paper, after Xiang et al., CVPR 2019)."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from keras import ops

from pc_adv.core.attacks.base import Attack, Candidates, classify
from pc_adv.core.backend import Tensor, Tensors
from pc_adv.core.backends.static_shapes import by_row
from pc_adv.core.errors import InputError, require_count, require_number
from pc_adv.core.losses import margin
from pc_adv.core.threats import L2Ball, Threat
from pc_adv.core.victims import Victim

_BETAS, _ADAM_EPSILON = (0.9, 0.999), 1e-8


class Targeted(NamedTuple):
    """One row for each pair of a cloud and a target.

    Attributes:
        adversarial: The nearest cloud found that the model takes for the target, or the clean one if there is none.
        success: Whether a fresh, plain forward pass gives the target.
        distances: L2, over the whole cloud.
        queries: Model runs that the search spent.
    """

    adversarial: np.ndarray
    success: np.ndarray
    distances: np.ndarray
    queries: np.ndarray


@dataclass(frozen=True, kw_only=True)
class CarliniWagner(Attack):
    """Adam on `max(0, best other logit - target logit) + lambda * |change|`, with each cloud's own search for lambda.

    `towards` takes the targets. As an ordinary attack it has none: the hinge is on the true logit's lead over the best
    other, any wrong class is a success, and the threat's L2 ball then cuts the result short. Unlike the original, each
    round starts Adam afresh and from the clean cloud.

    Args:
        steps: Adam's steps in each round.
        rounds: Values of lambda to try.
        learning_rate: Adam's. It and lambda are for clouds in the unit sphere, and follow the size of any others.
        first_lambda: The search starts here, between 0 and `highest_lambda`. After a round that gave a cloud its
            nearest success so far it bisects upwards, and otherwise downwards.
    """

    name = "cw"
    steps: int = 500
    rounds: int = 10
    learning_rate: float = 0.01
    first_lambda: float = 10.0
    highest_lambda: float = 80.0

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_count("rounds", self.rounds)
        require_number("learning_rate", self.learning_rate, positive=True)
        require_number("highest_lambda", self.highest_lambda, positive=True)
        require_number("first_lambda", self.first_lambda, positive=True, below=self.highest_lambda)

    def towards(self, victim: Victim, clouds: np.ndarray, targets: np.ndarray) -> Targeted:
        """Attack a batch of pairs: clouds `[batch, points, 3]` and target classes `[batch]`."""
        clouds, targets = np.asarray(clouds, np.float32), np.asarray(targets)
        classify(victim, clouds, targets)
        ball = L2Ball(0.0, channels=3)
        found, queries = self._nearest(victim.searched, ball, clouds, targets.astype(np.int32), targeted=True)
        success = victim.predictions(found) == targets
        found[~success] = clouds[~success]
        return Targeted(found, success, ops.convert_to_numpy(ball.distance(clouds, found)), queries)

    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        if not isinstance(threat, L2Ball):
            raise InputError("C&W looks for the smallest L2 change. Give it an L2 ball: --norm 2.")
        return self._nearest(victim, threat, inputs, labels, targeted=False)

    def _nearest(
        self, victim: Victim, ball: L2Ball, clean: np.ndarray, classes: np.ndarray, *, targeted: bool
    ) -> Candidates:
        """`classes` are those to reach if `targeted`, and otherwise those to leave."""
        count, key = len(clean), (self, ball.channels, victim.precision, targeted)
        run_round = partial(self._round, victim, ball, targeted)
        units = _units(clean)
        best, record = clean.copy(), np.full(count, np.inf)
        low, lambdas, high = (
            np.full(count, start, np.float32) for start in (0, self.first_lambda, self.highest_lambda)
        )
        for _ in range(self.rounds):
            found, distances = victim.run_compiled(key, run_round, clean, classes, lambdas, units)
            nearer = distances < record
            best[nearer], record[nearer] = found[nearer], distances[nearer]
            low, high = np.where(nearer, lambdas, low), np.where(nearer, high, lambdas)
            lambdas = (low + high) / 2
        victim.queries += count * self.rounds * self.steps
        return Candidates(best, np.full(count, self.rounds * self.steps))

    def _round(
        self,
        victim: Victim,
        ball: L2Ball,
        targeted: bool,
        clean: Tensor,
        classes: Tensor,
        lambdas: Tensor,
        units: Tensor,
    ) -> Tensors:
        """The nearest successful iterate and its distance, which is infinite if there was none."""
        gradient_of = victim.gradient_function(margin, clean.shape[1:], victim.precision)
        sign = 1 if targeted else -1  # The margin against a target is to fall, and that against the truth to rise.
        unit = by_row(units, clean)

        def advance(number: Tensor, state: Tensors) -> Tensors:
            best, record, clouds, *moments = state
            logits, gradient = gradient_of(clouds, classes)
            spread = ops.max(logits, axis=-1) - ops.min(logits, axis=-1)
            succeeds = -sign * margin(logits, classes) > victim.clear_margin * spread
            distance = ball.distance(clean, clouds)
            nearer = ops.logical_and(succeeds, distance < record)
            best, record = ops.where(by_row(nearer, best), clouds, best), ops.where(nearer, distance, record)

            gradient = ops.where(ops.logical_and(ops.isfinite(gradient), ~by_row(succeeds, clean)), sign * gradient, 0)
            pull = by_row(lambdas, clean) * ball.direction(clouds - clean)
            gradient = unit * ball.free_part(gradient) + pull
            terms, age = (gradient, ops.square(gradient)), ops.cast(number, "float32") + 1
            moments = [beta * old + (1 - beta) * new for beta, old, new in zip(_BETAS, moments, terms, strict=True)]
            mean, square = (moment / (1 - ops.power(beta, age)) for beta, moment in zip(_BETAS, moments, strict=True))
            moved = victim.clip(clouds - unit * self.learning_rate * mean / (ops.sqrt(square) + _ADAM_EPSILON))
            return best, record, moved, *moments

        zeros = ops.zeros_like(clean)
        return tuple(ops.fori_loop(0, self.steps, advance, (clean, lambdas * 0 + np.inf, clean, zeros, zeros))[:2])


def _units(clouds: np.ndarray) -> np.ndarray:
    """Each cloud's radius, or exactly 1 if it is about that. In millimetres, steps of 0.01 would get nowhere."""
    points = clouds[..., :3]
    radii = np.linalg.norm(points - points.mean(axis=1, keepdims=True), axis=-1).max(axis=1)
    return np.where((radii == 0) | ((radii > 0.5) & (radii < 2)), 1, radii).astype(np.float32)
