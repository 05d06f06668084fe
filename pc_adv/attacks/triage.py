"""Spending a long attack on the examples that it has a chance to break."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pc_adv.attacks.tasks import Task


class Reach(NamedTuple):
    """The examples that an attack starts on.

    Attributes:
        share: All that the earlier attacks have left with at most this share of their clean margin.
        least: And at least this many of the nearest, which shows whether it does better on this model than they did.
    """

    share: float
    least: int = 0


class Triage:
    """How near each example of a batch has come to falling.

    Attributes:
        left: The share of its clean margin that the best attack so far has left it.
        hopeless: As for `Task`: half of its clean lead.
    """

    def __init__(self, task: Task) -> None:
        self._task, self.left = task, np.ones(len(task.labels))
        self._clean = task.leads(task.access.logits(task.inputs))
        self.hopeless = np.where(self._clean < 0, self._clean / 2, -np.inf)

    def note(self, rows: np.ndarray, changed: np.ndarray) -> None:
        """Take in an attack's inputs for these examples."""
        own = self._task.rows(rows)
        leads = own.leads(own.threat.classify(own.access.logits, changed, own.access.victim.spec.shape))
        with np.errstate(all="ignore"):  # A margin that says nothing must not excuse its example from any attack.
            shares = np.nan_to_num(leads / self._clean[rows], posinf=0, neginf=0)
        self.left[rows] = np.minimum(self.left[rows], np.where(self._clean[rows] < 0, shares.clip(0), 0))

    def waves(self, rows: np.ndarray, reach: Reach) -> Iterator[np.ndarray]:
        """Groups of those examples for one attack, the nearest first. `note` each before asking for the next.

        After the first come all that the attack's largest gain would have broken, and twice as many as so far
        whenever the farthest one has fallen.
        """
        rows = rows[np.argsort(self.left[rows], kind="stable")]
        before, done = self.left[rows], 0
        end = max(reach.least, np.sum(before <= reach.share))
        while done < min(end, len(rows)):
            yield np.sort(rows[done:end])
            done, after = end, self.left[rows[:end]]
            end = max(np.sum(before <= np.max(before[:end] - after)), 2 * done * (after[-1] == 0))
