"""The Square attack's counterpart for clouds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pc_adv.attacks.random_search import RegionSearch


@dataclass(frozen=True, kw_only=True)
class Patches(RegionSearch):
    """Random search over patches: a point and its nearest neighbours move together, towards one corner of the ball."""

    name, title = "patches", "Patch search"

    def _first_signs(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        return random.choice((-1, 1), clean.shape)

    def _regions(self, clean: np.ndarray, random: np.random.Generator) -> Callable[[float], Any]:
        def patch(share: float) -> np.ndarray:
            last = max(1, round(share * len(clean))) - 1
            offsets = clean - clean[random.integers(len(clean))]
            return np.argpartition(np.einsum("pc,pc->p", offsets, offsets), last)[: last + 1]

        return patch
