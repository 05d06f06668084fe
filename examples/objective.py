"""An objective: adversarial logit pairing (Kannan, Kurakin and Goodfellow, 2018).

pc-adv check examples.objective:LogitPairing
pc-adv train --data modelnet40 --pooling max --objective 'examples.objective:LogitPairing#weight=0.2'
"""

from dataclasses import dataclass
from typing import Any

from keras import ops

import pc_adv


@dataclass(frozen=True)
class LogitPairing(pc_adv.Objective):
    """The cross-entropy under attack, and a penalty on how far the attack has moved the logits."""

    weight: float = 0.5

    def loss(self, step: pc_adv.TrainingStep) -> Any:
        clean, attacked = step.logits(step.clean), step.logits(step.adversarial)
        cross_entropy = ops.sparse_categorical_crossentropy(step.labels, attacked, from_logits=True)
        return cross_entropy + self.weight * ops.mean(ops.square(clean - attacked), axis=1)
