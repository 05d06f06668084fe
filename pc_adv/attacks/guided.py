"""Attacks on a threat that says where to look. Both try its first guesses, and then improve the best."""

from dataclasses import dataclass

import numpy as np

from pc_adv.attacks.losses import LossName
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.query import Proposals, QueryAttack, Space
from pc_adv.attacks.tasks import Task
from pc_adv.support.errors import QueryOnlyError
from pc_adv.support.settings import Amount, Count, Positive
from pc_adv.threats.guided import GuidedThreat

_AT_ONCE = 4  # Tries that share one pass through the model.


@dataclass(frozen=True, kw_only=True)
class GuidedSearch(QueryAttack):
    """Half of the queries, but no more than 500, go to the threat's guesses, and the rest to its variations."""

    name, title, threats = "guided", "Guided search", GuidedThreat

    queries: Count = 1000

    def _propose(self, space: Space, random: np.random.Generator) -> Proposals:
        threat, start, guesses = space.threat, space.start, min(self.queries // 2, 500)
        assert isinstance(threat, GuidedThreat)
        best, record = start, -np.inf
        for spent in range(0, self.queries, _AT_ONCE):
            if spent <= guesses:
                tries = [threat.guessed(start, spent + number, random) for number in range(_AT_ONCE)]
            else:
                progress = (spent - guesses) / (self.queries - guesses)
                tries = [threat.varied(best, progress, random) for _ in range(_AT_ONCE)]
            losses = yield np.stack(tries) - start
            if losses.max() >= record:
                best, record = tries[losses.argmax()], losses.max()


@dataclass(frozen=True, kw_only=True)
class GuidedPGD(PGD):
    """PGD from the best of the threat's guesses, one for each restart. On a sticker it is ROA (Wu et al., 2020).

    Args:
        guesses: How many are tried.
    """

    name, title, threats = "guided-pgd", "PGD-{steps} from the best of {guesses} guesses", GuidedThreat

    steps: Count = 50
    restarts: Count = 3
    guesses: Count = 64
    step_size: Positive | None = 0.5
    momentum: Amount = 0.9
    decay: bool = True
    loss: LossName = "scaled-cross-entropy"

    def check(self, task: Task) -> None:
        super().check(task)
        if not task.threat.is_differentiable:
            raise QueryOnlyError(f"{task.threat.name} has no gradient. Use `attack='guided'`.")

    def _starts(self, task: Task) -> np.ndarray:
        threat = task.threat
        assert isinstance(threat, GuidedThreat)
        examples = list(zip(task.start(), map(np.random.default_rng, task.seeds), strict=True))
        tries = np.stack(
            [[threat.guessed(own, number, random) for own, random in examples] for number in range(self.guesses)]
        )
        tries = np.stack(list(map(task.project, tries)))
        order = np.argsort(-np.nan_to_num([task.margins(own) for own in tries], nan=np.inf), axis=0, kind="stable")
        return tries[order[: self.restarts], np.arange(len(examples))]
