"""Refusing sizes that cannot fit in memory, before any data is read."""

from collections.abc import Sequence
from itertools import pairwise

from pc_adv.support.resources import require_memory

_FLOATS_A_POINT = 128  # Less than even a small network holds for a gradient.
USUAL_BATCH = 32


def check_batch(clouds: int, points: int | None, flags: str = "--points") -> None:
    """`points` is None where the data will decide."""
    if points:
        require_memory(clouds * points * _FLOATS_A_POINT, f"A batch of {clouds:,} clouds of {points:,} points", flags)


def check_widths(widths: Sequence[int]) -> None:
    """Each layer has at least a few inputs, and training holds four values for each weight."""
    weights = sum(max(before, USUAL_BATCH) * after for before, after in pairwise([0, *widths]))
    require_memory(4 * weights, "Training such a model", "--widths or --head-widths")
