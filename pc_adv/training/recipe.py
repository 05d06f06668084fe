"""Training settings. A domain subclasses them to add its augmentation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import keras
import numpy as np
from keras import ops
from pydantic import Field, InstanceOf

from pc_adv.attacks.pgd import PGD, ShortPGD
from pc_adv.backend import Tensor
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError
from pc_adv.support.plugins import spelling
from pc_adv.support.settings import Amount, Count, Positive, PositiveShare, Settings, Share
from pc_adv.threats.balls import norm_ball
from pc_adv.threats.base import Threat
from pc_adv.training.objectives import OBJECTIVES, Adversarial, Lenient, Objective, Plain, Trades, WorstMargins
from pc_adv.training.optimizers import FusedAdam, RelativeMuon, warmed_cosine
from pc_adv.victims.victim import Victim

# PointNet's schedule moves once in this many examples, and runs for this many epochs.
_STAIR_EXAMPLES, _STAIRCASE_EPOCHS = 200_000, 250


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    """What a run does. A run stores every field, so that it can be repeated after a named recipe has changed.

    Attributes:
        name: The recipe that these settings started from.
        schedule: "cosine" is a linear warm-up over 5% of the steps and a cosine decay to zero, with batch-norm
            momentum 0.9. "staircase" is PointNet's: every 200,000 examples the learning rate falls to 0.7 of
            itself (not below 1e-5) and the momentum moves from 0.5 halfway to 1 (not above 0.99).
            "scaled-staircase" takes all the stairs of 250 epochs, however long the run is.
            "constant" keeps the learning rate.
        weight_decay: Each step shrinks the kernels by this times the learning rate.
        objective: What is minimised. "adversarial" and "plain" follow `epsilon`: the first holds above 0.
        threat: Another threat to train against, in place of the ball of `norm`. Its `amount` is then the `epsilon`.
        more_threats: Further ones. Each threat gets an equal part of every batch.
        balance: How much more often rare classes are drawn: from 0, not at all, to 1, all classes alike.
        epsilon: The training attack's radius; 0 trains plainly.
        steps: The training attack's PGD steps.
        step_size: Their length as a share of epsilon; None is the paper's rule.
        clean_share: The share of the epochs, rounded down, that comes first and has no attack.
        validation_fraction: The share of the training set that is held out.
        keep: "best" keeps the epoch with the highest sum of clean and robust validation accuracy; "last" the last.
        precision: The training attack's, "float32" or "bfloat16". The update is always in float32.
        update: "adam", or "muon", whose step is `muon_gain` times the learning rate of each kernel's initial size.
        smooth: The training attack takes the smooth backward pass, if the model has one.
        sprint: It starts from the clean input and has momentum, and its steps shrink from `step_size` on.
    """

    domain: ClassVar[str]
    muon_gain: ClassVar[float] = 1.0
    named_threats: ClassVar[Mapping[str, Threat]] = {}
    name: str
    epochs: Count
    batch_size: Annotated[int, Field(ge=2)]
    learning_rate: Positive
    schedule: Literal["cosine", "staircase", "scaled-staircase", "constant"]
    weight_decay: Amount
    epsilon: Amount
    norm: Literal["inf", "2"]
    steps: Count
    step_size: Positive | None
    clean_share: Share
    validation_fraction: PositiveShare
    keep: Literal["best", "last"]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    objective: InstanceOf[Objective] = OBJECTIVES["adversarial"]
    threat: InstanceOf[Threat] | None = None
    more_threats: tuple[InstanceOf[Threat], ...] = ()
    balance: Annotated[float, Field(ge=0, le=1)] = 0.0
    precision: Literal["float32", "bfloat16"] = "float32"
    update: Literal["adam", "muon"] = "adam"
    smooth: bool = False
    sprint: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.more_threats, list):
            object.__setattr__(self, "more_threats", tuple(self.more_threats))
        super().__post_init__()
        object.__setattr__(self, "epsilon", self.threat.amount if self.threat else self.epsilon)
        if self.more_threats and not self.epsilon:
            raise InputError("An `epsilon` of 0 trains plainly, so there can be no further threats.")
        if type(self.objective) in (Adversarial, Plain):
            object.__setattr__(self, "objective", Adversarial() if self.epsilon else Plain())
        elif isinstance(self.objective, Trades | Lenient | WorstMargins) and not self.epsilon:
            raise InputError(f"The objective {self.objective.name} needs a threat. Give an `epsilon` above 0.")

    def describe(self) -> dict[str, Any]:
        """As a run stores it. A user's own objective or threat is named as `module:Class`."""
        named = self.named_threats
        threats: dict[str, Any] = {"threat": self.threat and spelling(self.threat, named)}
        threats["more_threats"] = [spelling(own, named) for own in self.more_threats]
        return vars(self) | {"objective": spelling(self.objective, OBJECTIVES), **threats}

    def fitted_to(self, victim: Victim, examples: Examples) -> Self:
        """With each threat as it applies to this model and this data."""
        more = tuple(own.fitted_to(victim, examples) for own in self.more_threats)
        return replace(self, threat=self.threat and self.threat.fitted_to(victim, examples), more_threats=more)

    def threats_for(self, shape: tuple[int, ...]) -> list[Threat]:
        return [self.threat_for(shape), *self.more_threats]

    def tested_threat(self, shape: tuple[int, ...]) -> Threat | None:
        """The first that it trains against and that PGD can search, if any."""
        return next((own for own in self.threats_for(shape) if self.epsilon and own.suits_pgd), None)

    def drawn_for_epoch(self, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The positions of an epoch's examples, shuffled. With `balance`, some come twice and others not at all."""
        order = random.permutation(len(labels))
        if not self.balance:
            return order
        ends = np.cumsum(np.bincount(labels)[labels[order]] ** -self.balance)
        marks = (np.arange(len(labels)) + random.random()) * ends[-1] / len(labels)
        return random.permutation(order[np.searchsorted(ends[:-1], marks)])

    def drawn_for_step(self, positions: np.ndarray, examples: Examples, random: np.random.Generator) -> np.ndarray:
        """A batch's positions, from its share of the epoch's. Of n threats, each gets every n-th."""
        return positions

    def threat_for(self, shape: tuple[int, ...]) -> Threat:
        """The first threat, for examples of this shape."""
        return self.threat or norm_ball(self.norm, self.epsilon)

    def attack(self) -> PGD:
        attack = (ShortPGD if self.sprint else PGD)(steps=self.steps, step_size=self.step_size)
        # A divergence from the clean answer has no gradient at the clean input.
        return replace(attack, random_start=True) if self.objective.attacks_divergence else attack

    def is_attacked(self, epoch: int) -> bool:
        """Whether this epoch, counted from 0, trains on adversarial examples."""
        return self.epsilon > 0 and self.objective.needs_attack and epoch >= self.epochs_in(self.clean_share)

    def epochs_in(self, share: float) -> int:
        """That share of the epochs, rounded down. The last epoch is never in it."""
        return min(math.floor(share * self.epochs + 1e-9), self.epochs - 1)

    def epoch_shape(self, epoch: int, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which this epoch sees an example that is stored as `shape`."""
        return shape

    def loss_options(self, epoch: int) -> dict[str, Any]:
        """This epoch's keyword arguments for a model that brings its own `scores_and_loss`."""
        return {}

    def augment(self, inputs: np.ndarray, epoch: int, step: int, random: np.random.Generator) -> np.ndarray:
        """A training batch in the epoch's shape, for this step of the whole run. The attack comes after this."""
        return inputs

    def augment_within(self, bounds: tuple[float, float] | None, inputs: np.ndarray, *when: Any) -> np.ndarray:
        """`augment` for a model with these input bounds."""
        augmented = self.augment(inputs, *when)
        return augmented if bounds is None else augmented.clip(*bounds)

    def optimizer(self, steps_per_epoch: int) -> keras.optimizers.Optimizer:
        """Muon, or Adam with PointNet's epsilon, on this recipe's schedule."""
        if self.update == "adam":
            return FusedAdam(self.rate_schedule(steps_per_epoch), self.weight_decay)
        scaled = replace(self, learning_rate=self.muon_gain * self.learning_rate)
        return RelativeMuon(scaled.rate_schedule(steps_per_epoch), self.weight_decay / self.muon_gain)

    def rate_schedule(self, steps_per_epoch: int) -> Any:
        """The learning rate, as a Keras optimiser takes it."""
        if self.schedule != "cosine":
            return self.learning_rate if self.schedule == "constant" else _Staircase(self)
        return warmed_cosine(self.learning_rate, self.epochs * steps_per_epoch)

    def norm_momentum(self, step: Tensor) -> Tensor:
        """Batch normalisation's momentum at this optimiser step."""
        if self.schedule.endswith("staircase"):
            return ops.minimum(0.99, 1 - 0.5 * ops.power(0.5, _stairs(self, step)))
        # A plain mean at first, so that even a very short run forgets the statistics' initial values.
        step = ops.cast(step, "float32")
        return ops.minimum(0.9, step / (step + 1))


def _stairs(recipe: Recipe, step: Tensor) -> Tensor:
    stair = _STAIR_EXAMPLES if recipe.schedule == "staircase" else _STAIR_EXAMPLES * recipe.epochs // _STAIRCASE_EPOCHS
    # In two parts, since the count of examples may overflow JAX's 32-bit integers.
    rounds, rest = ops.cast(step, "int32") // stair, ops.cast(step, "int32") % stair
    return ops.cast(rounds * recipe.batch_size + rest * recipe.batch_size // stair, "float32")


class _Staircase(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def __call__(self, step: Tensor) -> Tensor:
        return ops.maximum(self.recipe.learning_rate * ops.power(0.7, _stairs(self.recipe, step)), 1e-5)

    def get_config(self) -> dict[str, float]:
        return {"learning_rate": self.recipe.learning_rate}
