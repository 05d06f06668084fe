"""SPSA and NES, which estimate the gradient from pairs of opposite probes (Table 4 of the DeepSym paper)."""

from abc import abstractmethod
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from pc_adv.core.attacks.query import Proposals, QueryAttack
from pc_adv.core.errors import InputError, require_count, require_number
from pc_adv.core.threats import NormBall


@dataclass(frozen=True, kw_only=True)
class GradientEstimation(QueryAttack):
    """The paper gives 32 samples and 2,000 queries. The two sizes are ours, and probes stay inside the threat.

    Args:
        samples: Queries for each estimate, in opposite pairs.
        probe_size: A probe's length, as a share of epsilon.
        step_size: A step's.
    """

    samples: int = 32
    probe_size: float = 0.25
    step_size: float = 0.25

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("samples", self.samples, minimum=2)
        if self.samples % 2:
            raise InputError(f"samples come in opposite pairs, so there cannot be {self.samples}.")
        require_number("probe_size", self.probe_size, positive=True)
        require_number("step_size", self.step_size, positive=True)

    @abstractmethod
    def _directions(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        """Draws with a mean of 0 and a variance of 1."""

    @abstractmethod
    def _steps(self, threat: NormBall) -> Generator[np.ndarray, np.ndarray, None]:
        """Is sent each estimate, and yields a step whose entries are about 1 in size."""

    def _propose(self, clean: np.ndarray, threat: NormBall, random: np.random.Generator) -> Proposals:
        unit, change, steps = threat.even_share(clean.size), np.zeros_like(clean), self._steps(threat)
        next(steps)
        # The last query is kept for the last iterate itself.
        for _ in range((self.queries - 1 - (self.target_rank is not None)) // self.samples):
            directions = self._directions((self.samples // 2, *clean.shape), random)
            losses = yield change + self.probe_size * unit * np.concatenate([directions, -directions])
            estimate = np.tensordot(np.subtract(*losses.reshape(2, -1)), directions, 1)
            change = threat.shrunk(change + self.step_size * unit * steps.send(estimate))
        yield change[None]


@dataclass(frozen=True, kw_only=True)
class SPSA(GradientEstimation):
    """Probes of random signs, and Adam's steps (Uesato et al., 2018)."""

    name = "spsa"

    def _directions(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        return random.choice(np.array([-1, 1], np.float32), shape)

    def _steps(self, threat: NormBall) -> Generator[np.ndarray, np.ndarray, None]:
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

    def _steps(self, threat: NormBall) -> Generator[np.ndarray, np.ndarray, None]:
        estimate = yield np.zeros(())
        while True:
            estimate = yield np.sign(estimate) if threat.norm == "inf" else estimate / (_size(estimate) or 1)


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))
