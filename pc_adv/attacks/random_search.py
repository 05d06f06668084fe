"""Score-based attacks that try random changes and keep the good ones."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from pc_adv.attacks.losses import LossName
from pc_adv.attacks.query import Proposals, QueryAttack, Space
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Count, Positive, PositiveShare
from pc_adv.threats.balls import NormBall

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

    threats = NormBall

    first_share: PositiveShare = 0.3

    @abstractmethod
    def _first_signs(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """An array of 1 and -1 that broadcasts to `clean`."""

    @abstractmethod
    def _regions(self, clean: np.ndarray, random: np.random.Generator) -> Callable[[float], Any]:
        """A function from a share of the input to the index of a random region of that size."""

    def _propose(self, space: Space, random: np.random.Generator) -> Proposals:
        clean, unit, draw_region = space.start, space.unit, self._regions(space.start, random)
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

    name, title = "simba", "SimBA"

    loss: LossName = "cross-entropy"
    step_size: Positive | None = None

    def _propose(self, space: Space, random: np.random.Generator) -> Proposals:
        epsilon, change = space.threat.epsilon, np.zeros_like(space.start)
        length = epsilon * (self.step_size or (1 if space.unit == epsilon else 1 / 15))
        (record,) = yield change[None]
        while True:
            for position in random.permutation(change.size):
                for sign in random.permutation(_SIGNS):
                    trial = change.copy()
                    trial.flat[position] += sign * length
                    trial = space.shrunk(trial)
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

    name, title = "evolution", "Evolution"

    queries: Count = 64_000
    loss: LossName = "cross-entropy"
    population: Count = 32
    survivors: Count = 4
    mutation: PositiveShare = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.population <= self.survivors:
            raise InputError(f"A population of {self.population} leaves {self.survivors} survivors no children.")

    def _propose(self, space: Space, random: np.random.Generator) -> Proposals:
        deviation, start = _START_DEVIATION * space.threat.epsilon, space.start
        members = deviation * random.standard_normal((self.population, *start.shape), np.float32)
        fitness = yield members
        while True:
            kept = np.argsort(-fitness, kind="stable")[: self.survivors]
            children = members[random.choice(kept, self.population - self.survivors)]
            for child in children:
                mutated = random.integers(start.size, size=max(1, round(self.mutation * start.size)))
                child.flat[mutated] = deviation * random.standard_normal(len(mutated))
            members, fitness = np.concatenate([members[kept], children]), np.append(fitness[kept], (yield children))


@dataclass(frozen=True, kw_only=True)
class RandomSearch(QueryAttack):
    """A search for any threat, which assumes nothing of its parameters, not even that the worst ones are extreme.

    Each query changes a shrinking share of the best parameters so far. In turn, it draws them anew or nudges them.
    """

    name, title = "random", "Random search"

    def _propose(self, space: Space, random: np.random.Generator) -> Proposals:
        best, record = np.zeros_like(space.start), -np.inf
        for number in count():
            chosen = random.random(best.shape) < 1 / 2 ** np.searchsorted(_HALVINGS, (number / self.queries) ** 2)
            chosen.flat[random.integers(best.size)] = True
            # Beyond the limits, so that clipping often lands on them.
            new = best + random.normal(0, 0.1, best.shape) if number % 2 else random.uniform(-1.5, 1.5, best.shape)
            trial = np.where(chosen, new.clip(-1, 1), best)
            (loss,) = yield space.unit * trial[None]
            if loss >= record:
                best, record = trial, loss
