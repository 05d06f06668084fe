"""A threat: the sensor is tilted, so the whole cloud turns about a horizontal axis.

pc-adv check examples.threat:Tilt
pc-adv audit robust --data modelnet40 --limit 100 --threat examples.threat:Tilt --epsilon 15
"""

import math
from dataclasses import dataclass
from typing import Any

from keras import ops

import pc_adv


@dataclass(frozen=True)
class Tilt(pc_adv.Threat):
    """The whole cloud may pitch and roll, each by up to epsilon degrees. No point moves against another."""

    name = "tilt"
    epsilon: float = 10.0

    def start(self, clean: Any) -> Any:
        """The parameters are two angles for each cloud, and none means no change."""
        return ops.zeros_like(clean[:, 0, :2])

    def apply(self, clean: Any, parameters: Any) -> Any:
        x, y, z = ops.unstack(clean[..., :3], axis=-1)
        pitch, roll = ops.unstack(parameters[:, None, :] * (math.pi / 180), axis=-1)
        y, z = y * ops.cos(pitch) - z * ops.sin(pitch), y * ops.sin(pitch) + z * ops.cos(pitch)
        x, y = x * ops.cos(roll) - y * ops.sin(roll), x * ops.sin(roll) + y * ops.cos(roll)
        return ops.concatenate([ops.stack([x, y, z], axis=-1), clean[..., 3:]], axis=-1)

    def project(self, clean: Any, parameters: Any) -> Any:
        return ops.clip(parameters, -self.epsilon, self.epsilon)

    def size(self, clean: Any, parameters: Any) -> Any:
        return ops.max(ops.abs(parameters), axis=1)

    def __str__(self) -> str:
        return f"a tilt of up to {self.epsilon:g} degrees"
