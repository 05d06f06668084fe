"""PointNet++'s two modules (Qi et al., NeurIPS 2017, sections 3.2 and 3.4)."""

from collections.abc import Callable, Sequence

import keras
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.frozen import suits_kernels
from pc_adv.pointnet.frozen_balls import FrozenBalls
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
        frozen = FrozenBalls(fixed[1:]) if fixed and not training and suits_kernels(fixed[0][0]) else None

        def forward(points: Tensor, features: Tensor | None, centres: Tensor) -> Tensor:
            indices = ball_query(points, centres, self.radius, neighbours, fast=True)
            if fixed:
                return _pooled(fixed, points, features, centres, indices, frozen)
            sample = _groups(points, features, centres, indices[:, :, ::_SAMPLE_STRIDE])
            layers = self.mlp.folded_for(ops.reshape(sample, (-1, centres.shape[1] * sample.shape[2], sample.shape[3])))
            return _pooled(layers, points, features, centres, indices)

        return forward


def _pooled(
    layers: list[Tensors],
    points: Tensor,
    features: Tensor | None,
    centres: Tensor,
    indices: Tensor,
    frozen: FrozenBalls | None = None,
) -> Tensor:
    """The first layer runs on each point and not on each pair, and a CPU skips the empty slots."""
    (first_kernel, first_bias), *later = layers
    inputs = points if features is None else ops.concatenate([points, features], axis=-1)
    by_point = ops.matmul(ops.reshape(inputs, (-1, inputs.shape[-1])), first_kernel)
    by_centre = first_bias - ops.matmul(ops.reshape(centres, (-1, 3)), first_kernel[:3])

    slots = indices.shape[-1]
    members = ops.reshape(flat_indices(indices, point_count(points)), (-1, slots))
    if not backend.tuned_for_cpu():
        pooled = ops.max(_products(later, ops.take(by_point, members, axis=0) + by_centre[:, None]), axis=1)
    else:
        balls, filled = ops.nonzero(ops.logical_or(members != members[:, :1], ops.arange(slots) == 0))
        members = ops.take(members, balls * slots + filled)
        if frozen:
            pooled = frozen(by_point, by_centre, members, balls)
        else:
            first = ops.take(by_point, members, axis=0) + ops.take(by_centre, balls, axis=0)
            pooled = ops.segment_max(_products(later, first), balls, sorted=True)
    last_bias = later[-1][1]
    return ops.reshape(ops.relu(pooled + last_bias), (-1, centres.shape[1], last_bias.shape[0]))


def _products(layers: list[Tensors], hidden: Tensor) -> Tensor:
    """From the first layer before its ReLU to the last one before its bias."""
    for kernel, bias in layers[:-1]:
        hidden = ops.matmul(ops.relu(hidden), kernel) + bias
    return ops.matmul(ops.relu(hidden), layers[-1][0])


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
