"""The adaptive attacks on GvG (section 3.2 and Table 2 of the DeepSym paper)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from pc_adv.core import backend
from pc_adv.core.attacks.base import Attack
from pc_adv.core.attacks.gradient import Aims, GradientAttack
from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.backend import Tensor, Tensors
from pc_adv.core.errors import InputError, require_choice, require_count, require_number
from pc_adv.core.losses import LOSSES
from pc_adv.core.victims import Victim
from pc_adv.gvg.gather_vectors import gather_loss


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
    objective: str = "adv"
    rounds: int = 10
    betas: tuple[float, float] = (1e-3, 10.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("objective", self.objective, ("adv", "gather"))
        require_count("rounds", self.rounds)
        for beta in self.betas:
            require_number("betas", beta, positive=True)
        if len(self.betas) != 2 or self.betas[0] > self.betas[1]:
            raise InputError(f"betas must be a lower and then a higher number, not {self.betas}.")
        if self.targets or self.surrogate or self.restarts > 1:
            raise InputError("An attack on GvG's mask takes no targets, restarts or surrogate.")

    def _aims(self, victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> Aims:
        """Here an aim is an example's beta."""
        if not hasattr(victim.model, "gather_path"):
            raise InputError("This attack is for GvG-PointNet++, and the model has no gather vectors. Use pgd.")
        if self.objective == "gather":
            return lambda run, rows, _: None if run else np.ones(len(rows), np.float32)
        low, high = (np.full(len(inputs), math.log(beta)) for beta in self.betas)

        def next_betas(run: int, rows: np.ndarray, found: np.ndarray) -> np.ndarray | None:
            if run == self.rounds:
                return None
            if run:
                rises = gather_losses(victim, found) > gather_losses(victim, inputs[rows])
                middle = (low + high) / 2
                low[rows[rises]], high[rows[~rises]] = middle[rows[rises]], middle[rows[~rises]]
            return np.asarray(np.exp((low + high) / 2)[rows], np.float32)

        return next_betas

    def _gradient_function(self, victim: Victim, shape: Sequence[int]) -> Callable[..., Tensors]:
        model: Any = victim.model
        forward = model.gather_path(shape, training=False)

        def on_piece(inputs: Tensor, labels: Tensor, betas: Tensor) -> Tensors:
            def objective(watched: Tensor) -> Tensors:
                logits, indicated = forward(watched)
                if self.objective == "gather":
                    return gather_loss(indicated), logits
                return LOSSES[self.loss](logits, labels) - betas * gather_loss(indicated), logits

            return backend.input_gradient(objective, inputs)

        return lambda *arrays: backend.map_pieces(on_piece, arrays[:3], model.piece_size(shape, fast=True))

    def _loss(self, logits: Tensor, labels: Tensor, aims: Tensor) -> Tensor:
        return LOSSES[self.loss](logits, labels)


def indicated_centres(victim: Victim, clouds: np.ndarray) -> np.ndarray:
    """Where each of a GvG model's local features puts each cloud's centre, `[batch, 128, 3]`."""
    model: Any = victim.model

    def function(points: Tensor) -> Tensors:
        shape = points.shape[1:]
        return backend.map_pieces(
            model.gather_path(shape, training=False), [points], model.piece_size(shape, fast=True)
        )

    return np.asarray(victim.run_compiled("indicated centres", function, clouds)[1])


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
