"""Threats that tell a search where to look. A sticker or a stray point has a place, which no gradient finds."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
from scipy.stats import qmc

from pc_adv.threats.base import Threat

_MOST_GUESSES = 1 << 14


@dataclass(frozen=True)
class GuidedThreat(Threat):
    """Its two further methods work on one example's parameters, in NumPy. What they return is projected."""

    @abstractmethod
    def guessed(self, start: np.ndarray, number: int, random: np.random.Generator) -> np.ndarray:
        """A first try, shaped as `start`. The first few of each `number` should lie far apart."""

    @abstractmethod
    def varied(self, parameters: np.ndarray, progress: float, random: np.random.Generator) -> np.ndarray:
        """A copy with a random change, which is smaller as `progress` goes from 0 to 1."""


@cache
def _halton(dimensions: int) -> np.ndarray:
    return np.asarray(2 * qmc.Halton(dimensions, scramble=False).random(_MOST_GUESSES) - 1, np.float32)


def spread_evenly(number: int, dimensions: int) -> np.ndarray:
    """That point of a sequence which covers -1 to 1 on each axis ever more finely (Halton's)."""
    return np.asarray(_halton(dimensions)[number % _MOST_GUESSES])


@dataclass(frozen=True)
class SweptThreat(GuidedThreat):
    """A threat with so few parameters that trying them covers it, and that so needs no gradient.

    A subclass is a frozen dataclass with a field `epsilon`, a number of `dimensions`, and the method `changed`.
    """

    is_differentiable = False
    dimensions: ClassVar[int]

    @abstractmethod
    def changed(self, clean: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The inputs for `[batch, dimensions]` numbers from -1 to 1, which are the parameters over `epsilon`."""

    def start(self, clean: np.ndarray) -> np.ndarray:
        return np.zeros((len(clean), self.dimensions), np.float32)

    def apply(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        changed, rows = np.array(clean, np.float32), np.flatnonzero(np.any(parameters, axis=1))
        if len(rows):
            changed[rows] = self.changed(changed[rows], parameters[rows] / self.epsilon)
        return changed

    def project(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(parameters, -self.epsilon, self.epsilon), np.float32)

    def size(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(parameters).max(axis=1))

    def guessed(self, start: np.ndarray, number: int, random: np.random.Generator) -> np.ndarray:
        # Every fourth is a corner, where the worst case often lies.
        corner = np.sign(spread_evenly(number // 4, self.dimensions) + 1e-6)
        shares = spread_evenly(number - number // 4, self.dimensions) if number % 4 < 3 else corner
        return np.asarray(self.epsilon * shares)

    def varied(self, parameters: np.ndarray, progress: float, random: np.random.Generator) -> np.ndarray:
        return np.asarray(random.normal(parameters, self.epsilon * 0.4 * 0.02**progress))


def strength(shares: np.ndarray) -> np.ndarray:
    """From 0 to 1, for a parameter that is mostly worst at its limit. Three quarters of its range give 1."""
    return np.asarray(np.minimum(4 * np.abs(shares), 1))
