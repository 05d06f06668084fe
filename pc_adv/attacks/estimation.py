"""SPSA and NES, which estimate the gradient from pairs of opposite probes (Table 4 of the DeepSym paper)."""

from abc import abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from pc_adv.attacks.query import Proposals, QueryAttack, Space
from pc_adv.support.settings import Positive


@dataclass(frozen=True, kw_only=True)
class GradientEstimation(QueryAttack):
    """The paper gives 32 samples and 2,000 queries. The two sizes are ours, and probes stay inside the threat.

    Args:
        samples: Queries for each estimate, in opposite pairs.
        probe_size: A probe's length, as a share of epsilon.
        step_size: A step's.
    """

    samples: Annotated[int, Field(ge=2, multiple_of=2)] = 32
    probe_size: Positive = 0.25
    step_size: Positive = 0.25

    @abstractmethod
    def _directions(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        """Random values with a mean of 0 and a variance of 1."""

    @abstractmethod
    def _steps(self, space: Space) -> Generator[np.ndarray, np.ndarray, None]:
        """Is sent each estimate, and yields a step whose entries are about 1 in size."""

    def _propose(self, space: Space, random: np.random.Generator) -> Proposals:
        unit, change, steps = space.unit, np.zeros_like(space.start), self._steps(space)
        next(steps)
        # The last query is kept for the last iterate itself.
        for _ in range((self.queries - 1) // self.samples):
            directions = self._directions((self.samples // 2, *change.shape), random)
            losses = yield change + self.probe_size * unit * np.concatenate([directions, -directions])
            estimate = np.tensordot(np.subtract(*losses.reshape(2, -1)), directions, 1)
            change = space.shrunk(change + self.step_size * unit * steps.send(estimate))
        yield change[None]


@dataclass(frozen=True, kw_only=True)
class SPSA(GradientEstimation):
    """Probes of random signs, and Adam's steps (Uesato et al., 2018)."""

    name = "spsa"

    def _directions(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        return random.choice(np.array([-1, 1], np.float32), shape)

    def _steps(self, space: Space) -> Generator[np.ndarray, np.ndarray, None]:
        mean = square = np.zeros((), np.float32)
        estimate, number = (yield mean), 0
        while True:
            mean, square, number = 0.9 * mean + 0.1 * estimate, 0.999 * square + 0.001 * estimate**2, number + 1
            estimate = yield mean / (1 - 0.9**number) / (np.sqrt(square / (1 - 0.999**number)) + 1e-20)


@dataclass(frozen=True, kw_only=True)
class NES(GradientEstimation):
    """Natural evolution strategies: normal probes, and PGD's steps (Ilyas et al., 2018)."""

    name = "nes"

    def _directions(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    def _steps(self, space: Space) -> Generator[np.ndarray, np.ndarray, None]:
        estimate = yield np.zeros(())
        while True:
            step = np.asarray(space.threat.direction(estimate[None]))[0]
            estimate = yield step * space.threat.epsilon / (space.unit or 1)
