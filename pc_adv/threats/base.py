"""The threat interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, require_number
from pc_adv.support.settings import Plugin


@dataclass(frozen=True)
class Threat(Plugin, ABC):
    """What an attacker may do to an input. The attacks search its *parameters*, such as a shift or three angles.

    A subclass is a frozen dataclass with a field `epsilon` and the four methods `start`, `apply`, `project` and
    `size`. They take batches, are written in `keras.ops`, and must not depend on the batch's length. Parameters are
    one float32 array, `[batch, ...]`, in the units of `epsilon`.

    Attributes:
        name: What results call it. By default the class's name.
        epsilon: The largest `size` that is allowed. A larger one must allow all that a smaller one does.
        is_differentiable: Whether `apply` has a gradient. If not, the methods may use NumPy, and only score-based
            attacks run.
        is_continuous: False for a threat that no general search can serve, and that comes with its own attacks.
        is_worst_case: False for changes that chance makes, and that no attacker searches.
        graded_by: The field that a size after its name sets, and that a severity curve varies.
        size_title: What that curve calls it.
    """

    is_differentiable: ClassVar[bool] = True
    is_continuous: ClassVar[bool] = True
    is_worst_case: ClassVar[bool] = True
    graded_by: ClassVar[str] = "epsilon"
    size_title: ClassVar[str] = "epsilon"

    if TYPE_CHECKING:

        @property
        def epsilon(self) -> float: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_continuous:
            require_number(f"{self.name}'s field `epsilon`", asdict(self).get("epsilon"))

    @abstractmethod
    def start(self, clean: Tensor) -> Tensor:
        """The parameters that change nothing."""

    @abstractmethod
    def apply(self, clean: Tensor, parameters: Tensor) -> Tensor:
        """The changed inputs. They are then clipped to the model's bounds."""

    @abstractmethod
    def project(self, clean: Tensor, parameters: Tensor) -> Tensor:
        """The nearest parameters that are allowed."""

    @abstractmethod
    def size(self, clean: Tensor, parameters: Tensor) -> Tensor:
        """How large each example's change is, `[batch]`."""

    @property
    def amount(self) -> float:
        """The value of the field that it is `graded_by`."""
        return float(getattr(self, self.graded_by, 1))

    @property
    def suits_pgd(self) -> bool:
        return self.is_continuous and self.is_differentiable

    @property
    def row_changes(self) -> tuple[int, int] | None:
        """If all that it does is to add and to drop rows, such as points: at most how many of each. Proofs trust it."""
        return None

    def resized(self, amount: float) -> Self:
        """The same threat with another `amount`. A count is rounded."""
        is_count = next((get_args(own.type)[:1] == (int,) for own in fields(self) if own.name == self.graded_by), False)
        return replace(self, **{self.graded_by: round(amount) if is_count else amount})

    def fitted_to(self, victim: Any, examples: Examples) -> Self:
        """With what it must know of this model and this data, such as the vertical axis or the range of values."""
        return self

    def direction(self, gradient: Tensor) -> Tensor:
        """The step of size 1 that gains most along a gradient. The default suits a limit on each parameter alone."""
        return ops.sign(gradient)

    def even_share(self, count: int) -> float:
        """How far each of `count` parameters may move if all move equally."""
        return self.epsilon

    def random_start(self, clean: Tensor, seeds: Tensor) -> Tensor:
        """Allowed parameters at random. Each example's depend only on its own seed, `[batch, 2]` in int32."""
        start = ops.convert_to_tensor(self.start(clean), "float32")
        noise = ops.map(lambda seed: backend.random_uniform(start.shape[1:], seed, -1.0, 1.0), seeds)
        moved = start + self.epsilon * noise
        return self.project(clean, moved if self.is_differentiable else np.asarray(moved))

    def drawn(self, clean: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Inputs of the same shape, changed at random. Training takes them where the threat has no gradient."""
        start = np.asarray(self.start(clean), np.float32)
        moved = start + self.epsilon * random.uniform(-1, 1, start.shape).astype(np.float32)
        return np.asarray(self.apply(clean, self.project(clean, moved)))

    def stepped(self, clean: Tensor, gradient: Tensor) -> Tensor:
        """If it is not continuous: the worst inputs that one gradient of the loss points to, for training."""
        raise InputError(f"No model can be trained against {self}.")

    def classify(self, predict: Callable[[np.ndarray], np.ndarray], changed: np.ndarray, shape: Any) -> np.ndarray:
        """The labels of changed inputs, for a model that declares this `shape` of an example, or None."""
        return predict(changed)

    def __str__(self) -> str:
        """The threat in a few words, for titles and tables."""
        return f"{self.name} up to {self.epsilon:.4g}"

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"words": str(self)}
