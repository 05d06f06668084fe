"""Points that are lost, or added near the surface. A stored cloud keeps one shape: an absent point is a row of NaN."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from keras import ops
from scipy.spatial import KDTree

from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Amount, Count
from pc_adv.threats.base import Threat


def usual_count(points: int) -> int:
    """How many points are dropped or added by default: a twentieth."""
    return max(1, points // 20)


def is_present(clouds: np.ndarray) -> np.ndarray:
    return np.asarray(np.isfinite(clouds).all(axis=-1))


def saliency(clouds: Tensor, gradient: Tensor) -> Tensor:
    """How much the loss would rise if each point moved to the cloud's centre (Zheng et al., ICCV 2019)."""
    outward = clouds[..., :3] - ops.median(clouds[..., :3], axis=1, keepdims=True)
    return -ops.sum(gradient[..., :3] * outward, axis=-1) * ops.norm(outward, axis=-1)


@dataclass(frozen=True)
class _PointCount(Threat):
    """The parameters are the changed clouds themselves."""

    is_differentiable = is_continuous = False
    graded_by, size_title = "count", "points"

    count: Count

    def apply(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return parameters

    def size(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        return np.asarray(abs(is_present(parameters).sum(axis=1) - clean.shape[1]), np.float32)

    def classify(self, predict: Callable[[np.ndarray], np.ndarray], changed: np.ndarray, shape: Any) -> np.ndarray:
        """Without the absent points. For a model of a fixed count the others repeat, as `predict` has them."""
        sizes, answers = is_present(changed).sum(axis=1), []
        for size in np.unique(sizes):
            alike = changed[sizes == size]
            present = alike[is_present(alike)].reshape(len(alike), size, -1)
            answers.append(predict(present[:, np.arange((shape and shape[0]) or size) % size]))
        return np.concatenate(answers)[np.argsort(np.argsort(sizes, kind="stable"))]


@dataclass(frozen=True)
class DroppedPoints(_PointCount):
    """The points that matter most may be removed. The others stay where they are."""

    name = "drop"

    @property
    def row_changes(self) -> tuple[int, int]:
        return 0, self.count

    def start(self, clean: np.ndarray) -> np.ndarray:
        if self.count >= clean.shape[1]:
            raise InputError(f"Dropping {self.count} of {clean.shape[1]} points leaves none. Lower `count`.")
        return clean

    def project(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        absent = ~is_present(parameters)
        return np.where((absent & (absent.cumsum(axis=1) <= self.count))[..., None], np.float32("nan"), clean)

    def stepped(self, clean: Tensor, gradient: Tensor) -> Tensor:
        kept = ops.top_k(-saliency(clean, gradient), clean.shape[1] - self.count)[1]
        return ops.take_along_axis(clean, kept[..., None], axis=1)

    def __str__(self) -> str:
        return f"up to {self.count} points dropped"


@dataclass(frozen=True)
class AddedPoints(_PointCount):
    """Up to `count` points may be added, each within `epsilon`, on every axis, of a point of the clean cloud."""

    name = "add"

    epsilon: Amount = field()

    @property
    def row_changes(self) -> tuple[int, int]:
        return self.count, 0

    def start(self, clean: np.ndarray) -> np.ndarray:
        return np.pad(clean, ((0, 0), (0, self.count), (0, 0)), constant_values=np.nan)

    def project(self, clean: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        allowed = self.start(clean)
        for cloud, own, added in zip(allowed, clean, parameters[:, -self.count :], strict=True):
            added = added[is_present(added)]
            nearest = own[KDTree(own[:, :3]).query(added[:, :3], p=np.inf)[1]]
            nearest[:, :3] += np.clip(added[:, :3] - nearest[:, :3], -self.epsilon, self.epsilon)
            cloud[len(own) : len(own) + len(added)] = nearest
        return allowed

    def __str__(self) -> str:
        return f"up to {self.count} points added within {self.epsilon:.4g} of the cloud"
