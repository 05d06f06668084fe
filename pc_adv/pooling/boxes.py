"""Box pooling, which is ours and not the paper's. Its bounds lose nothing, so it makes models that can be proven."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.certification import own_rules
from pc_adv.certification.intervals import Bounds, rounding
from pc_adv.certification.own_rules import Recounted
from pc_adv.pooling import box_distances
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.feature_map import FastPooling
from pc_adv.support.errors import InputError, NotBoundedError, require_choice, require_count

_FIRST_SOFTNESS, _LEAST_SOFTNESS = 0.03, 0.008
_OPEN_SHARE, _OUTSIDE = 0.35, 2.0  # That share of the faces starts so far out that it plays no part.
# In each view, what X and Z become: an axis and a sign.
_SAME = ((0, 1), (2, 1))
_VIEWS = {
    "none": (_SAME,),
    "mirror": (_SAME, ((0, -1), (2, 1))),
    "turns": (_SAME, ((2, 1), (0, -1)), ((0, -1), (2, -1)), ((2, -1), (0, 1))),
}


@keras.saving.register_keras_serializable("pc_adv")
class BoxPooling(Pooling):
    """For each of many learned boxes, whether at least k points lie in it.

    A point's distance from a box is `max(low - point, point - high)` over all axes, and is negative inside. A feature
    is `sigmoid(-s / softness)` of the k-th smallest distance s. No move of the points by epsilon changes s by more than
    epsilon, and m added or dropped points only take it to another rank, at most m away. The boxes start at a size
    that suits clouds in the unit ball.

    Args:
        boxes: Their number, which is that of the features.
        ranks: The values of k, which the boxes take in turn. 1 suits moved points best. To withstand m added
            points, each must be above m.
        of_points: The ranks are for a cloud of that many points, and fall in proportion for one with fewer.
        symmetry: "mirror" uses each box again mirrored along X, and "turns" at each quarter turn about Y. Such views
            are boxes too, so their bounds stay exact. The features are then `[batch, views * boxes]`.
    """

    input_channels = 3
    activated_input = False

    def __init__(
        self,
        boxes: int = 1024,
        ranks: Sequence[int] = (1,),
        of_points: int | None = None,
        symmetry: str = "none",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_choice("`symmetry`", symmetry, _VIEWS)
        require_count("boxes", boxes)
        if not (isinstance(ranks, Sequence) and ranks):
            raise InputError(f"`ranks` must be a list of whole numbers, such as [32, 64], not {ranks!r}.")
        for rank in ranks:
            require_count("each of `ranks`", rank)
        if of_points is not None:
            require_count("`of_points`", of_points)
        self.boxes, self.ranks, self.of_points, self.symmetry = boxes, tuple(ranks), of_points, symmetry
        self.views = len(_VIEWS[symmetry])

    def build(self, input_shape: tuple[Any, ...]) -> None:
        super().build(input_shape)
        if self.views > 1 and input_shape[-1] != 3:
            raise InputError(f"A `symmetry` needs three coordinates, not {input_shape[-1]} channels.")
        self.faces = self.add_weight(shape=(self.boxes, 2, input_shape[-1]), initializer=_random_faces, name="faces")
        first = keras.initializers.Constant(math.log(_FIRST_SOFTNESS - _LEAST_SOFTNESS))
        self.log_softness = self.add_weight(shape=(self.boxes,), initializer=first, name="log_softness")

    def call(self, features: Tensor) -> Tensor:
        faces, ranks, deepest = self._each_box(), self._each_rank(ops.shape(features)[1]), max(self.ranks)
        if not own_rules.are_wanted(features):
            return self._squashed(box_distances.in_stock_operations(features, faces, ranks, deepest))
        distances = box_distances.quickly(features, faces, ranks, deepest)
        return self._squashed(own_rules.declared(distances, features, partial(self._bounds, features, distances)))

    def fast_path(self, points: int, *, training: bool) -> FastPooling:
        return lambda features: self.pooled_quickly(features.by_point(), features.temperature)

    def pooled_quickly(self, points: Tensor, temperature: Tensor | None = None) -> Tensor:
        """`call`, bit for bit. With a `temperature`, `[batch]`, it has the smooth backward pass."""
        return self._squashed(self._distances(points, temperature))

    def pooled_within(self, points: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The features, and their least and greatest values if each coordinate may move by `epsilon`."""
        distances = self._distances(points)
        return self._squashed(distances), self._squashed(distances + epsilon), self._squashed(distances - epsilon)

    def _distances(self, points: Tensor, temperature: Tensor | None = None) -> Tensor:
        ranks = self._each_rank(ops.shape(points)[1])
        return box_distances.quickly(points, self._each_box(), ranks, max(self.ranks), temperature)

    def _each_box(self) -> Tensor:
        """The faces in all views, `[views * boxes, 2, channels]`."""
        if self.views == 1:
            return self.faces

        def along(axis: int, sign: int) -> Tensor:
            return self.faces[..., axis] if sign > 0 else -ops.flip(self.faces[..., axis], 1)

        return ops.concatenate([ops.stack([along(*x), along(1, 1), along(*z)], -1) for x, z in _VIEWS[self.symmetry]])

    def _each_rank(self, points: Tensor) -> Tensor:
        ranks = ops.convert_to_tensor(np.tile(np.resize(self.ranks, self.boxes), self.views), "int32")
        return (
            ranks if self.of_points is None else (ranks * ops.minimum(points, self.of_points) - 1) // self.of_points + 1
        )

    def _squashed(self, distances: Tensor) -> Tensor:
        return ops.sigmoid(distances * ops.tile(-1 / (_LEAST_SOFTNESS + ops.exp(self.log_softness)), [self.views]))

    def _bounds(self, points: Tensor, distances: Tensor, before: Bounds | Recounted) -> Bounds:
        if isinstance(before, Recounted):
            return self._bounds_by_rank(points, distances, before)
        move = ops.max(ops.maximum(before.upper - points, points - before.lower), axis=(1, 2))[:, None]
        sizes = ops.max(before.size, axis=(1, 2))[:, None] + ops.max(ops.abs(self._each_box()), axis=(1, 2))
        reach = move + ops.stop_gradient(rounding() * sizes)
        return Bounds(distances - reach, distances + reach)

    def _bounds_by_rank(self, points: Tensor, distances: Tensor, change: Recounted) -> Bounds:
        """Exact, since the clean points' distances stay as they are."""
        deepest = max(self.ranks) + change.dropped
        if deepest > change.rows:
            raise NotBoundedError(f"A proof for these boxes' ranks needs {deepest} points, not {change.rows}.")
        faces, lower, upper = self._each_box(), distances, distances
        added, dropped = change.so_far(change.added), change.so_far(change.dropped)
        ranks_fall = bool(self.of_points and change.dropped)
        ranks_rise = bool(self.of_points and change.added and change.rows < self.of_points)
        if change.added or ranks_fall:
            left = self._each_rank(change.rows - dropped) - added
            half_widths = ops.min(faces[:, 1] - faces[:, 0], axis=-1) / 2
            innermost = -half_widths - rounding() * ops.max(ops.abs(faces), axis=(1, 2))
            lower = ops.where(left > 0, box_distances.quickly(points, faces, ops.maximum(left, 1), deepest), innermost)
        if change.dropped or ranks_rise:
            upper = box_distances.quickly(points, faces, self._each_rank(change.rows + added) + dropped, deepest)
        return Bounds(lower, upper)

    def compute_output_shape(self, input_shape: tuple[Any, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.views * self.boxes

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.options()}

    def options(self) -> dict[str, Any]:
        symmetry = {"symmetry": self.symmetry} if self.views > 1 else {}
        return {"boxes": self.boxes, "ranks": list(self.ranks), "of_points": self.of_points, **symmetry}


def _random_faces(shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
    centres, sides = keras.random.normal((shape[0], 1, shape[2]), stddev=0.35), np.array([[-1], [1]], np.float32)
    half_widths = ops.exp(keras.random.uniform(centres.shape, math.log(0.03), math.log(0.6)))
    faces = ops.where(keras.random.uniform(shape) < _OPEN_SHARE, _OUTSIDE * sides, centres + sides * half_widths)
    return ops.cast(faces, dtype)
