"""Attacks that drop points, or add them near the surface."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from keras import ops

from pc_adv.attacks.base import Attack
from pc_adv.attacks.losses import LossName
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor
from pc_adv.clouds.attacks.thinned import Thinned
from pc_adv.clouds.threats.point_count import AddedPoints, DroppedPoints, is_present, saliency
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Amount, Count, Positive
from pc_adv.threats.balls import LinfBall

_NUDGE = 0.01  # In epsilons.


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
            kept = np.nonzero(is_present(clouds))[1].reshape(len(clouds), -1)
            shown = kept[:, np.arange(inputs.shape[1]) % kept.shape[1]]
            gradient = np.zeros_like(inputs)
            by_shown = task.access.gradient(inputs[rows, shown], classes, self.straight_through)
            np.add.at(gradient, (rows, shown), by_shown)
            gains = sign * np.asarray(saliency(inputs[rows, kept], gradient[rows, kept]))
            clouds[rows, kept[rows, np.argsort(-gains, axis=1, kind="stable")[:, : len(group)]]] = np.nan
        task.queries[:] += rounds
        return clouds


@dataclass(frozen=True, kw_only=True)
class DropPatches(Attack):
    """Random search by scores alone. Each query swaps some dropped points for a patch, or for those farthest one way.

    A model that pools by a maximum has a neighbour ready for each lone point that saliency drops.
    """

    name, title, threats = "drop-patches", "Search for patches to drop", DroppedPoints

    queries: Count = 1000

    def search(self, task: Task) -> np.ndarray:
        inputs, count, (sign, classes) = task.inputs, cast(DroppedPoints, task.threat).count, task.aim
        randoms, points = list(map(np.random.default_rng, task.seeds)), task.start().shape[1]
        thinned = Thinned(task.access, inputs, count)
        dropped = np.stack([random.permutation(points)[:count] for random in randoms])
        record, rows = np.full(len(inputs), -np.inf), np.arange(len(inputs))
        judge = partial(task.access.standing, sign)
        for number in range(self.queries):
            share = 0.05 ** max(0, 1.3 * number / self.queries - 0.3)
            tries = np.stack([_swapped(inputs[row, :, :3], dropped[row], share, randoms[row]) for row in rows])
            leads, wins = task.access.run_compiled(("lead", sign), judge, thinned.logits(rows, tries), classes[rows])
            task.queries[rows] += 1
            is_better = ~(leads < record[rows])
            dropped[rows[is_better]], record[rows[is_better]] = tries[is_better], leads[is_better]
            if not len(rows := rows[~wins]):
                break
        clouds = inputs.copy()
        clouds[np.arange(len(inputs))[:, None], dropped] = np.nan
        return clouds


def _swapped(points: np.ndarray, dropped: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """The dropped points, with up to that `share` of them exchanged."""
    count = max(1, round(share * len(dropped) * random.choice((0.3, 1))))
    staying = dropped[count:] if random.random() < 0.5 else np.roll(dropped, random.integers(len(dropped)))[count:]
    way = random.normal(size=3) * (random.random(3) < 0.6)
    keys = points @ way if random.random() < 0.5 else np.square(points - random.choice(points)).sum(axis=1)
    keys[staying] = np.inf
    return np.concatenate([staying, np.argpartition(keys, count - 1)[:count]])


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
