"""What an attacker may do to an input, and how the change is measured."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np
from keras import ops

from pc_adv.core import backend
from pc_adv.core.backend import Tensor
from pc_adv.core.errors import require_choice, require_count, require_number
from pc_adv.core.victims import Victim


class Threat(ABC):
    """A set of allowed changes. Every method takes batches, `[batch, ...]`."""

    @abstractmethod
    def distance(self, clean: Tensor, changed: Tensor) -> Tensor:
        """The size of each example's change, `[batch]`."""

    @abstractmethod
    def enforce(self, victim: Victim, clean: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        """What is allowed of whatever a search proposes."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The settings, as a result stores them."""

    def unchanged(self, clean: np.ndarray) -> np.ndarray:
        """A copy of the clean inputs, in the form of changed ones."""
        return clean.copy()

    def classify(self, victim: Victim, changed: np.ndarray) -> np.ndarray:
        """The victim's labels for changed inputs."""
        return victim.predictions(changed)


@dataclass(frozen=True)
class NormBall(Threat):
    """Changes whose norm over a whole example is at most `epsilon`, in the data's own units.

    Args:
        epsilon: The radius.
        channels: Only this many leading entries of the last axis may change; 3 leaves a cloud's normals alone.
    """

    norm: ClassVar[str]
    epsilon: float
    channels: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require_number("epsilon", self.epsilon)
        if self.channels is not None:
            require_count("channels", self.channels)

    def enforce(self, victim: Victim, clean: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        finite = np.where(np.isfinite(proposed), proposed, clean).astype(np.float32)
        return np.asarray(victim.clip(self.project(clean, finite)))

    def project(self, clean: Tensor, changed: Tensor) -> Tensor:
        """The allowed input nearest to `changed`."""
        return clean + self._on_free_channels(self._shrink, changed - clean)

    def shrunk(self, change: np.ndarray) -> np.ndarray:
        """One example's change to its free channels, brought into the ball."""
        return np.array(self._shrink(change[None].astype(np.float32))).reshape(change.shape)

    @abstractmethod
    def even_share(self, size: int) -> float:
        """How far each of `size` values may move if all move equally."""

    def direction(self, gradient: Tensor) -> Tensor:
        """The step of unit norm that gains most along `gradient`. Non-finite entries count as zero."""
        return self._on_free_channels(self._steepest, ops.where(ops.isfinite(gradient), gradient, 0))

    def free_part(self, values: Tensor) -> Tensor:
        """`values` with zeros in the channels that may not change."""
        return self._on_free_channels(lambda free: free, values)

    def random_start(self, clean: Tensor, seeds: Tensor) -> Tensor:
        """A uniform draw from the ball around each example, decided by its own seed (`[batch, 2]`, int32)."""

        def draw(free: Tensor) -> Tensor:
            return ops.map(lambda seed: self._draw(free.shape[1:], seed), seeds)

        return clean + self._on_free_channels(draw, clean)

    def describe(self) -> dict[str, Any]:
        return {"norm": self.norm, **asdict(self)}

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

    norm = "inf"

    def distance(self, clean: Tensor, changed: Tensor) -> Tensor:
        return ops.max(ops.abs(changed - clean), axis=_example_axes(clean))

    def even_share(self, size: int) -> float:
        return self.epsilon

    def _shrink(self, change: Tensor) -> Tensor:
        return ops.clip(change, -self.epsilon, self.epsilon)

    def _steepest(self, gradient: Tensor) -> Tensor:
        return ops.sign(gradient)

    def _draw(self, shape: tuple[int, ...], seed: Tensor) -> Tensor:
        return backend.random_uniform(shape, seed, -self.epsilon, self.epsilon)


@dataclass(frozen=True)
class L2Ball(NormBall):
    """The Euclidean length of the whole change is at most `epsilon`."""

    norm = "2"

    def distance(self, clean: Tensor, changed: Tensor) -> Tensor:
        return ops.reshape(self._length(changed - clean), [-1])

    def even_share(self, size: int) -> float:
        return self.epsilon / math.sqrt(size)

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
    require_choice("norm", norm, NORMS)
    return NORMS[norm](epsilon, channels=channels)
