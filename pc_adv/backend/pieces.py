"""How much of a batch a processor's core works on at a time."""

from pc_adv import backend

_VALUES_PER_PIECE = 1 << 21  # Two feature maps of PointNet at 1024 points: 8 MB.


def examples_in_cache(values_per_example: int) -> int | None:
    """How many examples to run at a time, given the size of the widest feature map. None, for all, off the CPU."""
    return max(1, _VALUES_PER_PIECE // values_per_example) if backend.tuned_for_cpu() else None
