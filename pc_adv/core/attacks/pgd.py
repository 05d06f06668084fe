"""Projected gradient descent (Madry et al., 2018; Equation 12 of the DeepSym paper)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from keras import ops

from pc_adv.core import backend
from pc_adv.core.attacks.base import Attack, Candidates
from pc_adv.core.backend import Tensor, Tensors
from pc_adv.core.errors import InputError, require_choice, require_count, require_number
from pc_adv.core.losses import LOSSES, margin
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim

# An example leaves the batch once it is fooled by this share of its logits' spread. That is far more than
# a fast path's rounding, so the plain forward pass that judges it agrees.
_CLEAR_MARGIN = 1e-3


@dataclass(frozen=True, kw_only=True)
class PGD(Attack):
    """Step along the loss's gradient and project back around the clean input, in one compiled loop.

    Any iterate that fools the model counts, not only the last, and its example then stops. For an example
    that holds, the iterate that came closest is returned.

    Args:
        steps: Gradient steps.
        step_size: A step's length as a share of epsilon. By default the paper's Equation 13:
            1 / steps below 10 steps, else 1 / 10.
        random_start: Start from a uniform draw in the ball, as the paper does, or from the clean input.
        loss: "cross-entropy", as in the paper, or "margin".
    """

    name = "pgd"
    steps: int = 200
    step_size: float | None = None
    random_start: bool = True
    loss: str = "cross-entropy"

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_choice("loss", self.loss, LOSSES)
        if self.step_size is not None:
            require_number("step_size", self.step_size, positive=True)

    @property
    def relative_step(self) -> float:
        """`step_size`, or its default for this number of steps."""
        return self.step_size or 1 / min(self.steps, 10)

    def describe(self) -> dict[str, object]:
        return {**super().describe(), "step_size": self.relative_step}

    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        if not isinstance(threat, NormBall):
            raise InputError(f"PGD needs a norm ball as its threat, not {threat!r}.")
        loop = partial(self._best_iterate, victim, threat)
        found = Candidates(*victim.run_compiled((self, threat), loop, inputs, labels, seeds))
        victim.queries += int(found.queries.sum())
        return found

    def last_iterate(self, victim: Victim, threat: NormBall, clean: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        """All the steps on every example, as training wants them. For use inside compiled code."""
        step = self._step_function(victim, threat, clean)
        start = self._start(victim, threat, clean, seeds)
        return ops.fori_loop(0, self.steps, lambda _, current: step(current, clean, labels)[1], start)

    def _best_iterate(self, victim: Victim, threat: NormBall, clean: Tensor, labels: Tensor, seeds: Tensor) -> Tensors:
        step = self._step_function(victim, threat, clean)

        def advance(
            current: Tensor, best: Tensor, record: Tensor, queries: Tensor, _: Tensor, clean: Tensor, labels: Tensor
        ) -> Tensors:
            logits, following = step(current, clean, labels)
            lead = margin(logits, labels)
            improved = lead > record
            best = ops.where(ops.reshape(improved, [-1] + [1] * (len(clean.shape) - 1)), current, best)
            spread = ops.max(logits, axis=-1) - ops.min(logits, axis=-1)
            # The start is an iterate too, so `steps` steps make `steps + 1` iterates to look at.
            active = ops.logical_and(lead <= _CLEAR_MARGIN * spread, queries < self.steps)
            return following, best, ops.where(improved, lead, record), queries + 1, active

        start = self._start(victim, threat, clean, seeds)
        no_queries = ops.zeros_like(labels)
        no_record = ops.cast(no_queries, "float32") - np.inf
        _, best, _, queries, _ = ops.while_loop(
            lambda *state: ops.any(state[-1]),
            lambda *state: backend.update_rows(advance, state[-1], state, (clean, labels)),
            (start, start, no_record, no_queries, ops.ones_like(labels, dtype="bool")),
        )
        return best, queries

    def _start(self, victim: Victim, threat: NormBall, clean: Tensor, seeds: Tensor) -> Tensor:
        return victim.clip(threat.random_start(clean, seeds)) if self.random_start else clean

    def _step_function(self, victim: Victim, threat: NormBall, like: Tensor) -> Callable[..., Tensors]:
        """A function from an iterate to its logits and the next iterate."""
        logits_and_gradient = victim.gradient_function(LOSSES[self.loss], like.shape[1:])
        length = self.relative_step * threat.epsilon

        def step(current: Tensor, clean: Tensor, labels: Tensor) -> Tensors:
            logits, gradient = logits_and_gradient(current, labels)
            moved = current + length * threat.direction(gradient)
            return ops.cast(logits, "float32"), victim.clip(threat.project(clean, moved))

        return step
