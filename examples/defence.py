"""A random defence: noise on every input value. Attacks average their gradients over it, and a vote judges them.

pc-adv check examples.defence:Noise
pc-adv audit robust --data modelnet40 --limit 100 --quick --defence 'examples.defence:Noise#deviation=0.03'
"""

from dataclasses import dataclass
from typing import Any

import keras

import pc_adv


@dataclass(frozen=True)
class Noise(pc_adv.Defence):
    name = "Gaussian noise"

    deviation: float = 0.02

    def transform(self, inputs: Any) -> Any:
        return inputs + keras.random.normal(keras.ops.shape(inputs), stddev=self.deviation)
