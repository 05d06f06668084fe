"""The C&W attack on clouds (Equation 11 of the DeepSym paper, after Xiang et al., CVPR 2019)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from keras import ops

from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.losses import margin
from pc_adv.attacks.running import make_task
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.static_shapes import by_row
from pc_adv.support.errors import require_number
from pc_adv.support.settings import Count, Positive
from pc_adv.threats.balls import L2Ball
from pc_adv.victims.victim import Victim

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

    `towards` takes the targets. Without those or a `Goal`, the hinge is on the true logit's lead over the best
    other, any wrong class is a success, and the threat's L2 ball then cuts the result short. Unlike the original, each
    round starts Adam afresh and from the clean cloud.

    Args:
        steps: Adam's steps in each round.
        rounds: Values of lambda to try.
        learning_rate: Adam's. It and lambda are for clouds in the unit sphere, and follow the size of any others.
        first_lambda: The search starts here, between 0 and `highest_lambda`. After a round that gave a cloud its
            nearest success so far it bisects upwards, and otherwise downwards.
    """

    name, title = "cw", "C&W-{steps} with {rounds} values of lambda"
    needs_gradient, threats = True, L2Ball

    steps: Count = 500
    rounds: Count = 10
    learning_rate: Positive = 0.01
    first_lambda: Positive = 10.0
    highest_lambda: Positive = 80.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("`first_lambda`", self.first_lambda, below=self.highest_lambda)

    def towards(self, victim: Victim, clouds: np.ndarray, targets: np.ndarray) -> Targeted:
        """Attack a batch of pairs, with no limit on the change: clouds `[batch, points, 3]` and classes `[batch]`."""
        task = make_task(victim, L2Ball(0.0, channels=3), clouds, targets)[0]
        found = self.search(replace(task, targets=task.labels))
        success = victim.predictions(found) == targets
        found[~success] = task.inputs[~success]
        return Targeted(found, success, task.sizes(found), task.queries)

    def search(self, task: Task) -> np.ndarray:
        access, clean, (sign, classes) = task.access, task.inputs, task.aim
        ball = replace(cast(L2Ball, task.threat), epsilon=0.0)  # Only its channels matter.
        count, key = len(clean), (self, ball, sign)
        run_round = partial(self._round, access, ball, -sign)
        units = _units(clean)
        best, record = clean.copy(), np.full(count, np.inf)
        low, lambdas, high = (np.full(count, own, np.float32) for own in (0, self.first_lambda, self.highest_lambda))
        for _ in range(self.rounds):
            found, distances = access.run_compiled(key, run_round, clean, classes, lambdas, units)
            nearer = distances < record
            best[nearer], record[nearer] = found[nearer], distances[nearer]
            low, high = np.where(nearer, lambdas, low), np.where(nearer, high, lambdas)
            lambdas = (low + high) / 2
        task.queries[:] += self.rounds * self.steps
        return best

    def _round(self, access: Access, ball: L2Ball, sign: int, *arrays: Tensor) -> Tensors:
        """The nearest successful iterate and its distance, which is infinite if there was none.

        `sign` is 1 if the margin against the classes is to fall, as that against a target is.
        """
        clean, classes, lambdas, units = arrays
        gradient_of = access.gradient_function(margin, clean.shape[1:])
        unit = by_row(units, clean)

        def advance(number: Tensor, state: Tensors) -> Tensors:
            best, record, clouds, *moments = state
            logits, gradient = gradient_of(clouds, classes)
            spread = ops.max(logits, axis=-1) - ops.min(logits, axis=-1)
            succeeds = -sign * margin(logits, classes) > access.clear_margin * spread
            distance = ball.size(clean, clouds)
            nearer = ops.logical_and(succeeds, distance < record)
            best, record = ops.where(by_row(nearer, best), clouds, best), ops.where(nearer, distance, record)

            gradient = ops.where(ops.logical_and(ops.isfinite(gradient), ~by_row(succeeds, clean)), sign * gradient, 0)
            pull = by_row(lambdas, clean) * ball.direction(clouds - clean)
            gradient = unit * ball.free_part(gradient) + pull
            terms, age = (gradient, ops.square(gradient)), ops.cast(number, "float32") + 1
            moments = [beta * old + (1 - beta) * new for beta, old, new in zip(_BETAS, moments, terms, strict=True)]
            mean, square = (moment / (1 - ops.power(beta, age)) for beta, moment in zip(_BETAS, moments, strict=True))
            moved = access.clip(clouds - unit * self.learning_rate * mean / (ops.sqrt(square) + _ADAM_EPSILON))
            return best, record, moved, *moments

        zeros = ops.zeros_like(clean)
        return tuple(ops.fori_loop(0, self.steps, advance, (clean, lambdas * 0 + np.inf, clean, zeros, zeros))[:2])


def _units(clouds: np.ndarray) -> np.ndarray:
    """Each cloud's radius, or exactly 1 if it is about that. In millimetres, steps of 0.01 would get nowhere."""
    points = clouds[..., :3]
    radii = np.linalg.norm(points - points.mean(axis=1, keepdims=True), axis=-1).max(axis=1)
    return np.where((radii == 0) | ((radii > 0.5) & (radii < 2)), 1, radii).astype(np.float32)
