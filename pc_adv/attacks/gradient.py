"""The one compiled loop that every gradient attack runs in. An attack supplies only how an iterate moves."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.losses import ANY_CLASS, LOSSES, Loss, LossName, divergence
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.static_shapes import by_row
from pc_adv.backend.static_shapes import update_rows as update_all
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Count, CountOrZero
from pc_adv.threats.balls import NORMS, NormBall
from pc_adv.threats.base import Threat

_PASSES_IF_RANDOM = 8
_STEPS_UNWATCHED = 16
_REFILLED_BATCH = 32
_LEAST_STEPS = 10  # Before a hopeless run is given up. It also gets a third of its steps.
# From a run's number, the examples that still hold and what the last run found for them, to a value for each that
# steers this run's gradient. None ends the search.
Aims = Callable[[int, np.ndarray, np.ndarray], np.ndarray | None]


class Iterate(NamedTuple):
    """Where a batch stands.

    Attributes:
        number: Steps taken so far, float32 `[batch]`.
        loss: `[batch]`.
        project: Brings moved parameters back into the threat.
    """

    parameters: Tensor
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
        random_start: Start from a random change that the threat allows, or from the clean input.
        loss: "cross-entropy", "scaled-cross-entropy" (blind to the logits' scale), "margin" or "dlr".
        restarts: Runs from different starts.
        targets: Aim a run at each of this many likeliest wrong classes. Any wrong class is still a success.
            A `Goal` takes their place.
        draws: Average each gradient over this many passes (EOT). By default 8 for a random model, else 1.
        surrogate: Take gradients from this other backward pass of the model's: "smooth" or "vote".
        straight_through: Take rounding for the identity in the backward pass.
    """

    title = "{NAME}-{steps}"
    needs_gradient = True
    aims_by_last_run: ClassVar[bool] = False

    steps: Count = 200
    random_start: bool = True
    loss: LossName = "cross-entropy"
    restarts: Count = 1
    targets: CountOrZero = 0
    draws: Count | None = None
    surrogate: str | None = None
    straight_through: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.restarts > 1 and not self.random_start:
            raise InputError(f"{self.name} starts from the clean input, so restarts would all be the same.")

    @abstractmethod
    def _first_memory(self, start: Tensor) -> Tensors:
        """What `_move` carries from step to step. Each tensor has a row for each example."""

    @abstractmethod
    def _move(self, threat: Threat, iterate: Iterate, memory: Tensors) -> Tensors:
        """The next parameters, followed by the next memory."""

    def check(self, task: Task) -> None:
        super().check(task)
        if self.surrogate and self.surrogate not in task.access.surrogates(task.inputs.shape[1:]):
            raise InputError(f"This model has nothing that a {self.surrogate} backward pass changes.")

    def suited_to(self, classes: int, *, straight_through: bool) -> Self:
        targets = min(self.targets, classes - 1) if classes > 2 else 0
        loss: LossName = "margin" if self.loss == "dlr" and classes < 4 else self.loss
        return replace(self, targets=targets, loss=loss, straight_through=straight_through or self.straight_through)

    def search(self, task: Task) -> np.ndarray:
        access, threat, (sign, classes), aims = task.access, task.threat, task.aim, self._aims(task)
        # The radius of our own balls and the aims are inputs of the compiled loop, so it compiles once for all.
        key = (replace(self, targets=0, restarts=1), sign, _with_radius(threat, 0.0))
        loop = partial(access.run_compiled, key, partial(self._best_iterate, access, threat, sign))
        best, record, rows = task.start(), np.full(len(classes), -np.inf), np.arange(len(classes))
        found, run, starts = task.start(), 0, self._starts(task)
        is_aimed = self.targets and task.targets is None
        hopeless = (task.hopeless if is_aimed and task.hopeless is not None else record).astype(np.float32)
        while len(rows) and (aimed := self._next_aims(task, aims, run, rows, found)):
            runs, each = np.repeat(np.arange(run, run + len(aimed)), len(rows)), np.tile(rows, len(aimed))
            radius, seeds = np.full(len(each), threat.epsilon, np.float32), task.seeds[each] ^ np.int32(runs[:, None])
            given = () if starts is None else (starts[runs // max(self.targets, 1) % len(starts), each],)
            outcomes = loop(
                task.inputs[each], classes[each], np.concatenate(aimed), hopeless[each], seeds, radius, *given
            )
            holds = np.ones(len(rows), bool)
            for found, lead, passes, fooled in zip(*(np.split(own, len(aimed)) for own in outcomes), strict=True):
                closer = holds & ((lead > record[rows]) | fooled)
                best[rows[closer]], record[rows[closer]] = found[closer], lead[closer]
                task.queries[rows] += holds * passes * self._passes_a_step(access)
                holds &= ~fooled
            rows, found, run = rows[holds], found[holds], run + len(aimed)
        return best

    def last_iterate(
        self, access: Access, threat: Threat, clean: Tensor, labels: Tensor, seeds: Tensor, reference: Tensor = None
    ) -> Tensor:
        """The inputs after one untargeted run of all its steps, as training wants them. For compiled code.

        Given `reference` logits, it climbs the divergence from those in place of its own loss.
        """
        step, first = self._unstopped(access, threat, clean, labels, seeds, reference)
        last = ops.fori_loop(0, self.steps, lambda number, state: step(number, state)[1:], first)[0]
        return access.applied(threat, clean, last)

    def losses_by_step(self, access: Access, threat: Threat, clean: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        """The loss along such a run, from its start on: `[batch, steps + 1]`."""
        step, first = self._unstopped(access, threat, clean, labels, seeds)
        slots = ops.arange(self.steps + 1, dtype="int32")

        def advance(number: Tensor, state: Tensors) -> Tensors:
            logits, *following = step(number, state[1:])
            loss = LOSSES[self.loss](logits, labels)[:, None]
            return ops.where(ops.equal(slots, ops.cast(number, "int32")), loss, state[0]), *following

        return ops.fori_loop(0, self.steps + 1, advance, (ops.cast(labels[:, None] * slots, "float32"), *first))[0]

    def _unstopped(
        self, access: Access, threat: Threat, clean: Tensor, labels: Tensor, seeds: Tensor, reference: Tensor = None
    ) -> tuple[Callable[[Tensor, Tensors], Tensors], Tensors]:
        """A step of an untargeted run by its number, and that run's first state."""
        start, zeros = self._start(access, threat, clean, seeds), ops.zeros_like(labels)
        loss, aims = (self._loss, zeros + ANY_CLASS) if reference is None else (divergence, reference)
        step = self._step_function(access, threat, loss, access.applied(threat, clean, start).shape[1:])

        def numbered(number: Tensor, state: Tensors) -> Tensors:
            return step(state, zeros + ops.cast(number, "int32"), clean, labels, aims)

        return numbered, (start, *self._first_memory(start))

    def _best_iterate(self, access: Access, threat: Threat, sign: int, *arrays: Tensor) -> Tensors:
        clean, classes, aims, hopeless, seeds, radius, *given = arrays
        threat = _with_radius(threat, radius[0])
        start, zeros = given[0] if given else self._start(access, threat, clean, seeds), ops.zeros_like(classes)
        loss: Loss = self._loss if sign > 0 else lambda *arrays: -self._loss(*arrays)
        step = self._step_function(access, threat, loss, access.applied(threat, clean, start).shape[1:])

        def advance(best: Tensor, record: Tensor, passes: Tensor, _: Tensor, *rest: Tensor) -> Tensors:
            *state, clean, classes, aims, _ = rest
            logits, *following = step(state, passes, clean, classes, aims)
            lead, fooled = access.standing(sign, logits, classes)
            closer = ops.logical_or(lead > record, fooled)
            best = ops.where(by_row(closer, best), state[0], best)
            return best, ops.where(closer, lead, record), passes + 1, fooled, *following

        def is_active(state: Tensors, hopeless: Tensor = hopeless) -> Tensor:
            record, passes, fooled = state[1:4]
            # The start is an iterate too, so `steps` steps make `steps + 1` iterates to look at.
            allowed = ops.where(record < hopeless, min(self.steps, max(_LEAST_STEPS, self.steps // 3)), self.steps)
            return ops.logical_and(ops.logical_not(fooled), passes <= allowed)

        def advance_unwatched(*arrays: Tensor) -> Tensors:
            """Several steps of a fixed number and shape, so that the host need not wait for a GPU between them."""
            state, fixed = arrays[:-4], arrays[-4:]
            count = math.ceil((self.steps + 1) / math.ceil((self.steps + 1) / _STEPS_UNWATCHED))

            def advance_active(_: Tensor, state: Tensors) -> Tensors:
                return update_all(advance, is_active(state, fixed[-1]), state, fixed)

            return tuple(ops.fori_loop(0, count, advance_active, state))

        move = advance_unwatched if backend.device_names() else advance
        first = (start, ops.cast(zeros, "float32") - np.inf, zeros, zeros > 0, start, *self._first_memory(start))
        last = ops.while_loop(
            lambda *state: ops.any(is_active(state)),
            lambda *state: backend.update_rows(move, is_active(state), state, (clean, classes, aims, hopeless)),
            first,
        )
        return tuple(last[:4])

    def _start(self, access: Access, threat: Threat, clean: Tensor, seeds: Tensor) -> Tensor:
        if not self.random_start:
            return threat.start(clean)
        start = threat.random_start(clean, seeds)
        return access.clip(start) if isinstance(threat, NormBall) else start

    def _starts(self, task: Task) -> np.ndarray | None:
        """Allowed parameters to start from, `[restarts, batch, ...]`, if the attack chooses those itself."""
        return None

    def _passes_a_step(self, access: Access) -> int:
        return self.draws or (_PASSES_IF_RANDOM if access.victim.abilities.is_random else 1)

    def _next_aims(self, task: Task, aims: Aims, run: int, rows: np.ndarray, found: np.ndarray) -> list[np.ndarray]:
        """Those of as many runs as refill the batch. The outcome and the queries are those of one run after another."""
        runs_in_pieces = task.access.passes.piece_size(task.inputs.shape[1:], fast=True)
        batch = _REFILLED_BATCH if runs_in_pieces else len(task.labels)  # The user may have chosen it to fit in memory.
        count = 1 if self.aims_by_last_run else max(1, batch // len(rows))
        return [aim for number in range(run, run + count) if (aim := aims(number, rows, found)) is not None]

    def _aims(self, task: Task) -> Aims:
        """Here an aim is one of the likeliest wrong classes."""
        targets = np.full((1, len(task.labels)), ANY_CLASS, np.int32)
        if self.targets and task.targets is None:
            scores = task.access.logits(task.inputs)
            scores[np.arange(len(scores)), task.labels] = -np.inf
            targets = np.argsort(-scores, axis=1, kind="stable")[:, :-1].T.astype(np.int32)[: self.targets]
            task.queries[:] += 1
        return lambda run, rows, _: targets[run % len(targets), rows] if run < self.restarts * len(targets) else None

    def _gradient_function(self, access: Access, loss: Loss, shape: Sequence[int]) -> Callable[..., Tensors]:
        """From inputs, classes, aims and the share of the steps that is done, to the logits and the gradient."""
        return access.gradient_function(loss, shape, surrogate=self.surrogate, straight_through=self.straight_through)

    def _loss(self, logits: Tensor, classes: Tensor, aims: Tensor = None) -> Tensor:
        return LOSSES[self.loss](logits, classes, aims)

    def _step_function(self, access: Access, threat: Threat, loss: Loss, shape: Any) -> Callable[..., Tensors]:
        """A function from the parameters and memory to the logits, followed by the next parameters and memory."""
        once, passes = self._gradient_function(access, loss, shape), self._passes_a_step(access)

        def step(state: Tensors, number: Tensor, clean: Tensor, classes: Tensor, aims: Tensor) -> Tensors:
            number, inputs = ops.cast(number, "float32"), access.applied(threat, clean, state[0])

            def sample() -> Tensors:
                logits, gradient = once(inputs, classes, aims, number / self.steps)
                return logits, ops.where(ops.isfinite(gradient), gradient, 0)

            logits, gradient = sample()
            if passes > 1:
                sums = ops.fori_loop(1, passes, lambda _, sums: tuple(map(ops.add, sums, sample())), (logits, gradient))
                logits, gradient = (total / passes for total in sums)
            gradient = access.pulled_back(threat, clean, state[0], gradient)
            project = partial(access.projected, threat, clean)
            iterate = Iterate(state[0], number, loss(logits, classes, aims), gradient, project)
            return logits, *self._move(threat, iterate, tuple(state[1:]))

        return step


def _with_radius(threat: Threat, radius: Tensor) -> Threat:
    """One of our own balls with that radius, which may be a tensor. Any other threat stays as it is."""
    if type(threat) in NORMS.values():
        threat = copy.copy(threat)
        object.__setattr__(threat, "epsilon", radius)
    return threat
