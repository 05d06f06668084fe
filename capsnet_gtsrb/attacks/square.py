"""The Square attack (Andriushchenko, Croce, Flammarion and Hein, ECCV 2020)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pc_adv.attacks.random_search import RegionSearch
from pc_adv.support.settings import Count, PositiveShare


@dataclass(frozen=True, kw_only=True)
class Square(RegionSearch):
    """Random search over squares of an image, `[height, width, channels]`, starting from vertical stripes."""

    name, title = "square", "Square"
    queries: Count = 5000
    first_share: PositiveShare = 0.8  # AutoAttack's.

    def _first_signs(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return random.choice((-1, 1), clean.shape[1:])

    def _regions(self, clean: np.ndarray, random: np.random.Generator) -> Callable[[float], Any]:
        def square(share: float) -> tuple[slice, ...]:
            side = min(max(1, round(math.sqrt(share * clean.shape[0] * clean.shape[1]))), *clean.shape[:2])
            corner = (random.integers(length - side + 1) for length in clean.shape[:2])
            return tuple(slice(start, start + side) for start in corner)

        return square
