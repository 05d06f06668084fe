"""Dropping and adding points, as sensors do. A stored cloud keeps one shape: a point that is absent is a row of NaN."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from keras import ops
from scipy.spatial import KDTree

from pc_adv.core.attacks.base import Attack, Candidates
from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.backend import Tensor
from pc_adv.core.errors import InputError, require_count, require_number
from pc_adv.core.threats import LinfBall, Threat
from pc_adv.core.victims import Victim

_NUDGE = 0.01  # In epsilons.


def _is_present(clouds: np.ndarray) -> np.ndarray:
    return np.asarray(np.isfinite(clouds).all(axis=-1))


def _as_shown(victim: Victim, clouds: np.ndarray) -> np.ndarray:
    """Clouds of one size without their absent points. For a fixed count the others repeat, as `predict` has them."""
    present = clouds[_is_present(clouds)].reshape(len(clouds), -1, clouds.shape[-1])
    fixed = victim.input_shape and victim.input_shape[0]
    return np.asarray(present[:, np.arange(fixed) % present.shape[1]] if fixed else present)


@dataclass(frozen=True)
class _PointCount(Threat):
    count: int

    def __post_init__(self) -> None:
        require_count("count", self.count)

    def distance(self, clean: Tensor, changed: Tensor) -> Tensor:
        return np.abs(_is_present(changed).sum(axis=1) - clean.shape[1]).astype(np.float32)

    def classify(self, victim: Victim, changed: np.ndarray) -> np.ndarray:
        sizes, predictions = _is_present(changed).sum(axis=1), np.zeros(len(changed), np.int64)
        for size in np.unique(sizes):
            predictions[sizes == size] = victim.predictions(_as_shown(victim, changed[sizes == size]))
        return predictions


@dataclass(frozen=True)
class DroppedPoints(_PointCount):
    """Up to `count` points may be removed. The others stay where they are."""

    def unchanged(self, clean: np.ndarray) -> np.ndarray:
        if self.count >= clean.shape[1]:
            raise InputError(f"Dropping {self.count} of {clean.shape[1]} points leaves none. Lower --count.")
        return clean.copy()

    def enforce(self, victim: Victim, clean: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        absent = ~_is_present(proposed)
        return np.where((absent & (absent.cumsum(axis=1) <= self.count))[..., None], np.float32("nan"), clean)

    def describe(self) -> dict[str, Any]:
        return {"kind": "drop", **asdict(self)}


@dataclass(frozen=True)
class AddedPoints(_PointCount):
    """Up to `count` points may be added, each within `epsilon`, on every axis, of a point of the clean cloud."""

    epsilon: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("epsilon", self.epsilon)

    def unchanged(self, clean: np.ndarray) -> np.ndarray:
        return np.pad(clean, ((0, 0), (0, self.count), (0, 0)), constant_values=np.nan)

    def enforce(self, victim: Victim, clean: np.ndarray, proposed: np.ndarray) -> np.ndarray:
        allowed = self.unchanged(clean)
        for cloud, own, added in zip(allowed, clean, proposed[:, -self.count :], strict=True):
            added = added[_is_present(added)]
            nearest = own[KDTree(own[:, :3]).query(added[:, :3], p=np.inf)[1]]
            nearest[:, :3] += np.clip(added[:, :3] - nearest[:, :3], -self.epsilon, self.epsilon)
            cloud[len(own) : len(own) + len(added)] = victim.clip(nearest)
        return allowed

    def describe(self) -> dict[str, Any]:
        return {"kind": "add", **asdict(self)}


@dataclass(frozen=True, kw_only=True)
class DropPoints(Attack):
    """Drop the points whose move to the cloud's centre would raise the loss most (Zheng et al., ICCV 2019).

    Args:
        steps: The points go in this many rounds, each with a fresh gradient.
        straight_through: Take rounding for the identity in the backward pass.
    """

    name = "drop"
    steps: int = 10
    straight_through: bool = False

    def __post_init__(self) -> None:
        require_count("steps", self.steps)

    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        if not isinstance(threat, DroppedPoints):
            raise InputError(f"DropPoints needs DroppedPoints as its threat, not {threat!r}.")
        clouds, rows, rounds = inputs.copy(), np.arange(len(inputs))[:, None], min(self.steps, threat.count)
        for group in np.array_split(np.arange(threat.count), rounds):
            # Dropped points stand on copies of others, so every round has one shape and one compiled gradient.
            kept = np.nonzero(_is_present(clouds))[1].reshape(len(clouds), -1)
            shown = kept[:, np.arange(inputs.shape[1]) % kept.shape[1]]
            gradient = np.zeros_like(inputs)
            np.add.at(gradient, (rows, shown), victim.gradient(inputs[rows, shown], labels, self.straight_through))
            outward = inputs[rows, kept, :3] - np.median(inputs[rows, kept, :3], axis=1, keepdims=True)
            saliency = -np.sum(gradient[rows, kept, :3] * outward, axis=-1) * np.linalg.norm(outward, axis=-1)
            clouds[rows, kept[rows, np.argsort(-saliency, axis=1, kind="stable")[:, : len(group)]]] = np.nan
        return Candidates(clouds, np.full(len(inputs), rounds))


@dataclass(frozen=True)
class _LastPoints(LinfBall):
    """Only the last `count` points may move."""

    count: int = field(default=1, kw_only=True)

    def _on_free_channels(self, function: Any, values: Tensor) -> Tensor:
        moved = super()._on_free_channels(function, values[:, -self.count :])
        return ops.concatenate([ops.zeros_like(values[:, : -self.count]), moved], axis=1)


@dataclass(frozen=True, kw_only=True)
class AddPoints(PGD):
    """Copy the points with the largest gradients, and move the copies by PGD (after Xiang et al., CVPR 2019)."""

    name = "add"
    steps: int = 50
    random_start: bool = False
    step_size: float | None = 0.5
    momentum: float = 0.9
    decay: bool = True
    loss: str = "scaled-cross-entropy"

    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        if not isinstance(threat, AddedPoints):
            raise InputError(f"AddPoints needs AddedPoints as its threat, not {threat!r}.")
        if victim.input_shape and victim.input_shape[0]:
            raise InputError(f"The model takes exactly {victim.input_shape[0]} points, so none can be added.")
        gradient = np.nan_to_num(victim.gradient(inputs, labels, self.straight_through))
        gradient[..., 3:] = 0
        pull = np.abs(gradient).sum(axis=-1)
        copied = np.argsort(-pull, axis=1, kind="stable")[:, np.arange(threat.count) % inputs.shape[1]]
        # Under max pooling a copy gets no gradient until it is ahead of its original.
        nudged = np.asarray(victim.clip(inputs + _NUDGE * threat.epsilon * np.sign(gradient)))
        grown = np.concatenate([inputs, np.take_along_axis(nudged, copied[..., None], axis=1)], axis=1)
        found = super().search(
            victim, _LastPoints(threat.epsilon, channels=3, count=threat.count), grown, labels, seeds
        )
        return Candidates(found.inputs, found.queries + 1)
