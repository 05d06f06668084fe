"""Interval bounds through each kind of operation (Gowal et al., 2018), for any framework's tensors.

They enclose what float32 computes, not only what real numbers would. A sum of n products is off by at most about
n * 2^-24 of the sum of their sizes, in any order (Higham, 2002, section 3.1). Each rule allows two and a half times
that: once for the model, and once for its own arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

Tensor = Any
_UNIT = 2.5 * 2.0**-24
_SPARE_TERMS = 8  # For the roundings around a sum, and for a processor's approximate functions.


class Ops(NamedTuple):
    """What the rules need of a framework, beside its operators.

    Attributes:
        widen: To float64 for a proof, and else to float32.
        spreads: As the function of that name.
        is_proof: False in training, which saves the time that rounding and overflow would cost.
    """

    minimum: Callable[[Tensor, Tensor], Tensor]
    maximum: Callable[[Tensor, Tensor], Tensor]
    where: Callable[[Tensor, Tensor, Tensor], Tensor]
    sum_last: Callable[[Tensor], Tensor]
    argmax_last: Callable[[Tensor], Tensor]
    one_hot: Callable[[Tensor, int], Tensor]
    transpose: Callable[[Tensor], Tensor]
    widen: Callable[[Tensor], Tensor]
    spreads: Callable[[Tensor, Tensor, Tensor], Tensor]
    is_proof: bool


@dataclass(frozen=True)
class Bounds:
    """The lowest and the highest value of each entry of a tensor.

    Attributes:
        terms: The length of the latest sum. An export may fold a later scale and shift into that one.
        source: For `[batch, width]`, how these follow from earlier bounds, if the backward pass can use that.
    """

    lower: Tensor
    upper: Tensor
    terms: int = 0
    source: "Affine | Rectified | Stacked | Largest | None" = None

    @property
    def size(self) -> Tensor:
        """The largest absolute value."""
        return (abs(self.lower + self.upper) + (self.upper - self.lower)) / 2


class Affine(NamedTuple):
    """`before @ matrix * scale + shift`, give or take `error`. The matrix may be None."""

    before: Bounds
    matrix: Tensor
    scale: Tensor
    shift: Tensor
    error: Tensor


class Rectified(NamedTuple):
    before: Bounds


class Stacked(NamedTuple):
    """`before`, cut into equal parts: `[batch, parts, width]`."""

    before: Bounds


class Largest(NamedTuple):
    """The highest of such parts."""

    before: Bounds


def rounding(terms: int = 0) -> float:
    """The allowance for a sum of that many terms, as a share of their summed sizes."""
    return _UNIT * (terms + _SPARE_TERMS)


def rearranged(function: Callable[..., Tensor], arguments: Sequence[Any]) -> Bounds:
    """Through a function that never falls as a bounded argument rises, and rounds nothing, such as a sort."""
    lower, upper = (function(*(_side(own, side) for own in arguments)) for side in ("lower", "upper"))
    return Bounds(lower, upper, max(own.terms for own in _among(arguments)))


def without_nan(ops: Ops, bounds: Bounds) -> Bounds:
    """Bounds that have overflowed may hold NaN, which a pool or a sort would pass over. Infinity takes its place."""
    if not ops.is_proof:
        return bounds
    lower = ops.where(bounds.lower > -math.inf, bounds.lower, -math.inf)
    return replace(bounds, lower=lower, upper=ops.where(bounds.upper < math.inf, bounds.upper, math.inf))


def rising(ops: Ops, function: Callable[[Tensor], Tensor], before: Bounds) -> Bounds:
    """Through an activation that never falls, and that is computed approximately."""
    exact = rearranged(function, [before])
    return _widened(exact, rounding() * (1 + exact.size)) if ops.is_proof else exact


def rectified(function: Callable[[Tensor], Tensor], before: Bounds) -> Bounds:
    return replace(rearranged(function, [before]), terms=0, source=Rectified(before) if _is_rows(before) else None)


def linear(
    ops: Ops, function: Callable[[Tensor, Tensor], Tensor], before: Bounds, weights: Any, terms: int, error: Any = None
) -> Bounds:
    """Through `function(values, weights)`, each of whose outputs sums at most `terms` products of the two.

    Without `weights` they are positive and fixed, as those of a mean are. `error` is what each value adds to the
    rounding, if that is less than its share of such a sum.
    """
    centre, radius = (before.upper + before.lower) / 2, (before.upper - before.lower) / 2
    middle = function(centre, weights)
    if ops.is_proof:
        radius = radius + (rounding(terms) * before.size if error is None else error)
    spread = function(radius, None if weights is None else abs(weights))
    return Bounds(middle - spread, middle + spread, terms)


def dense(ops: Ops, before: Bounds, matrix: Tensor) -> Bounds:
    """Through a product with `[inputs, outputs]` on the last axis. Adding an exact zero rounds nothing."""
    error = None
    if ops.is_proof:
        size = before.size
        error = rounding(ops.sum_last(ops.where(size > 0, 1 + 0 * size, size))[..., None]) * size
    after = linear(ops, lambda values, weights: values @ weights, before, matrix, int(matrix.shape[0]), error)
    if not _is_rows(before):
        return after
    return replace(after, source=Affine(before, matrix, 1.0, 0.0, 0.0 if error is None else error @ abs(matrix)))


def scaled(ops: Ops, before: Bounds, scale: Tensor, shift: Tensor) -> Bounds:
    """Through `values * scale + shift`, where those two broadcast."""
    is_shift = isinstance(scale, float) and scale == 1
    first, second = ((side if is_shift else side * scale) + shift for side in (before.lower, before.upper))
    ends = (first, second) if is_shift else (ops.minimum(first, second), ops.maximum(first, second))
    error = rounding(before.terms) * (before.size * abs(scale) + abs(shift)) if ops.is_proof else 0.0
    is_plain = _is_rows(before) and all(_is_row(own, before) for own in (scale, shift))
    exact = Bounds(*ends, before.terms, Affine(before, None, scale, shift, error) if is_plain else None)
    return _widened(exact, error) if ops.is_proof else exact


def added(ops: Ops, first: Any, second: Any, sign: float = 1.0) -> Bounds:
    """Through `first + sign * second`, where at least one is bounded."""
    if not isinstance(second, Bounds):
        return scaled(ops, first, 1.0, sign * second)
    if not isinstance(first, Bounds):
        return scaled(ops, second, sign, first)
    second = scaled(ops, second, sign, 0.0)
    exact = Bounds(first.lower + second.lower, first.upper + second.upper, max(first.terms, second.terms))
    return _widened(exact, rounding(exact.terms) * (first.size + second.size)) if ops.is_proof else exact


def multiplied(ops: Ops, first: Any, second: Any) -> Bounds:
    """Entry by entry, where at least one is bounded."""
    if not (isinstance(first, Bounds) and isinstance(second, Bounds)):
        return scaled(ops, first, second, 0.0) if isinstance(first, Bounds) else scaled(ops, second, first, 0.0)
    by_lower, by_upper = (scaled(ops, first, side, 0.0) for side in (second.lower, second.upper))
    return Bounds(ops.minimum(by_lower.lower, by_upper.lower), ops.maximum(by_lower.upper, by_upper.upper))


def _widened(bounds: Bounds, error: Tensor) -> Bounds:
    return replace(bounds, lower=bounds.lower - error, upper=bounds.upper + error)


def _is_rows(bounds: Bounds) -> bool:
    return len(bounds.lower.shape) == 2


def _is_row(values: Tensor, bounds: Bounds) -> bool:
    """Whether they are the same for every example, and leave the width as it is."""
    return tuple(getattr(values, "shape", ())) in ((), (1,), (1, 1), (width := bounds.lower.shape[1],), (1, width))


def _side(argument: Any, side: str) -> Any:
    if isinstance(argument, list | tuple):
        return [_side(own, side) for own in argument]
    return getattr(argument, side) if isinstance(argument, Bounds) else argument


def _among(arguments: Sequence[Any]) -> list[Bounds]:
    nested = (_among(own) if isinstance(own, list | tuple) else [own] for own in arguments)
    return [own for some in nested for own in some if isinstance(own, Bounds)]
