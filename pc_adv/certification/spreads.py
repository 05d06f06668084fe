"""How far the difference of two linear scores can fall within a box. It is most of the work in a wide last layer."""

from collections.abc import Callable

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.support.processor import in_threads

_EXAMPLES_A_THREAD = 16


def spreads(rows: Tensor, own: Tensor, radii: Tensor) -> Tensor:
    """`sum(abs(row - rows[own]) * radii)` for each of `[rows, width]` and `[batch, width]`: `[batch, rows]`."""
    if not backend.tuned_for_cpu():
        return ops.sum(ops.abs(rows - ops.take(rows, own, axis=0)[:, None]) * radii[:, None], axis=-1)

    def forward(rows: Tensor, radii: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensors]]:
        (found,) = backend.call_numpy(_spreads, [rows, own, radii], [((radii.shape[0], rows.shape[0]), rows.dtype)])
        like = [(rows.shape, rows.dtype), (radii.shape, radii.dtype)]
        return found, lambda upstream: backend.call_numpy(_pulled_back, [rows, own, radii, upstream], like)

    return backend.with_gradient(forward)(rows, radii)


def _spreads(rows: np.ndarray, own: np.ndarray, radii: np.ndarray) -> np.ndarray:
    from pc_adv.certification import spread_kernels

    found = np.empty((len(own), len(rows)), rows.dtype)
    in_threads(
        lambda some: spread_kernels.spreads(rows, own[some], radii[some], found[some]), len(own), _EXAMPLES_A_THREAD
    )
    return found


def _pulled_back(
    rows: np.ndarray, own: np.ndarray, radii: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    from pc_adv.certification import spread_kernels

    to_rows, to_radii = np.zeros_like(rows), np.zeros_like(radii)
    spread_kernels.pull_back(rows, own, radii, upstream, to_rows, to_radii)
    return to_rows, to_radii
