"""Training settings. A domain subclasses them to add its augmentation."""

import math
from collections.abc import Collection
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.backend import Tensor
from pc_adv.core.errors import require_choice, require_count, require_flag, require_number
from pc_adv.core.precision import PRECISIONS
from pc_adv.core.threats import NormBall, norm_ball
from pc_adv.core.training.attack import Sprint
from pc_adv.core.training.optimizers import FusedAdam, RelativeMuon, warmed_cosine

# PointNet's schedule moves once in this many examples.
_STAIR_EXAMPLES = 200_000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a run does. A run stores every field, so that it can be repeated after a named recipe has changed.

    Attributes:
        name: The recipe that these settings started from.
        schedule: "cosine" is a linear warm-up over 5% of the steps and a cosine decay to zero, with batch-norm
            momentum 0.9. "staircase" is PointNet's: every 200,000 examples the learning rate falls to 0.7 of
            itself (not below 1e-5) and the momentum moves from 0.5 halfway to 1 (not above 0.99).
            "constant" keeps the learning rate.
        weight_decay: Each step shrinks the kernels by this times the learning rate.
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
    name: str
    epochs: int
    batch_size: int
    learning_rate: float
    schedule: str
    weight_decay: float
    epsilon: float
    norm: str
    steps: int
    step_size: float | None
    clean_share: float
    validation_fraction: float
    keep: str
    seed: int
    # A setting that older runs did not store needs the default that they ran with.
    precision: str = "float32"
    update: str = "adam"
    smooth: bool = False
    sprint: bool = False

    def __post_init__(self) -> None:
        require_count("epochs", self.epochs)
        require_count("batch_size", self.batch_size, minimum=2)
        require_count("seed", self.seed, minimum=0)
        require_number("seed", self.seed, below=2**32)
        require_number("learning_rate", self.learning_rate, positive=True)
        require_number("weight_decay", self.weight_decay)
        require_number("clean_share", self.clean_share, below=1)
        require_number("validation_fraction", self.validation_fraction, positive=True, below=1)
        require_choice("schedule", self.schedule, ("cosine", "staircase", "constant"))
        require_choice("keep", self.keep, ("best", "last"))
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("update", self.update, ("adam", "muon"))
        require_flag("smooth", self.smooth)
        require_flag("sprint", self.sprint)
        self.threat()
        self.attack()

    def threat(self, shape: tuple[int, ...] = ()) -> NormBall:
        """The training attack's ball, for examples of this shape."""
        return norm_ball(self.norm, self.epsilon)

    def attack(self) -> PGD:
        return (Sprint if self.sprint else PGD)(steps=self.steps, step_size=self.step_size)

    def is_attacked(self, epoch: int) -> bool:
        """Whether this epoch, counted from 0, trains on adversarial examples."""
        return self.epsilon > 0 and epoch >= self.epochs_in(self.clean_share)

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
            return _Staircase(self) if self.schedule == "staircase" else self.learning_rate
        return warmed_cosine(self.learning_rate, self.epochs * steps_per_epoch)

    def norm_momentum(self, step: Tensor) -> Tensor:
        """Batch normalisation's momentum at this optimiser step."""
        if self.schedule == "staircase":
            return ops.minimum(0.99, 1 - 0.5 * ops.power(0.5, _stairs(self, step)))
        # A plain mean at first, so that even a very short run forgets the statistics' initial values.
        step = ops.cast(step, "float32")
        return ops.minimum(0.9, step / (step + 1))


def later_settings(names: Collection[str]) -> dict[str, Any]:
    """Those of these settings that older runs did not store, with the values that they ran with."""
    kinds: list[type[Recipe]] = [Recipe, *Recipe.__subclasses__()]
    known = (field for kind in kinds for field in fields(kind))
    return {field.name: field.default for field in known if field.name in names and field.default is not MISSING}


def _stairs(recipe: Recipe, step: Tensor) -> Tensor:
    # In two parts, since the count of examples may overflow JAX's 32-bit integers.
    rounds, rest = ops.cast(step, "int32") // _STAIR_EXAMPLES, ops.cast(step, "int32") % _STAIR_EXAMPLES
    return ops.cast(rounds * recipe.batch_size + rest * recipe.batch_size // _STAIR_EXAMPLES, "float32")


class _Staircase(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def __call__(self, step: Tensor) -> Tensor:
        return ops.maximum(self.recipe.learning_rate * ops.power(0.7, _stairs(self.recipe, step)), 1e-5)

    def get_config(self) -> dict[str, float]:
        return {"learning_rate": self.recipe.learning_rate}
