"""Dropping and adding points, as sensors do. A stored cloud keeps one shape: a point that is absent is a row of NaN."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from keras import ops
from scipy.spatial import KDTree

from pc_adv.attacks.base import Attack
from pc_adv.attacks.losses import LossName
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Amount, Count, Positive
from pc_adv.threats.balls import LinfBall
from pc_adv.threats.base import Threat

_NUDGE = 0.01  # In epsilons.


def usual_count(points: int) -> int:
    """How many points are dropped or added by default: a twentieth."""
    return max(1, points // 20)


def _is_present(clouds: np.ndarray) -> np.ndarray:
    return np.asarray(np.isfinite(clouds).all(axis=-1))


@dataclass(frozen=True)
class _PointCount(Threat):
    """The parameters are the changed clouds themselves."""

    is_differentiable = is_continuous = False

    count: Count

    def apply(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return parameters

    def size(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return np.asarray(abs(_is_present(parameters).sum(axis=1) - clean.shape[1]), np.float32)

    def classify(self, predict: Callable[[np.ndarray], np.ndarray], changed: np.ndarray, shape: Any) -> np.ndarray:
        """Without the absent points. For a model of a fixed count the others repeat, as `predict` has them."""
        sizes, predictions = _is_present(changed).sum(axis=1), np.zeros(len(changed), np.int64)
        for size in np.unique(sizes):
            alike = changed[sizes == size]
            present = alike[_is_present(alike)].reshape(len(alike), size, -1)
            predictions[sizes == size] = predict(present[:, np.arange((shape and shape[0]) or size) % size])
        return predictions


@dataclass(frozen=True)
class DroppedPoints(_PointCount):
    """Up to `count` points may be removed. The others stay where they are."""

    name = "drop"

    def start(self, clean: np.ndarray) -> np.ndarray:
        if self.count >= clean.shape[1]:
            raise InputError(f"Dropping {self.count} of {clean.shape[1]} points leaves none. Lower `count`.")
        return clean

    def project(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        absent = ~_is_present(parameters)
        return np.where((absent & (absent.cumsum(axis=1) <= self.count))[..., None], np.float32("nan"), clean)

    def __str__(self) -> str:
        return f"up to {self.count} points dropped"


@dataclass(frozen=True)
class AddedPoints(_PointCount):
    """Up to `count` points may be added, each within `epsilon`, on every axis, of a point of the clean cloud."""

    name = "add"

    epsilon: Amount = field()

    def start(self, clean: np.ndarray) -> np.ndarray:
        return np.pad(clean, ((0, 0), (0, self.count), (0, 0)), constant_values=np.nan)

    def project(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        allowed = self.start(clean)
        for cloud, own, added in zip(allowed, clean, parameters[:, -self.count :], strict=True):
            added = added[_is_present(added)]
            nearest = own[KDTree(own[:, :3]).query(added[:, :3], p=np.inf)[1]]
            nearest[:, :3] += np.clip(added[:, :3] - nearest[:, :3], -self.epsilon, self.epsilon)
            cloud[len(own) : len(own) + len(added)] = nearest
        return allowed

    def __str__(self) -> str:
        return f"up to {self.count} points added within {self.epsilon:.4g} of the cloud"


@dataclass(frozen=True, kw_only=True)
class DropPoints(Attack):
    """Drop the points whose move to the cloud's centre would raise the loss most (Zheng et al., ICCV 2019).

    Args:
        steps: The points go in this many rounds, each with a fresh gradient.
        straight_through: Take rounding for the identity in the backward pass.
    """

    name, title = "drop", "Saliency in {steps} rounds"
    needs_gradient, threats = True, DroppedPoints

    steps: Count = 10
    straight_through: bool = False

    def suited_to(self, classes: int, *, straight_through: bool) -> Self:
        return replace(self, straight_through=straight_through or self.straight_through)

    def search(self, task: Task) -> np.ndarray:
        inputs, count, (sign, classes) = task.inputs, cast(DroppedPoints, task.threat).count, task.aim
        clouds, rows, rounds = inputs.copy(), np.arange(len(inputs))[:, None], min(self.steps, count)
        for group in np.array_split(np.arange(count), rounds):
            # Dropped points stand on copies of others, so every round has one shape and one compiled gradient.
            kept = np.nonzero(_is_present(clouds))[1].reshape(len(clouds), -1)
            shown = kept[:, np.arange(inputs.shape[1]) % kept.shape[1]]
            gradient = np.zeros_like(inputs)
            by_shown = task.access.gradient(inputs[rows, shown], classes, self.straight_through)
            np.add.at(gradient, (rows, shown), by_shown)
            outward = inputs[rows, kept, :3] - np.median(inputs[rows, kept, :3], axis=1, keepdims=True)
            saliency = -sign * np.sum(gradient[rows, kept, :3] * outward, axis=-1) * np.linalg.norm(outward, axis=-1)
            clouds[rows, kept[rows, np.argsort(-saliency, axis=1, kind="stable")[:, : len(group)]]] = np.nan
        task.queries[:] += rounds
        return clouds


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

    name, title, threats = "add", "Copied points under PGD-{steps}", AddedPoints

    steps: Count = 50
    random_start: bool = False
    step_size: Positive | None = 0.5
    momentum: Amount = 0.9
    decay: bool = True
    loss: LossName = "scaled-cross-entropy"

    def check(self, task: Task) -> None:
        super().check(task)
        if points := task.access.victim.spec.fixed_length:
            raise InputError(f"The model takes exactly {points} points, so none can be added.")

    def search(self, task: Task) -> np.ndarray:
        inputs, threat, (sign, classes) = task.inputs, cast(AddedPoints, task.threat), task.aim
        gradient = sign * np.nan_to_num(task.access.gradient(inputs, classes, self.straight_through))
        gradient[..., 3:] = 0
        task.queries[:] += 1
        pull = np.abs(gradient).sum(axis=-1)
        copied = np.argsort(-pull, axis=1, kind="stable")[:, np.arange(threat.count) % inputs.shape[1]]
        # Under max pooling a copy gets no gradient until it is ahead of its original.
        nudged = np.asarray(task.access.clip(inputs + _NUDGE * threat.epsilon * np.sign(gradient)))
        grown = np.concatenate([inputs, np.take_along_axis(nudged, copied[..., None], axis=1)], axis=1)
        ball = _LastPoints(threat.epsilon, channels=3, count=threat.count)
        return super().search(replace(task, threat=ball, inputs=grown))
