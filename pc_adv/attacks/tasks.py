"""What an attack is given: one batch, and all that it may do with it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from keras import ops

from pc_adv.attacks.access import Access
from pc_adv.attacks.losses import margin
from pc_adv.backend import Tensor
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat


@dataclass(frozen=True)
class Task:
    """Examples that the model gets right, and a threat under which to change that.

    An attack searches the threat's *parameters*, `[batch, ...]`. For a norm ball those are the changed inputs.
    The methods take and give NumPy arrays, and count the queries that they spend.

    Attributes:
        inputs: The clean examples, `[batch, ...]`.
        labels: Their true classes.
        targets: The classes to reach, or None if any wrong class will do.
        seeds: `[batch, 2]`. Draw an example's random numbers from its own row, as `np.random.default_rng(row)`.
        queries: The model runs that have been spent on each example.
        hopeless: For each example, a lead below which a run that is aimed at one class may be given up.
    """

    access: Access
    threat: Threat
    inputs: np.ndarray
    labels: np.ndarray
    targets: np.ndarray | None
    seeds: np.ndarray
    queries: np.ndarray
    hopeless: np.ndarray | None = None

    def start(self) -> np.ndarray:
        """The parameters that change nothing."""
        return np.array(self.threat.start(self._typed(self.inputs)), np.float32)

    def random_start(self, number: int = 0) -> np.ndarray:
        """Allowed parameters at random, and others for each `number`."""
        return self.project(self.threat.random_start(self._typed(self.inputs), self.seeds ^ np.int32(number)))

    def project(self, parameters: np.ndarray) -> np.ndarray:
        """The nearest parameters that are allowed."""
        return np.array(self.access.projected(self.threat, self._typed(self.inputs), self._typed(parameters)))

    def apply(self, parameters: np.ndarray) -> np.ndarray:
        """The changed inputs, for allowed parameters."""
        return np.array(self.access.applied(self.threat, self._typed(self.inputs), self._typed(parameters)))

    def sizes(self, parameters: np.ndarray) -> np.ndarray:
        """How large each change is, `[batch]`."""
        return np.array(self.threat.size(self._typed(self.inputs), self._typed(parameters)))

    def margins(self, parameters: np.ndarray) -> np.ndarray:
        """How far ahead the attacker is after projecting these, in logits, `[batch]`. Above 0 the goal is reached."""
        self.queries[:] += 1
        return self.leads(self.access.logits(self.apply(self.project(parameters)), fast=False))

    def leads(self, logits: np.ndarray) -> np.ndarray:
        """The same, from the examples' logits."""
        sign, classes = self.aim
        return np.array(sign * margin(logits, classes))

    def gradient(self, parameters: np.ndarray, *, straight_through: bool = False) -> np.ndarray:
        """The direction in which allowed parameters come nearer to the goal: the cross-entropy's gradient."""
        self.queries[:] += 1
        sign, classes = self.aim
        by_inputs = sign * self.access.gradient(self.apply(parameters), classes, straight_through)
        return np.array(self.access.pulled_back(self.threat, *map(self._typed, (self.inputs, parameters, by_inputs))))

    @property
    def aim(self) -> tuple[int, np.ndarray]:
        """1 and the classes to get away from, or -1 and those to reach. The sign turns any loss to the goal."""
        return (1, self.labels) if self.targets is None else (-1, self.targets)

    @property
    def free_channels(self) -> slice:
        """The part of the parameters' last axis that may change."""
        return slice(self.threat.channels if isinstance(self.threat, NormBall) else None)

    def is_reached(self, predictions: np.ndarray) -> np.ndarray:
        """Whether these labels are what the attacker wants."""
        return np.asarray(predictions != self.labels if self.targets is None else predictions == self.targets)

    def rows(self, rows: np.ndarray) -> "Task":
        """The task of these examples alone, with no queries spent."""
        arrays = {name: getattr(self, name) for name in ("inputs", "labels", "targets", "seeds", "hopeless")}
        own: dict[str, Any] = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, **own, queries=np.zeros(len(rows), np.int64))

    def _typed(self, values: Tensor) -> Tensor:
        """A threat gets the arrays that it is written for."""
        values = np.asarray(values, np.float32)
        return ops.convert_to_tensor(values) if self.threat.is_differentiable else values.copy()
