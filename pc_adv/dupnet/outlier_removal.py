"""Statistical outlier removal, DUP-Net's denoiser (Equation 2 of the DeepSym paper)."""

from keras import ops

from pc_adv.backend import Tensor
from pc_adv.pointnet.neighbours import gather, nearest, point_count


def inlier_mask(points: Tensor, neighbours: int, alpha: float, *, fast: bool = False) -> Tensor:
    """`[batch, points]`: whose mean distance to its nearest others is below the cloud's mean plus `alpha` deviations.

    A point's duplicate is its neighbour, and the point itself is not. Where all those distances are equal, Equation 2
    would keep nothing, and this keeps everything.
    """
    distances = ops.mean(ops.sqrt(nearest(points, points, neighbours + 1, fast=fast)[0][:, :, 1:]), axis=-1)
    is_kept = distances < ops.mean(distances, axis=1, keepdims=True) + alpha * ops.std(distances, axis=1, keepdims=True)
    return ops.logical_or(is_kept, ops.logical_not(ops.any(is_kept, axis=1, keepdims=True)))


def remove_outliers(points: Tensor, neighbours: int, alpha: float, *, fast: bool = False) -> Tensor:
    """The inliers in their order, repeated until the cloud has its size again, as the original code does.

    The gradient reaches the kept points and takes the mask for a constant. That is the adaptive attack's Equation 3.
    """
    is_kept, size = inlier_mask(points, neighbours, alpha, fast=fast), point_count(points)
    positions = ops.arange(size, dtype="int32")
    kept_first = ops.argsort(ops.where(is_kept, positions, positions + size), axis=1)
    cyclic = positions % ops.sum(ops.cast(is_kept, "int32"), axis=1, keepdims=True)
    return gather(points, gather(kept_first[..., None], cyclic)[..., 0])
