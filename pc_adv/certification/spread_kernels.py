"""`sum(abs(rows[k] - rows[own[b]]) * radii[b])` for each example b and row k, without storing the differences."""

import numpy as np

from pc_adv.support.kernels import summing_kernel

_NEGLIGIBLE = 1e-5  # Of an example's largest gradient. Most classes lie that far behind, and so cost nothing.


@summing_kernel
def spreads(rows: np.ndarray, own: np.ndarray, radii: np.ndarray, found: np.ndarray) -> None:
    """Fill `found`, `[batch, rows]`."""
    for other in range(len(rows)):
        row = rows[other]
        for example in range(len(own)):
            first, radius, total = rows[own[example]], radii[example], rows.dtype.type(0)
            for column in range(len(row)):
                total += abs(row[column] - first[column]) * radius[column]
            found[example, other] = total


@summing_kernel
def pull_back(
    rows: np.ndarray,
    own: np.ndarray,
    radii: np.ndarray,
    upstream: np.ndarray,
    to_rows: np.ndarray,
    to_radii: np.ndarray,
) -> None:
    """Add the gradients."""
    zero, to_first = np.float32(0), np.empty_like(rows[0])
    for example in range(len(own)):
        first, radius, to_radius, least = rows[own[example]], radii[example], to_radii[example], zero
        for other in range(len(rows)):
            least = max(least, np.float32(_NEGLIGIBLE * abs(upstream[example, other])))
        for column in range(len(first)):
            to_first[column] = zero
        for other in range(len(rows)):
            weight, row, to_row = upstream[example, other], rows[other], to_rows[other]
            if abs(weight) > least:
                for column in range(len(row)):
                    gap = row[column] - first[column]
                    pull = radius[column] * (weight if gap > 0 else -weight if gap < 0 else zero)
                    to_radius[column] += weight * abs(gap)
                    to_row[column] += pull
                    to_first[column] += pull
        to_row = to_rows[own[example]]
        for column in range(len(first)):
            to_row[column] -= to_first[column]
