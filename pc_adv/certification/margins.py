"""From bounds on a model's scores to the least lead that the true class can have over each other one.

Two logits share their inputs, so they cannot be at their worst at once. Their difference is therefore carried back
through the model's head as a linear function, with each ReLU between two lines (CROWN: Zhang et al., 2018).
"""

from pc_adv.certification.intervals import Affine, Bounds, Ops, Tensor


def least_margins(ops: Ops, scores: Bounds, mixtures: Tensor, *, through_relus: bool) -> Tensor:
    """A lower bound on each mixture of the scores: from `[batch, mixtures, outputs]` to float64 `[batch, mixtures]`.

    It is the best of those found at each depth, so it is never looser than plain intervals.
    """
    weights, bounds = ops.widen(mixtures), scores
    offset = 0 * ops.sum_last(weights)
    best = _least(ops, weights, bounds)
    while (source := bounds.source) and (through_relus or isinstance(source, Affine)):
        if isinstance(source, Affine):
            errors = abs(weights) * ops.widen(source.error)[:, None]
            offset = offset + ops.sum_last(weights * ops.widen(source.shift) - errors)
            weights = weights * ops.widen(source.scale)
            weights = weights if source.matrix is None else weights @ ops.transpose(ops.widen(source.matrix))
        else:
            weights, lost = _through_relu(ops, weights, source.before)
            offset = offset + lost
        bounds = source.before
        best = ops.maximum(best, offset + _least(ops, weights, bounds))
    return best


def _least(ops: Ops, weights: Tensor, bounds: Bounds) -> Tensor:
    lower, upper = (ops.widen(side)[:, None] for side in (bounds.lower, bounds.upper))
    return ops.sum_last(ops.minimum(weights * lower, weights * upper))


def _through_relu(ops: Ops, weights: Tensor, before: Bounds) -> tuple[Tensor, Tensor]:
    """Under a positive weight a ReLU is at least 0 or its input, and under a negative one at most its chord."""
    lower, upper = (ops.widen(side)[:, None] for side in (before.lower, before.upper))
    zero = 0 * lower
    below, above = ops.minimum(lower, zero), ops.maximum(upper, zero)
    chord = above / ops.maximum(above - below, zero + 1e-300)
    floor, falling = ops.where(above > -below, zero + 1, zero), ops.minimum(weights, 0 * weights)
    return (weights - falling) * floor + falling * chord, ops.sum_last(falling * chord * -below)
