"""Changes that chance makes, in several kinds and levels. Their figure is an average, and never a worst case."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pc_adv.support.errors import InputError
from pc_adv.threats.base import Threat

LEVELS = 5


@dataclass(frozen=True)
class Corruptions(Threat):
    """A subclass has `kinds` and the method `corrupted`. The parameters are the changed inputs themselves.

    Attributes:
        baselines: For a data set's name, a published model's accuracy under each kind, which errors are measured by.
    """

    is_differentiable = is_continuous = is_worst_case = False
    kinds: ClassVar[tuple[str, ...]]
    baselines: ClassVar[Mapping[str, Mapping[str, float]]] = {}

    @abstractmethod
    def corrupted(
        self, example: np.ndarray, kind: str, level: int, random: np.random.Generator, *, keep_shape: bool = False
    ) -> np.ndarray:
        """One example under a kind, at a level from 1 to 5. Its shape may depend on both, unless it must be kept."""

    def drawn(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        choices = zip(
            clean, random.choice(self.kinds, len(clean)), random.integers(LEVELS, size=len(clean)), strict=True
        )
        return np.stack([self.corrupted(own, kind, level + 1, random, keep_shape=True) for own, kind, level in choices])

    def start(self, clean: np.ndarray) -> np.ndarray:
        return clean

    def apply(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return parameters

    def project(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        raise InputError("Corruptions come by chance, so no attack searches them. Leave out the `attack`.")

    def size(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return np.zeros(len(clean), np.float32)

    def resized(self, amount: float) -> "Corruptions":
        raise InputError("Corruptions are measured at all five levels, and take no size.")

    def __str__(self) -> str:
        return f"{len(self.kinds)} corruptions at {LEVELS} levels"

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"kinds": list(self.kinds)}
