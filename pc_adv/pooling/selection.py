"""The maximum, the median and the sort of a fast path: compiled loops on a CPU, and the stock operations elsewhere.

Only fast paths call these, so they never reach an export. All take the points along axis 1.
"""

from collections.abc import Callable

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.frozen import in_panels
from pc_adv.backend.pieces import examples_in_cache
from pc_adv.backend.smoothing import shared_between_ranks
from pc_adv.pooling.ranks import sort_channels
from pc_adv.support.processor import in_threads


def _by_cloud(function: Callable[[slice], None], clouds: np.ndarray) -> None:
    """An attack's piece stays in its thread, since the other cores have pieces of their own."""
    in_threads(function, len(clouds), examples_in_cache(clouds[0].size) or 1)


def fused_largest(inputs: Tensor, kernel: Tensor) -> Tensors:
    """`largest` of `inputs @ kernel`, which is never held whole. For float32 on a CPU."""
    from pc_adv.backend.max_kernels import highest

    channels = kernel.shape[1]

    def on_host(inputs: np.ndarray, panels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        maxima, winners = (np.empty((len(inputs), channels, 1), dtype) for dtype in (np.float32, np.int32))

        def fill(own: slice) -> None:
            values, points, *_ = highest(inputs[own], panels, np.zeros(channels), np.zeros(()))
            maxima[own, :, 0], winners[own, :, 0] = values, points.reshape(values.shape)

        _by_cloud(fill, inputs)
        return maxima, winners

    shape = (inputs.shape[0], channels, 1)
    return backend.call_numpy(on_host, [inputs, in_panels(kernel)], [(shape, "float32"), (shape, "int32")])


def largest(values: Tensor) -> Tensors:
    """Each channel's maximum and the first point that has it, both `[batch, channels, 1]`."""
    return ops.max(values, axis=1)[..., None], ops.cast(ops.argmax(values, axis=1), "int32")[..., None]


def _suits_keys(values: Tensor) -> bool:
    if not backend.tuned_for_cpu():
        return False
    from pc_adv.pooling.rank_kernels import MOST_POINTS

    return bool(values.shape[1] <= MOST_POINTS)


def _sorted(values: np.ndarray, *, only_keys: bool = False) -> tuple[np.ndarray, np.ndarray]:
    from pc_adv.pooling.rank_kernels import room_for_keys, sort
    from pc_adv.support.kernels import aligned

    batch, points, channels = values.shape
    ranked, keys = aligned(batch, 0 if only_keys else channels, points), room_for_keys(batch, points, channels)

    def fill(own: slice) -> None:
        for arrays in zip(values[own], ranked[own], keys[own], strict=True):
            sort(*arrays)

    _by_cloud(fill, values)
    return ranked, keys


def _unsorted(upstream: np.ndarray, keys: np.ndarray, heats: np.ndarray) -> np.ndarray:
    from pc_adv.pooling.rank_kernels import unsort
    from pc_adv.support.kernels import aligned

    (batch, channels, points), heats = upstream.shape, np.broadcast_to(heats, len(upstream))
    out = aligned(batch, points, keys.shape[1] * keys.shape[3])

    def fill(own: slice) -> None:
        for arrays in zip(upstream[own], keys[own], heats[own].tolist(), out[own], strict=True):
            unsort(*arrays)

    _by_cloud(fill, upstream)
    return np.ascontiguousarray(out[..., :channels])


def middle(values: Tensor) -> Tensors:
    """Each channel's one or two middle values and their points, both `[batch, channels, 1 or 2]`."""
    batch, points, channels = values.shape
    ranks = slice((points - 1) // 2, points // 2 + 1)
    if not _suits_keys(values):
        return tuple(part[..., ranks] for part in ops.top_k(ops.transpose(values, (0, 2, 1)), ranks.stop))

    def on_host(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = _sorted(values, only_keys=True)[1]
        indices = (keys[:, :, ranks] % keys.shape[2]).swapaxes(2, 3).reshape(len(keys), -1, 2 - points % 2)
        return np.take_along_axis(values.swapaxes(1, 2), indices[:, :channels], axis=2), indices[:, :channels]

    shape = (batch, channels, 2 - points % 2)
    return backend.call_numpy(on_host, [ops.cast(values, "float32")], [(shape, "float32"), (shape, "int32")])


def sort_descending(values: Tensor, temperature: Tensor | None = None) -> Tensor:
    """`[batch, channels, points]`, with the values and gradients of `top_k`, but for near-ties.

    With a `temperature`, `[batch]`, the gradient is that of `shared_between_ranks`.
    """
    batch, points, channels = values.shape

    def on_host(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        like = [((batch, channels, points), "float32"), ([None] * 4, "int32")]
        ranked, keys = backend.call_numpy(_sorted, [values], like)
        heats = ops.zeros(()) if temperature is None else temperature
        return ranked, lambda pull: backend.call_numpy(_unsorted, [pull, keys, heats], [(values.shape, "float32")])[0]

    if _suits_keys(values):
        return ops.cast(backend.with_gradient(on_host)(ops.cast(values, "float32")), values.dtype)
    ranked = sort_channels(values)
    if temperature is None:
        return ranked

    def smoothed(ranked: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        return ranked, lambda upstream: shared_between_ranks(upstream, ranked, temperature[:, None, None])

    return ops.cast(backend.with_gradient(smoothed)(ops.cast(ranked, "float32")), values.dtype)
