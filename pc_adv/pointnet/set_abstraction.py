"""PointNet++'s two modules (Qi et al., NeurIPS 2017, sections 3.2 and 3.4)."""

from collections.abc import Callable, Sequence

import keras
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.pointnet.neighbours import ball_query, flat_indices, gather, nearest, point_count
from pc_adv.pointnet.shared_mlp import SharedMLP

_SAMPLE_STRIDE = 8
# From points `[batch, points, 3]`, their features or None, and centres `[batch, centres, 3]`, to the centres' features.
Abstraction = Callable[[Tensor, Tensor | None, Tensor], Tensor]


class SetAbstraction(keras.layers.Layer):
    """For each centre, the maximum over its ball of `MLP([neighbour - centre, the neighbour's features])`.

    Args:
        neighbours: The most points that a ball takes.
        features: The width of the points' features; 0 for none.
    """

    def __init__(
        self, radius: float, neighbours: int, features: int, widths: Sequence[int], *, normalised: bool = True
    ) -> None:
        super().__init__()
        self.radius, self.neighbours = radius, neighbours
        self.mlp = SharedMLP(widths, normalised=normalised)
        self.mlp.build((None, None, None, 3 + features))
        self.built = True

    def call(self, points: Tensor, features: Tensor | None, centres: Tensor, training: bool = False) -> Tensor:
        groups = _groups(points, features, centres, ball_query(points, centres, self.radius, self.neighbours))
        return ops.max(self.mlp(groups, training=training), axis=2)

    def fast_path(self, *, training: bool, share: float = 1.0) -> Abstraction:
        """`call` with batch normalisation folded, and with that share of the neighbours.

        In training the batch statistics are those of every eighth neighbour, which is still thousands of them.
        """
        neighbours = max(1, round(share * self.neighbours))
        fixed = None if training and self.mlp.normalised else self.mlp.folded()

        def forward(points: Tensor, features: Tensor | None, centres: Tensor) -> Tensor:
            indices = ball_query(points, centres, self.radius, neighbours, fast=True)
            if fixed:
                return _pooled(fixed, points, features, centres, indices)
            sample = _groups(points, features, centres, indices[:, :, ::_SAMPLE_STRIDE])
            layers = self.mlp.folded_for(ops.reshape(sample, (-1, centres.shape[1] * sample.shape[2], sample.shape[3])))
            return _pooled(layers, points, features, centres, indices)

        return forward


def _pooled(layers: list[Tensors], points: Tensor, features: Tensor | None, centres: Tensor, indices: Tensor) -> Tensor:
    """The first layer runs on each point and not on each pair, and a CPU skips the empty slots."""
    (first_kernel, first_bias), *middle, (last_kernel, last_bias) = layers
    inputs = points if features is None else ops.concatenate([points, features], axis=-1)
    by_point = ops.matmul(ops.reshape(inputs, (-1, inputs.shape[-1])), first_kernel)
    by_centre = first_bias - ops.matmul(ops.reshape(centres, (-1, 3)), first_kernel[:3])

    slots, is_ragged = indices.shape[-1], backend.tuned_for_cpu()
    members = ops.reshape(flat_indices(indices, point_count(points)), (-1, slots))
    if is_ragged:
        balls, filled = ops.nonzero(ops.logical_or(members != members[:, :1], ops.arange(slots) == 0))
        members, by_centre = ops.take(members, balls * slots + filled), ops.take(by_centre, balls, axis=0)
    hidden = ops.relu(ops.take(by_point, members, axis=0) + (by_centre if is_ragged else by_centre[:, None]))
    for kernel, bias in middle:
        hidden = ops.relu(ops.matmul(hidden, kernel) + bias)
    hidden = ops.matmul(hidden, last_kernel)
    pooled = ops.segment_max(hidden, balls, sorted=True) if is_ragged else ops.max(hidden, axis=1)
    return ops.reshape(ops.relu(pooled + last_bias), (-1, centres.shape[1], last_kernel.shape[1]))


def _groups(points: Tensor, features: Tensor | None, centres: Tensor, indices: Tensor) -> Tensor:
    offsets = gather(points, indices) - centres[:, :, None]
    return offsets if features is None else ops.concatenate([offsets, gather(features, indices)], axis=-1)


def propagate(points: Tensor, centres: Tensor, features: Tensor, *, fast: bool = False) -> Tensor:
    """Feature propagation: at each point, the three nearest centres' features, weighted by 1 / squared distance.

    As in the original, the weights carry no gradient.
    """
    distances, indices = nearest(points, centres, 3, fast=fast)
    weights = 1 / ops.maximum(distances, 1e-10)
    weights = weights / ops.sum(weights, axis=-1, keepdims=True)
    return ops.sum(gather(features, indices) * weights[..., None], axis=2)
