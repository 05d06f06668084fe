"""Stray returns: points added anywhere around the object."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.clouds.threats.frames import enclosing_ball
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Count, Positive
from pc_adv.threats.guided import GuidedThreat
from pc_adv.victims.victim import Victim

_STEP = 0.3  # Of the usual one. The ball is far wider than anything that a point is drawn to.


@dataclass(frozen=True)
class StrayPoints(GuidedThreat):
    """Points may be added anywhere in the ball around the cloud's centre that holds the cloud.

    The parameters are their places, `[batch, count, 3]`, in radii from that centre. They take any further columns from
    the cloud's first points.

    Args:
        count: How many.
        epsilon: How far from the centre they may lie, in the cloud's radii.
        replacing: They take the place of the last points, for a model of a fixed size.
    """

    name, graded_by, size_title = "add", "count", "points"

    count: Count = 20
    epsilon: Positive = field(default=1.0, kw_only=True)
    replacing: bool = field(default=False, kw_only=True)

    @property
    def row_changes(self) -> tuple[int, int]:
        return self.count, self.count * self.replacing

    def fitted_to(self, victim: Victim, examples: Examples) -> Self:
        return replace(self, replacing=self.replacing or bool(victim.spec.fixed_length))

    def start(self, clean: Tensor) -> Tensor:
        centre, radius = enclosing_ball(clean)
        return self.project(clean, (self._copied(clean)[..., :3] - centre) / radius)

    def apply(self, clean: Tensor, parameters: Tensor) -> Tensor:
        centre, radius = enclosing_ball(clean)
        added = ops.concatenate([centre + radius * parameters, self._copied(clean)[..., 3:]], axis=-1)
        return ops.concatenate([clean[:, : -self.count] if self.replacing else clean, added], axis=1)

    def project(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return parameters * (self.epsilon / ops.maximum(ops.norm(parameters, axis=-1, keepdims=True), self.epsilon))

    def size(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return ops.max(ops.norm(parameters, axis=-1), axis=1)

    def direction(self, gradient: Tensor) -> Tensor:
        """Each point takes a step of its own."""
        scaled = ops.divide_no_nan(gradient, ops.max(ops.abs(gradient), axis=-1, keepdims=True))
        return _STEP * ops.divide_no_nan(scaled, ops.norm(scaled, axis=-1, keepdims=True))

    def random_start(self, clean: Tensor, seeds: Tensor) -> Tensor:
        # Dropping two coordinates of a uniform point on a sphere leaves a uniform point in a ball.
        normal = ops.map(lambda seed: backend.random_normal((self.count, 5), seed), seeds)
        return self.epsilon * normal[..., :3] / ops.norm(normal, axis=-1, keepdims=True)

    def guessed(self, start: np.ndarray, number: int, random: np.random.Generator) -> np.ndarray:
        """Lone points capture a maximum, and only a cluster moves a median or a count. Both are tried."""
        clusters = (1, self.count, 2, 4)[number % 4]
        return self._spots(clusters, random)[np.arange(self.count) % clusters]

    def varied(self, parameters: np.ndarray, progress: float, random: np.random.Generator) -> np.ndarray:
        changed, is_moved = parameters.copy(), random.random(self.count) < 0.3 * 0.1**progress
        is_moved[random.integers(self.count)] = True
        if (choice := random.random()) < 0.3:
            is_near = np.linalg.norm(parameters - parameters[is_moved][0], axis=1) < 0.1 * self.epsilon
            changed[is_near] += self.epsilon * random.normal(0, 0.1, 3)
        else:
            changed[is_moved] = self._spots(1, random) if choice < 0.85 else random.choice(parameters)
        return changed

    def _spots(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Half lie on the ball's surface, where a point is farthest from the object."""
        normal = random.normal(size=(count, 5)) * np.where(random.random((count, 1)) < 0.5, 1, [1, 1, 1, 0, 0])
        return np.asarray(self.epsilon * normal[:, :3] / np.linalg.norm(normal, axis=1, keepdims=True))

    def _copied(self, clean: Tensor) -> Tensor:
        if self.count >= clean.shape[1] * (1 if self.replacing else 10):
            raise InputError(f"{self.count:,} stray points are too many for a cloud of {clean.shape[1]:,}.")
        return ops.take(clean, np.arange(self.count, dtype=np.int32) % clean.shape[1], axis=1)

    def __str__(self) -> str:
        where = "in the cloud's ball" if self.epsilon == 1 else f"within {self.epsilon:.4g} radii of its centre"
        return f"{self.count} points {'put' if self.replacing else 'added'} anywhere {where}"
