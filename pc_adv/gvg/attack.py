"""The adaptive attacks on GvG (section 3.2 and Table 2 of the DeepSym paper)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.gradient import Aims, GradientAttack
from pc_adv.attacks.losses import Loss
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.tasks import Task
from pc_adv.backend import Tensor, Tensors
from pc_adv.gvg.gather_vectors import gather_loss
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Count, Positive
from pc_adv.victims.victim import Victim


@dataclass(frozen=True, kw_only=True)
class GatherPGD(PGD):
    """PGD that aims at GvG's mask. `PGD` has the other arguments.

    Args:
        objective: "adv" climbs Equation 6, the loss less beta times the gather loss, so that corrupted features pass
            the mask. "gather" climbs the gather loss alone, so that sound features are masked.
        rounds: Runs of "adv", each with another beta for each example that still holds.
        betas: The range to bisect, on a log scale. The paper gives neither a range nor a rule. Here beta rises if a
            run left the gather loss above the clean cloud's, and falls otherwise.
    """

    name = "gather"
    aims_by_last_run = True

    objective: Literal["adv", "gather"] = "adv"
    rounds: Count = 10
    betas: tuple[Positive, Positive] = (1e-3, 10.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.betas[0] > self.betas[1]:
            raise InputError(f"betas must be a lower and then a higher number, not {self.betas}.")
        if self.targets or self.surrogate or self.restarts > 1:
            raise InputError("An attack on GvG's mask takes no targets, restarts or surrogate.")

    def describe(self) -> dict[str, Any]:
        aim = f"Equation 6, {self.rounds} values of beta" if self.objective == "adv" else "the gather loss"
        return super().describe() | {"title": f"PGD-{self.steps} on {aim}"}

    def check(self, task: Task) -> None:
        super().check(task)
        if not (task.access.victim.abilities.training and hasattr(task.access.victim.model, "gather_path")):
            raise InputError("This attack is for GvG-PointNet++, and the model has no gather vectors. Use pgd.")

    def _aims(self, task: Task) -> Aims:
        """Here an aim is an example's beta."""
        victim = task.access.victim
        if self.objective == "gather":
            return lambda run, rows, _: None if run else np.ones(len(rows), np.float32)
        low, high = (np.full(len(task.inputs), math.log(beta)) for beta in self.betas)

        def next_betas(run: int, rows: np.ndarray, found: np.ndarray) -> np.ndarray | None:
            if run == self.rounds:
                return None
            if run:
                own = task.rows(rows)
                rises = gather_losses(victim, own.apply(found)) > gather_losses(victim, own.inputs)
                middle = (low + high) / 2
                low[rows[rises]], high[rows[~rises]] = middle[rows[rises]], middle[rows[~rises]]
            return np.asarray(np.exp((low + high) / 2)[rows], np.float32)

        return next_betas

    def _gradient_function(self, access: Access, loss: Loss, shape: Sequence[int]) -> Callable[..., Tensors]:
        model = access.victim.model
        forward = model.gather_path(shape, training=False)

        def on_piece(inputs: Tensor, labels: Tensor, betas: Tensor) -> Tensors:
            def objective(watched: Tensor) -> Tensors:
                logits, indicated = forward(watched)
                if self.objective == "gather":
                    return gather_loss(indicated), logits
                return loss(logits, labels) - betas * gather_loss(indicated), logits

            return backend.input_gradient(objective, inputs)

        return lambda *arrays: backend.map_pieces(on_piece, arrays[:3], model.piece_size(shape, fast=True))

    def _loss(self, logits: Tensor, classes: Tensor, aims: Tensor = None) -> Tensor:
        return super()._loss(logits, classes)


def indicated_centres(victim: Victim, clouds: np.ndarray) -> np.ndarray:
    """Where each of a GvG model's local features puts each cloud's centre, `[batch, 128, 3]`."""
    model = victim.model

    def function(points: Tensor) -> Tensors:
        shape = points.shape[1:]
        path = model.gather_path(shape, training=False)
        return backend.map_pieces(path, [points], model.piece_size(shape, fast=True))

    return np.asarray(victim.passes.run_compiled("indicated centres", function, clouds)[1])


def gather_losses(victim: Victim, clouds: np.ndarray) -> np.ndarray:
    return np.asarray(ops.convert_to_numpy(gather_loss(indicated_centres(victim, clouds))))


def attacks_on_the_mask(attack: Attack) -> list[Attack]:
    """Both adaptive attacks, with the steps of a gradient attack. One that only queries has met the mask already."""
    if not isinstance(attack, GradientAttack) or isinstance(attack, GatherPGD):
        return []
    settings: dict[str, Any] = {"steps": attack.steps, "random_start": attack.random_start, "loss": attack.loss}
    if isinstance(attack, PGD):
        settings |= {"step_size": attack.relative_step, "momentum": attack.momentum, "decay": attack.decay}
    return [GatherPGD(objective=objective, **settings) for objective in ("gather", "adv")]
