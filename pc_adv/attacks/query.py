"""The one loop that every score-based attack runs in. It batches their queries and keeps their budget."""

from abc import abstractmethod
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from pc_adv.attacks.base import Attack
from pc_adv.attacks.losses import LOSSES, LossName
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor, Tensors
from pc_adv.support.settings import Count

# Yields changes to try, `[tries, *parameters]`, and is sent their losses.
Proposals = Generator[np.ndarray, np.ndarray, None]
_SMALLEST_BATCH = 32


class Space:
    """Where the search for one example moves. A change is an offset from `start`.

    Attributes:
        start: The parameters that change nothing, less any that may not change. For a ball, the clean example.
        unit: How far each of them may move if all move equally.
    """

    def __init__(self, task: Task) -> None:
        self._task, self._whole, self.threat = task, task.start(), task.threat
        self.start = self._whole[0][..., task.free_channels]
        self.unit = task.threat.even_share(self.start.size)

    def shrunk(self, change: np.ndarray) -> np.ndarray:
        """The nearest change that is allowed."""
        moved = self._whole.copy()
        moved[..., self._task.free_channels] += change
        return np.asarray(self._task.project(moved)[0][..., self._task.free_channels] - self.start)


@dataclass(frozen=True, kw_only=True)
class QueryAttack(Attack):
    """Every query is projected into the threat, so any query that fools the model counts, and its example then stops.

    Args:
        queries: The most inputs that the model is shown for one example.
        loss: "margin", "cross-entropy", "scaled-cross-entropy" or "dlr".
    """

    title = "{NAME}"

    queries: Count = 2000
    loss: LossName = "margin"

    @abstractmethod
    def _propose(self, space: Space, random: np.random.Generator) -> Proposals:
        """The search for one example."""

    def search(self, task: Task) -> np.ndarray:
        searches = [
            self._propose(Space(task.rows(np.array([row]))), np.random.default_rng(seed))
            for row, seed in enumerate(task.seeds)
        ]
        start, best, record, spent = task.start(), task.start(), np.full(len(searches), -np.inf), task.queries
        pending = dict(enumerate(map(next, searches)))
        while pending:
            tries = {row: changes[: self.queries - spent[row]] for row, changes in pending.items()}
            rows = np.repeat(list(tries), [len(changes) for changes in tries.values()])
            moved = start[rows]
            moved[..., task.free_channels] += np.concatenate(list(tries.values()))
            moved, losses, leads, wins = self._ask(task.rows(rows), moved, max(len(start), _SMALLEST_BATCH))
            pending = {}
            for row in tries:
                own = np.flatnonzero(rows == row)
                spent[row] += len(own)
                top = own[np.lexsort((leads[own], wins[own]))[-1]]
                if leads[top] > record[row] or wins[top]:
                    best[row], record[row] = moved[top], leads[top]
                if not wins[top] and spent[row] < self.queries:
                    with suppress(StopIteration):
                        pending[row] = searches[row].send(losses[own])
        return best

    def _ask(self, task: Task, moved: np.ndarray, batch_size: int) -> tuple[np.ndarray, ...]:
        """The projected parameters, their losses, how far ahead the attack is with each, and whether clearly."""
        access, threat, (sign, classes) = task.access, task.threat, task.aim

        def allowed(clean: Tensor, parameters: Tensor) -> Tensors:
            parameters = access.projected(threat, clean, parameters)
            return parameters, access.applied(threat, clean, parameters)

        def judge(logits: Tensor, classes: Tensor) -> Tensors:
            return sign * LOSSES[self.loss](logits, classes), *access.standing(sign, logits, classes)

        def logits_of(inputs: np.ndarray, fast: bool) -> np.ndarray:
            starts = range(0, len(inputs), batch_size)
            return np.concatenate([access.logits(inputs[start : start + batch_size], fast=fast) for start in starts])

        run = partial(access.run_compiled, threat, allowed) if threat.is_differentiable else allowed
        moved, inputs = map(np.asarray, run(task.inputs, moved))
        judged, logits = partial(access.run_compiled, (self.loss, sign), judge), logits_of(inputs, fast=True)
        losses, leads, wins = judged(logits, classes)
        # A win ends its search, and the fast path may break a tie between points otherwise than the plain pass.
        if access.victim.abilities.fast_path and wins.any():
            logits[wins] = logits_of(inputs[wins], fast=False)
            _, leads, wins = judged(logits, classes)  # The search compares losses, so all come from one pass.
        return moved, losses, leads, wins
