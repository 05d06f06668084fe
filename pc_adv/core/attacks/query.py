"""The one loop that every score-based attack runs in. It batches their queries and keeps their budget."""

from abc import abstractmethod
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from pc_adv.core.attacks.base import Attack, Candidates, require_ball
from pc_adv.core.errors import InputError, require_choice, require_count
from pc_adv.core.losses import LOSSES, is_clear, margin
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim

# Yields changes to try, `[tries, *example]`, and is sent their losses.
Proposals = Generator[np.ndarray, np.ndarray, None]
_SMALLEST_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class QueryAttack(Attack):
    """Every query is projected into the threat, so any query that fools the model counts, and its example then stops.

    Args:
        queries: The most inputs that the model is shown for one example.
        loss: "margin", "cross-entropy", "scaled-cross-entropy" or "dlr".
        target_rank: Go on until the class of this rank on the clean input wins, such as 2 for the runner-up.
    """

    queries: int = 2000
    loss: str = "margin"
    target_rank: int | None = None

    def __post_init__(self) -> None:
        require_count("queries", self.queries)
        require_choice("loss", self.loss, LOSSES)
        if self.target_rank is not None:
            require_count("target_rank", self.target_rank, minimum=2)

    @abstractmethod
    def _propose(self, clean: np.ndarray, threat: NormBall, random: np.random.Generator) -> Proposals:
        """The search for one example. Its changes have the shape of `clean`, which is the part that may change."""

    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        ball = require_ball(self, threat)
        free = (..., slice(ball.channels))
        searches = [
            self._propose(clean[free], ball, np.random.default_rng(seed))
            for clean, seed in zip(inputs, seeds, strict=True)
        ]
        goals, spent = self._goals(victim, inputs, labels), np.full(len(inputs), int(self.target_rank is not None))
        best, record = inputs.copy(), np.full(len(inputs), -np.inf)
        pending = {row: next(search) for row, search in enumerate(searches) if spent[row] < self.queries}
        while pending:
            tries = {row: changes[: self.queries - spent[row]] for row, changes in pending.items()}
            rows = np.repeat(list(tries), [len(changes) for changes in tries.values()])
            changed = inputs[rows]
            changed[free] += np.concatenate(list(tries.values()))
            changed, losses, leads, wins = self._ask(victim, ball, inputs, goals, rows, changed)
            pending = {}
            for row in tries:
                own = np.flatnonzero(rows == row)
                spent[row] += len(own)
                top = own[np.lexsort((leads[own], wins[own]))[-1]]
                if leads[top] > record[row] or wins[top]:
                    best[row], record[row] = changed[top], leads[top]
                if not wins[top] and spent[row] < self.queries:
                    with suppress(StopIteration):
                        pending[row] = searches[row].send(losses[own])
        return Candidates(best, spent)

    def _goals(self, victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The class to get away from, or with a target the class to reach."""
        if self.target_rank is None:
            return labels
        ranking = np.argsort(-victim.logits(inputs), axis=1, kind="stable")
        if self.target_rank > ranking.shape[1]:
            raise InputError(f"target_rank is {self.target_rank}, but the model has {ranking.shape[1]} classes.")
        return ranking[:, self.target_rank - 1].astype(np.int32)

    def _ask(
        self,
        victim: Victim,
        ball: NormBall,
        clean: np.ndarray,
        goals: np.ndarray,
        rows: np.ndarray,
        changed: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        """The projected inputs, their losses, how far ahead the attack is on each, and whether clearly."""
        sign = 1 if self.target_rank is None else -1

        def judge(logits: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, ...]:
            lead = sign * margin(logits, goals)
            return sign * LOSSES[self.loss](logits, goals), lead, is_clear(lead, logits, victim.clear_margin)

        changed = victim.run_compiled(ball, lambda *pair: victim.clip(ball.project(*pair)), clean[rows], changed)
        size = max(len(clean), _SMALLEST_BATCH)

        def in_batches(score: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray) -> np.ndarray:
            return np.concatenate([score(inputs[start : start + size]) for start in range(0, len(inputs), size)])

        judged = partial(victim.run_compiled, (self.loss, sign, victim.clear_margin), judge)
        logits = in_batches(victim.search_logits, changed)
        losses, leads, wins = judged(logits, goals[rows])
        # A win ends its search, and the fast path may break a tie between points otherwise than the plain pass.
        if victim.has_fast_path and wins.any():
            logits[wins] = in_batches(victim.logits, changed[wins])
            _, leads, wins = judged(logits, goals[rows])  # The search compares losses, so all come from one pass.
        return changed, losses, leads, wins
