"""What a model takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What is known of a model's inputs and scores. None stands for what is not.

    Attributes:
        shape: One example's, with None for an axis of any length.
        points: The length of an open first axis that the model is meant for.
        sampling: How a longer axis is thinned to that: by its "first" entries, or by the "farthest" apart.
        bounds: The lowest and highest legal input value.
        outputs: What the scores are: "logits", "probabilities", "sigmoids" or capsule "lengths".
        class_names: One for each score.
        classes: Their number. It is 0 until the model has run.
    """

    shape: tuple[int | None, ...] | None = None
    points: int | None = None
    sampling: str | None = None
    bounds: tuple[float, float] | None = None
    outputs: str | None = None
    class_names: Sequence[str] | None = None
    classes: int = 0

    def __post_init__(self) -> None:
        if self.bounds is not None and not self.bounds[0] < self.bounds[1]:
            raise InputError(f"`bounds` must be a lower and then a higher number, not {self.bounds}.")
        for name in ("shape", "bounds", "class_names"):
            object.__setattr__(self, name, tuple(getattr(self, name) or ()) or None)

    @property
    def fixed_length(self) -> int | None:
        """That of an example's first axis, if the model takes no other."""
        return self.shape[0] if self.shape else None

    def checked(self, inputs: np.ndarray) -> np.ndarray:
        """The batch in float32, unless it has the wrong shape, is not finite or lies outside the bounds."""
        inputs = np.asarray(inputs, np.float32)
        expected, shape = self.shape or inputs.shape[1:], inputs.shape[1:]
        if len(expected) != len(shape) or any(own not in (None, got) for own, got in zip(expected, shape, strict=True)):
            raise InputError(f"The model takes examples of shape {expected}, but these have shape {shape}.")
        if not np.isfinite(inputs).all():
            raise InputError("The inputs hold NaN or infinite values. Remove them first.")
        low, high = np.asarray(self.bounds or (-np.inf, np.inf), np.float32)
        if self.bounds and (inputs.min() < low or inputs.max() > high):
            raise InputError(
                f"The inputs range from {inputs.min():g} to {inputs.max():g}, outside the bounds "
                f"{low:g} to {high:g}. Rescale them, or correct the bounds."
            )
        return inputs

    def clip(self, inputs: Tensor) -> Tensor:
        """The nearest inputs inside the bounds."""
        if self.bounds is None:
            return inputs
        return (np.clip if isinstance(inputs, np.ndarray) else ops.clip)(inputs, *self.bounds)
