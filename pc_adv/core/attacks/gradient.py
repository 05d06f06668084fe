"""The one compiled loop that every gradient attack runs in. An attack supplies only how an iterate moves."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from pc_adv.core import backend
from pc_adv.core.attacks.base import Attack, Candidates, require_ball
from pc_adv.core.backend import Tensor, Tensors
from pc_adv.core.backends.static_shapes import by_row
from pc_adv.core.errors import InputError, require_choice, require_count
from pc_adv.core.losses import ANY_CLASS, LOSSES, is_clear, margin
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim

_DRAWS_IF_RANDOM = 8
# From a run's number, the examples that still hold and what the last run found for them, to a value for each that
# steers this run's gradient. None ends the search.
Aims = Callable[[int, np.ndarray, np.ndarray], np.ndarray | None]


class Iterate(NamedTuple):
    """Where a batch stands.

    Attributes:
        number: Steps taken so far, float32 `[batch]`.
        loss: `[batch]`.
        project: Brings moved inputs back into the threat and the bounds.
    """

    inputs: Tensor
    number: Tensor
    loss: Tensor
    gradient: Tensor
    project: Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class GradientAttack(Attack):
    """Any iterate that fools the model counts, not only the last, and its example then stops.

    For an example that holds, the iterate that came closest is returned.

    Args:
        steps: Gradient steps in each run.
        random_start: Start from a uniform draw in the ball, or from the clean input.
        loss: "cross-entropy", "scaled-cross-entropy" (blind to the logits' scale), "margin" or "dlr".
        restarts: Runs from different starts.
        targets: Aim a run at each of this many likeliest wrong classes. Any wrong class is still a success.
        draws: Average each gradient over this many passes. By default 8 for a model known to be random, else 1.
        surrogate: Take gradients from this other backward pass of the model's: "smooth" or "vote".
        straight_through: Take rounding for the identity in the backward pass.
    """

    steps: int = 200
    random_start: bool = True
    loss: str = "cross-entropy"
    restarts: int = 1
    targets: int = 0
    draws: int | None = None
    surrogate: str | None = None
    straight_through: bool = False

    def __post_init__(self) -> None:
        require_count("steps", self.steps)
        require_choice("loss", self.loss, LOSSES)
        require_count("restarts", self.restarts)
        require_count("targets", self.targets, minimum=0)
        if self.draws is not None:
            require_count("draws", self.draws)
        if self.restarts > 1 and not self.random_start:
            raise InputError(f"{self.name} starts from the clean input, so restarts would all be the same.")

    @abstractmethod
    def _first_memory(self, start: Tensor) -> Tensors:
        """What `_move` carries from step to step. Each tensor has a row for each example."""

    @abstractmethod
    def _move(self, threat: NormBall, iterate: Iterate, memory: Tensors) -> Tensors:
        """The next inputs, followed by the next memory."""

    def for_classes(self, classes: int) -> "GradientAttack":
        targets = min(self.targets, classes - 1) if classes > 2 else 0
        return replace(self, targets=targets, loss="margin" if self.loss == "dlr" and classes < 4 else self.loss)

    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        if self.surrogate and self.surrogate not in victim.surrogates(inputs):
            raise InputError(f"This model has nothing that a {self.surrogate} backward pass changes. Use apgd.")
        ball = require_ball(self, threat)
        loop, aims = self._loop(victim, ball), self._aims(victim, inputs, labels)
        best, record = inputs.copy(), np.full(len(inputs), -np.inf)
        queries, rows = np.full(len(inputs), int(self.targets > 0)), np.arange(len(inputs))
        found, run = inputs, 0
        while len(rows) and (aim := aims(run, rows, found)) is not None:
            radius, own_seeds = np.full(len(rows), ball.epsilon, np.float32), seeds[rows] ^ np.int32(run)
            found, lead, passes, fooled = loop(inputs[rows], labels[rows], aim, own_seeds, radius)
            closer = (lead > record[rows]) | fooled
            best[rows[closer]], record[rows[closer]] = found[closer], lead[closer]
            queries[rows] += passes * self._draws(victim)
            victim.queries += int(passes.sum()) * self._draws(victim)
            rows, found, run = rows[~fooled], found[~fooled], run + 1
        return Candidates(best, queries)

    def last_iterate(self, victim: Victim, threat: NormBall, clean: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        """One untargeted run with all its steps on every example, as training wants it. For compiled code."""
        step, first = self._unstopped(victim, threat, clean, labels, seeds)
        return ops.fori_loop(0, self.steps, lambda number, state: step(number, state)[1:], first)[0]

    def losses_by_step(self, victim: Victim, threat: NormBall, clean: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        """The loss along such a run, from its start on: `[batch, steps + 1]`."""
        step, first = self._unstopped(victim, threat, clean, labels, seeds)
        slots = ops.arange(self.steps + 1, dtype="int32")

        def advance(number: Tensor, state: Tensors) -> Tensors:
            logits, *following = step(number, state[1:])
            loss = LOSSES[self.loss](logits, labels)[:, None]
            return ops.where(ops.equal(slots, ops.cast(number, "int32")), loss, state[0]), *following

        return ops.fori_loop(0, self.steps + 1, advance, (ops.cast(labels[:, None] * slots, "float32"), *first))[0]

    def _unstopped(
        self, victim: Victim, threat: NormBall, clean: Tensor, labels: Tensor, seeds: Tensor
    ) -> tuple[Callable[[Tensor, Tensors], Tensors], Tensors]:
        """A step of an untargeted run by its number, and that run's first state."""
        step, start = self._step_function(victim, threat, clean), self._start(victim, threat, clean, seeds)
        zeros = ops.zeros_like(labels)

        def numbered(number: Tensor, state: Tensors) -> Tensors:
            return step(state, zeros + ops.cast(number, "int32"), clean, labels, zeros + ANY_CLASS)

        return numbered, (start, *self._first_memory(start))

    def _loop(self, victim: Victim, ball: NormBall) -> Callable[..., Any]:
        # The radius is an input of the compiled loop, so that a curve over radii compiles once.
        key = (self, _with_radius(ball, 0.0), victim.precision, victim.is_random)
        return partial(victim.run_compiled, key, partial(self._best_iterate, victim, ball))

    def _best_iterate(
        self,
        victim: Victim,
        ball: NormBall,
        clean: Tensor,
        labels: Tensor,
        targets: Tensor,
        seeds: Tensor,
        radius: Tensor,
    ) -> Tensors:
        threat = _with_radius(ball, radius[0])
        step = self._step_function(victim, threat, clean)

        def advance(best: Tensor, record: Tensor, passes: Tensor, _: Tensor, *rest: Tensor) -> Tensors:
            *state, clean, labels, targets = rest
            logits, *following = step(state, passes, clean, labels, targets)
            lead = margin(logits, labels)
            fooled = is_clear(lead, logits, victim.clear_margin)
            closer = ops.logical_or(lead > record, fooled)
            best = ops.where(by_row(closer, best), state[0], best)
            return best, ops.where(closer, lead, record), passes + 1, fooled, *following

        def is_active(state: Tensors) -> Tensor:
            # The start is an iterate too, so `steps` steps make `steps + 1` iterates to look at.
            return ops.logical_and(ops.logical_not(state[3]), state[2] <= self.steps)

        start, zeros = self._start(victim, threat, clean, seeds), ops.zeros_like(labels)
        first = (start, ops.cast(zeros, "float32") - np.inf, zeros, zeros > 0, start, *self._first_memory(start))
        last = ops.while_loop(
            lambda *state: ops.any(is_active(state)),
            lambda *state: backend.update_rows(advance, is_active(state), state, (clean, labels, targets)),
            first,
        )
        return tuple(last[:4])

    def _start(self, victim: Victim, threat: NormBall, clean: Tensor, seeds: Tensor) -> Tensor:
        return victim.clip(threat.random_start(clean, seeds)) if self.random_start else clean

    def _draws(self, victim: Victim) -> int:
        return self.draws or (_DRAWS_IF_RANDOM if victim.is_random else 1)

    def _aims(self, victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> Aims:
        """Here an aim is a target class."""
        targets = np.full((1, len(inputs)), ANY_CLASS, np.int32)
        if self.targets:
            targets = likeliest_wrong_classes(victim, inputs, labels)[: self.targets]
        return lambda run, rows, _: targets[run % len(targets), rows] if run < self.restarts * len(targets) else None

    def _gradient_function(self, victim: Victim, shape: Sequence[int]) -> Callable[..., Tensors]:
        """From inputs, labels, aims and the share of the steps that is done, to the logits and the gradient."""
        return victim.gradient_function(
            LOSSES[self.loss], shape, victim.precision, surrogate=self.surrogate, straight_through=self.straight_through
        )

    def _loss(self, logits: Tensor, labels: Tensor, aims: Tensor) -> Tensor:
        """The loss that `_move` sees."""
        return LOSSES[self.loss](logits, labels, aims)

    def _step_function(self, victim: Victim, threat: NormBall, like: Tensor) -> Callable[..., Tensors]:
        """A function from the inputs and memory to the logits, followed by the next inputs and memory."""
        once, draws = self._gradient_function(victim, like.shape[1:]), self._draws(victim)

        def step(state: Tensors, number: Tensor, clean: Tensor, labels: Tensor, targets: Tensor) -> Tensors:
            number = ops.cast(number, "float32")

            def draw() -> Tensors:
                logits, gradient = once(state[0], labels, targets, number / self.steps)
                return logits, ops.where(ops.isfinite(gradient), gradient, 0)

            def project(moved: Tensor) -> Tensor:
                return victim.clip(threat.project(clean, moved))

            logits, gradient = draw()
            if draws > 1:
                sums = ops.fori_loop(1, draws, lambda _, sums: tuple(map(ops.add, sums, draw())), (logits, gradient))
                logits, gradient = (total / draws for total in sums)
            iterate = Iterate(state[0], number, self._loss(logits, labels, targets), gradient, project)
            return logits, *self._move(threat, iterate, tuple(state[1:]))

        return step


def likeliest_wrong_classes(victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`[classes - 1, batch]`, the likeliest first."""
    scores = victim.logits(inputs)
    scores[np.arange(len(labels)), labels] = -np.inf
    return np.argsort(-scores, axis=1, kind="stable")[:, :-1].T.astype(np.int32)


def _with_radius(ball: NormBall, radius: Tensor) -> NormBall:
    """As `dataclasses.replace`, but the radius may be a tensor."""
    resized = copy.copy(ball)
    object.__setattr__(resized, "epsilon", radius)
    return resized
