"""Score-based attacks that try random changes and keep the good ones."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from pc_adv.core.attacks.query import Proposals, QueryAttack
from pc_adv.core.errors import InputError, require_count, require_number
from pc_adv.core.threats import NormBall

_HALVINGS = np.array([10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000]) / 10_000  # Square's, as shares of the budget.
_START_DEVIATION = 20  # In epsilons: the paper draws from N(0, 1) at an epsilon of 0.05.
_SIGNS = np.array([-1, 1], np.float32)


@dataclass(frozen=True, kw_only=True)
class RegionSearch(QueryAttack):
    """The random search of the Square attack (Andriushchenko et al., 2020), for any kind of region.

    Every value is changed as far as it may. Each query gives one region new signs, the same along the last axis
    throughout it, and keeps them if the loss rises. Regions shrink as the budget is spent. In L2 it uses the same
    patterns at the ball's length, and not that paper's own L2 moves.

    Args:
        first_share: The share of the input that the first regions cover.
    """

    first_share: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("first_share", self.first_share, positive=True, below=1)

    @abstractmethod
    def _first_signs(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """An array of 1 and -1 that broadcasts to `clean`."""

    @abstractmethod
    def _regions(self, clean: np.ndarray, random: np.random.Generator) -> Callable[[float], Any]:
        """A function from a share of the input to the index of a random region of that size."""

    def _propose(self, clean: np.ndarray, threat: NormBall, random: np.random.Generator) -> Proposals:
        unit, draw_region = threat.even_share(clean.size), self._regions(clean, random)
        signs = np.broadcast_to(self._first_signs(clean, random), clean.shape).astype(np.float32)
        (record,) = yield unit * signs[None]
        for number in count():
            region = draw_region(self.first_share / 2 ** np.searchsorted(_HALVINGS, number / self.queries))
            trial, new = signs.copy(), random.choice(_SIGNS, clean.shape[-1])
            trial[region] = -new if (signs[region] == new).all() else new
            (loss,) = yield unit * trial[None]
            if loss >= record:  # A tie moves on too, which crosses the flat steps of a rounded input.
                signs, record = trial, loss


@dataclass(frozen=True, kw_only=True)
class SimBA(QueryAttack):
    """The simple black-box attack (Guo et al., 2019): try one value up, then down, and keep what raises the loss.

    It works on the input's own values, not on cosine frequencies, and starts over when all have had their turn.

    Args:
        step_size: A change's size as a share of epsilon. By default 1 in L-infinity and 1/15 in L2.
    """

    name = "simba"
    loss: str = "cross-entropy"
    step_size: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None:
            require_number("step_size", self.step_size, positive=True)

    def _propose(self, clean: np.ndarray, threat: NormBall, random: np.random.Generator) -> Proposals:
        length = threat.epsilon * (self.step_size or (1 if threat.norm == "inf" else 1 / 15))
        change = np.zeros_like(clean)
        (record,) = yield change[None]
        while True:
            for position in random.permutation(clean.size):
                for sign in random.permutation(_SIGNS):
                    trial = change.copy()
                    trial.flat[position] += sign * length
                    trial = threat.shrunk(trial)
                    (loss,) = yield trial[None]
                    if loss > record:
                        change, record = trial, loss
                        break


@dataclass(frozen=True, kw_only=True)
class Evolution(QueryAttack):
    """The evolution attack of the DeepSym paper's appendix C.1: 32 changes, of which the best 4 breed.

    The default budget is its 2,000 generations, where its section 5.1 says 2,000 queries. It names no mutation.

    Args:
        mutation: The share of a parent's values that a child draws anew.
    """

    name = "evolution"
    queries: int = 64_000
    loss: str = "cross-entropy"
    population: int = 32
    survivors: int = 4
    mutation: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("survivors", self.survivors)
        require_count("population", self.population)
        require_number("mutation", self.mutation, positive=True, below=1)
        if self.population <= self.survivors:
            raise InputError(f"A population of {self.population} leaves {self.survivors} survivors no children.")

    def _propose(self, clean: np.ndarray, threat: NormBall, random: np.random.Generator) -> Proposals:
        deviation = _START_DEVIATION * threat.epsilon
        members = deviation * random.standard_normal((self.population, *clean.shape), np.float32)
        fitness = yield members
        while True:
            kept = np.argsort(-fitness, kind="stable")[: self.survivors]
            children = members[random.choice(kept, self.population - self.survivors)]
            for child in children:
                mutated = random.integers(clean.size, size=max(1, round(self.mutation * clean.size)))
                child.flat[mutated] = deviation * random.standard_normal(len(mutated))
            members, fitness = np.concatenate([members[kept], children]), np.append(fitness[kept], (yield children))
