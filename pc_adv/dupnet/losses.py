"""What PU-Net is trained on. Clouds are `[batch, points, 3]`, and each function gives `[batch]`."""

from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pointnet.neighbours import ball_query, gather, nearest

_REPULSION_RADIUS, _REPULSION_SLOTS, _REPELLED, _BANDWIDTH = 0.07, 20, 4, 0.03


def squared_gaps(points: Tensor, others: Tensor, *, fast: bool = False) -> Tensor:
    """`[batch, points]`: each point's squared distance to the nearest of the others."""
    closest = gather(others, nearest(points, others, 1, fast=fast)[1][:, :, 0])
    return ops.sum(ops.square(points - closest), axis=-1)


def chamfer_distance(first: Tensor, second: Tensor, *, fast: bool = False) -> Tensor:
    """The mean squared distance from a point to the other cloud, averaged over both directions."""
    there, back = (ops.mean(squared_gaps(*pair, fast=fast), axis=1) for pair in ((first, second), (second, first)))
    return (there + back) / 2


def repulsion(points: Tensor, *, fast: bool = False) -> Tensor:
    """The mean of `0.07 - d exp(-d^2 / 0.03^2)` over each point's four nearest in its ball. It is highest at d = 0."""
    slots = ball_query(points, points, _REPULSION_RADIUS, _REPULSION_SLOTS, fast=fast)
    squares = ops.sum(ops.square(gather(points, slots) - points[:, :, None]), axis=-1)
    squares = ops.maximum(-ops.top_k(-squares, _REPELLED + 1)[0][:, :, 1:], 1e-12)
    return ops.mean(_REPULSION_RADIUS - ops.sqrt(squares) * ops.exp(-squares / _BANDWIDTH**2), axis=(1, 2))
