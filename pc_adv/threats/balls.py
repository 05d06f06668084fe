"""Changes that are limited by a norm."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.support.errors import require_choice
from pc_adv.support.settings import Amount, Count
from pc_adv.threats.base import Threat


@dataclass(frozen=True)
class NormBall(Threat):
    """Changes whose norm over a whole example is at most `epsilon`. The parameters are the changed input itself.

    Args:
        epsilon: The radius, in the data's own units.
        channels: Only this many leading entries of the last axis may change; 3 leaves a cloud's normals alone.
    """

    norm: ClassVar[str]
    epsilon: Amount = field()
    channels: Count | None = field(default=None, kw_only=True)

    def start(self, clean: Tensor) -> Tensor:
        return clean

    def apply(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return parameters

    def project(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return clean + self._on_free_channels(self._shrink, parameters - clean)

    def direction(self, gradient: Tensor) -> Tensor:
        return self._on_free_channels(self._steepest, ops.where(ops.isfinite(gradient), gradient, 0))

    def free_part(self, values: Tensor) -> Tensor:
        """`values` with zeros in the channels that may not change."""
        return self._on_free_channels(lambda free: free, values)

    def random_start(self, clean: Tensor, seeds: Tensor) -> Tensor:
        def draw(free: Tensor) -> Tensor:
            return ops.map(lambda seed: self._draw(free.shape[1:], seed), seeds)

        return clean + self._on_free_channels(draw, clean)

    def __str__(self) -> str:
        title = {"linf": "L-infinity", "l2": "L2"}.get(self.name, self.name)
        return f"{title} radius {self.epsilon:.4g}"

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"norm": self.norm} if "norm" in vars(type(self)) else {})

    def _on_free_channels(self, function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
        if self.channels is None or self.channels >= values.shape[-1]:
            return function(values)
        free, frozen = values[..., : self.channels], values[..., self.channels :]
        return ops.concatenate([function(free), ops.zeros_like(frozen)], axis=-1)

    @abstractmethod
    def _shrink(self, change: Tensor) -> Tensor: ...

    @abstractmethod
    def _steepest(self, gradient: Tensor) -> Tensor: ...

    @abstractmethod
    def _draw(self, shape: tuple[int, ...], seed: Tensor) -> Tensor: ...


def _example_axes(values: Tensor) -> tuple[int, ...]:
    return tuple(range(1, len(values.shape)))


@dataclass(frozen=True)
class LinfBall(NormBall):
    """Every coordinate may move by up to `epsilon`."""

    name, norm = "linf", "inf"

    def size(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return ops.max(ops.abs(parameters - clean), axis=_example_axes(clean))

    def _shrink(self, change: Tensor) -> Tensor:
        return ops.clip(change, -self.epsilon, self.epsilon)

    def _steepest(self, gradient: Tensor) -> Tensor:
        return ops.sign(gradient)

    def _draw(self, shape: tuple[int, ...], seed: Tensor) -> Tensor:
        return backend.random_uniform(shape, seed, -self.epsilon, self.epsilon)


@dataclass(frozen=True)
class L2Ball(NormBall):
    """The Euclidean length of the whole change is at most `epsilon`."""

    name, norm = "l2", "2"

    def size(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return ops.reshape(self._length(parameters - clean), [-1])

    def even_share(self, count: int) -> float:
        return self.epsilon / math.sqrt(count)

    @staticmethod
    def _length(values: Tensor) -> Tensor:
        return ops.sqrt(ops.sum(ops.square(values), axis=_example_axes(values), keepdims=True))

    def _shrink(self, change: Tensor) -> Tensor:
        return change * ops.divide_no_nan(self.epsilon, ops.maximum(self._length(change), self.epsilon))

    def _steepest(self, gradient: Tensor) -> Tensor:
        # Squares of a tiny gradient underflow, so bring its largest entry to 1 first.
        largest = ops.max(ops.abs(gradient), axis=_example_axes(gradient), keepdims=True)
        scaled = ops.divide_no_nan(gradient, largest)
        return ops.divide_no_nan(scaled, self._length(scaled))

    def _draw(self, shape: tuple[int, ...], seed: Tensor) -> Tensor:
        # Dropping two coordinates of a uniform point on a sphere leaves a uniform point in a ball.
        size = math.prod(shape)
        normal = backend.random_normal((size + 2,), seed)
        return ops.reshape(normal[:size] * (self.epsilon / ops.norm(normal)), shape)


NORMS: dict[str, type[NormBall]] = {ball.norm: ball for ball in (LinfBall, L2Ball)}


def norm_ball(norm: str, epsilon: float, channels: int | None = None) -> NormBall:
    """The ball for a norm's name, "inf" or "2"."""
    require_choice("`norm`", norm, NORMS)
    return NORMS[norm](epsilon, channels=channels)
