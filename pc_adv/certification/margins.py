"""From bounds on a model's scores to the least lead that the true class can have over each other one.

Two logits share their inputs, so they cannot be at their worst at once. Their difference is therefore carried back
through the model's head as a linear function, with each ReLU between two lines (CROWN: Zhang et al., 2018).
"""

import numpy as np

from pc_adv.certification.intervals import Affine, Bounds, Largest, Ops, Rectified, Tensor

_MOST_SCORES = 256  # With more, carrying a row for each through a wide head takes gigabytes.


def least_leads(ops: Ops, scores: Bounds, is_label: Tensor) -> Tensor:
    """A lower bound on the label's score minus each score, `[batch, classes]` as `is_label` is, and 0 for its own."""
    is_label = ops.widen(is_label)
    if isinstance(scores.source, Largest):
        return _of_largest(ops, scores.source, is_label) * (1 - is_label)
    leads = _at_label(ops, ops.widen(scores.lower), is_label) - ops.widen(scores.upper)
    if last := _last_product(ops, scores):
        lower, upper = ops.widen(last.before.lower), ops.widen(last.before.upper)
        centres = (lower + upper) / 2 @ last.matrix + last.shift
        folded = _at_label(ops, centres - last.error, is_label) - (centres + last.error)
        folded = folded - ops.spreads(ops.transpose(last.matrix), ops.argmax_last(is_label), (upper - lower) / 2)
        leads = ops.maximum(leads, folded) if ops.is_proof else folded
        if ops.is_proof and last.before.source and is_label.shape[1] <= _MOST_SCORES:
            mixtures = is_label[:, None] - ops.widen(np.eye(is_label.shape[1]))
            leads = ops.maximum(leads, least_margins(ops, scores, mixtures))
    return ops.where(is_label > 0, 0 * is_label, leads)


def _at_label(ops: Ops, values: Tensor, is_label: Tensor) -> Tensor:
    return ops.sum_last(ops.where(is_label > 0, values, 0 * is_label))[:, None]


def _of_largest(ops: Ops, largest: Largest, is_label: Tensor) -> Tensor:
    """The label's member that leads at the centre must stay ahead of every member of another class."""
    members, classes = largest.before, is_label.shape[1]
    width = members.lower.shape[1]
    is_own = is_label @ ops.widen(np.tile(np.eye(classes), width // classes))
    centres = ops.where(is_own > 0, ops.widen(members.lower + members.upper), is_own - np.inf)
    leads = least_leads(ops, members, ops.one_hot(ops.argmax_last(centres), width))
    least = leads[:, :classes]
    for start in range(classes, width, classes):
        least = ops.minimum(least, leads[:, start : start + classes])
    return least


def _last_product(ops: Ops, scores: Bounds) -> Affine | None:
    """The last dense layer, with whatever scales and shifts its outputs folded into its matrix."""
    scale, shift, error = 1.0, 0.0, 0.0
    while isinstance(source := scores.source, Affine):
        shift, error = shift + scale * ops.widen(source.shift), error + abs(scale) * ops.widen(source.error)
        if source.matrix is not None:
            matrix = ops.widen(source.matrix)
            return Affine(source.before, matrix if isinstance(scale, float) else matrix * scale, 1.0, shift, error)
        is_one = isinstance(source.scale, float) and source.scale == 1
        scores, scale = source.before, scale if is_one else scale * ops.widen(source.scale)
    return None


def least_margins(ops: Ops, scores: Bounds, mixtures: Tensor) -> Tensor:
    """A lower bound on each mixture of the scores: from `[batch, mixtures, outputs]` to `[batch, mixtures]`.

    It is the best of those found at each depth, so it is never looser than plain intervals.
    """
    weights, bounds = ops.widen(mixtures), scores
    offset = 0 * ops.sum_last(weights)
    best = _least(ops, weights, bounds)
    while isinstance(source := bounds.source, Affine) or (ops.is_proof and isinstance(source, Rectified)):
        if isinstance(source, Affine):
            errors = abs(weights) * ops.widen(source.error)[:, None] if ops.is_proof else 0.0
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
