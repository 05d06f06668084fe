"""From a file's named fields to the columns of a cloud."""

from collections.abc import Sequence

import numpy as np

from pc_adv.support.errors import InputError


def positions_first(fields: Sequence[tuple[str, np.ndarray]]) -> np.ndarray:
    """float64 `[points, columns]`: the fields x, y and z, then the other numeric ones in their order."""
    names = [name.lower() for name, _ in fields]
    if not {"x", "y", "z"} <= set(names):
        raise InputError(f"it needs the fields x, y and z, but has: {' '.join(name for name, _ in fields) or 'none'}.")
    axes = [names.index(axis) for axis in "xyz"]
    others = [place for place, (_, values) in enumerate(fields) if place not in axes and values.dtype.kind in "fiub"]
    return np.column_stack([np.asarray(fields[place][1], np.float64) for place in (*axes, *others)])
