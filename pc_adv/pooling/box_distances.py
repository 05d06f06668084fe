"""The signed L-infinity distance from each box to a cloud's nearest point, or to its k-th nearest.

Points are `[batch, points, channels]`, faces `[boxes, 2, channels]` with the low ones first, ranks `[boxes]` and
counted from 1, and distances `[batch, boxes]`. A rank beyond the number of points means the farthest.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.smoothing import shares_near
from pc_adv.support.processor import in_threads

_BOXES_AT_A_TIME = 256  # Their distances to 1,024 points take 1 MB a cloud.
_REACH = 3.0  # In temperatures. It falls from 0.09 to 0.009 over an attack, in a cloud of radius 1.
_CLOUDS_A_THREAD = 32


def in_stock_operations(
    points: Tensor, faces: Tensor, ranks: Tensor, deepest: int, temperature: Tensor | None = None
) -> Tensor:
    """The reference, and what an export holds. No rank is above `deepest`."""
    count, parts = ops.shape(points)[1], []
    kept = min(deepest, count) if isinstance(count, int) else ops.minimum(deepest, count)
    columns = [points[:, None, :, axis] for axis in range(points.shape[-1])]
    for start in range(0, faces.shape[0], _BOXES_AT_A_TIME):
        own = slice(start, start + _BOXES_AT_A_TIME)
        lows, highs = (ops.unstack(faces[own, side, :, None], axis=1) for side in (0, 1))
        by_axis = zip(lows, columns, highs, strict=True)
        distances = reduce(ops.maximum, (ops.maximum(low - column, column - high) for low, column, high in by_axis))
        if deepest == 1:
            picked = ops.min(distances, axis=-1)
        else:
            is_picked = ops.one_hot(ops.minimum(ranks[own], count) - 1, deepest)[:, :kept] > 0
            picked = -ops.max(ops.where(is_picked, ops.top_k(-distances, kept)[0], -np.inf), axis=-1)
        if temperature is not None:
            shares = shares_near(picked[..., None], distances, -1, temperature[:, None, None])
            blend = ops.sum(ops.stop_gradient(shares) * distances, axis=-1)
            picked = ops.stop_gradient(picked) + (blend - ops.stop_gradient(blend))
        parts.append(picked)
    return ops.concatenate(parts, axis=-1)


def quickly(points: Tensor, faces: Tensor, ranks: Tensor, deepest: int, temperature: Tensor | None = None) -> Tensor:
    """The same bits from a compiled loop, for three channels on a CPU.

    With a `temperature`, `[batch]`, the gradient also reaches the points that nearly counted, but no face.
    """
    if not (backend.tuned_for_cpu() and points.shape[-1] == 3):
        return in_stock_operations(points, faces, ranks, deepest, temperature)

    def forward(points: Tensor, faces: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensors]]:
        shape, like = (points.shape[0], faces.shape[0]), [(points.shape, "float32"), (faces.shape, "float32")]
        found, which = backend.call_numpy(_ranked, [points, faces, ranks], [(shape, "float32"), (shape, "int32")])
        if temperature is None:
            return found, lambda upstream: backend.call_numpy(_pulled_back, [points, faces, which, upstream], like)
        return found, lambda upstream: backend.call_numpy(
            _smoothly, [points, faces, found, upstream, temperature], like
        )

    return backend.with_gradient(forward)(ops.cast(points, "float32"), ops.copy(faces))


def _ranked(points: np.ndarray, faces: np.ndarray, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from pc_adv.pooling import box_kernels

    is_broken = np.isnan(faces).any(axis=(1, 2))
    # Copies, since Numba compiles anew for arrays that are read-only.
    clouds, faces, ranks = np.nan_to_num(points), np.nan_to_num(faces), np.minimum(ranks, points.shape[1])
    found, which = (np.empty((len(points), len(faces)), dtype) for dtype in (np.float32, np.int32))
    in_threads(
        lambda own: box_kernels.ranked(clouds[own], faces, ranks, found[own], which[own]), len(points), _CLOUDS_A_THREAD
    )
    found[~np.isfinite(points).all(axis=(1, 2))] = found[:, is_broken] = np.nan
    return found, which


def _pulled_back(points: np.ndarray, faces: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from pc_adv.pooling import box_kernels

    to_clouds, to_faces = np.zeros_like(clouds := np.array(points)), np.zeros_like(faces)
    which, upstream = map(np.array, arrays)
    box_kernels.pull_back(clouds, np.array(faces), which, upstream, to_clouds, to_faces)
    return to_clouds, to_faces


def _smoothly(points: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from pc_adv.pooling import box_kernels

    to_clouds = np.zeros_like(clouds := np.array(points))
    faces, found, upstream, temperature = map(np.array, arrays)

    def pull_back(own: slice) -> None:
        reach = _REACH * temperature[own]
        box_kernels.pull_back_smoothly(clouds[own], faces, found[own], upstream[own], reach, to_clouds[own])

    in_threads(pull_back, len(points), _CLOUDS_A_THREAD)
    return to_clouds, np.zeros_like(faces)
