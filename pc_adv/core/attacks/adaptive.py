"""An attack followed by those that a model's defence, or the state of its gradients, calls for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pc_adv.core.attacks.base import Attack, Candidates, attack_classified
from pc_adv.core.threats import Threat
from pc_adv.core.victims import Victim


@dataclass(frozen=True, kw_only=True)
class InTurn(Attack):
    """Each attack gets the examples that all before it have left. One that holds keeps the first one's try."""

    name = "in-turn"
    first: Attack
    then: tuple[Attack, ...]

    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        outcome = attack_classified(self.first, victim, threat, inputs, labels, seeds, labels)
        found, queries, rows = outcome.adversarial, outcome.queries, np.flatnonzero(~outcome.success)
        for attack in self.then:
            if len(rows):
                outcome = attack_classified(
                    attack, victim, threat, inputs[rows], labels[rows], seeds[rows], labels[rows]
                )
                found[rows[outcome.success]] = outcome.adversarial[outcome.success]
                queries[rows] += outcome.queries
                rows = rows[~outcome.success]
        return Candidates(found, queries)

    def describe(self) -> dict[str, Any]:
        return {**self.first.describe(), "then": [attack.describe() for attack in self.then]}


def further_attacks(attack: Attack, victim: Victim) -> tuple[Attack, ...]:
    """What an attacker who knows the victim's defence tries after this attack."""
    return tuple(victim.defence.further_attacks(attack)) if victim.defence and not victim.is_oblivious else ()


def adapted(attack: Attack, victim: Victim, *fallbacks: Attack) -> Attack:
    """The attack, followed by any `further_attacks` and then these."""
    then = (*further_attacks(attack, victim), *fallbacks)
    return InTurn(first=attack, then=then) if then else attack
