"""The exception that means "the input is at fault", and checks that raise it."""

import math
import re
from collections.abc import Collection
from numbers import Integral, Real


class InputError(ValueError):
    """Bad input. The message names the file or setting, the cause and the cure.

    A setting stands in backticks, as `batch_size` or `up='z'`. A command shows its own flag in that place.
    """


class ServerError(InputError):
    """A server failed us. Whatever was finished before is kept."""


class SeveralOutputsError(InputError):
    """More than one of a model's outputs could hold its scores."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(
            "It is unclear which of the model's outputs holds the scores. "
            f"Add #output=NAME to its name, or give Victim an output, with one of: {', '.join(names)}."
        )
        self.names = names


class NoGradientError(InputError):
    """No differentiable path leads from the model's input to its scores."""


class NotBoundedError(InputError):
    """Nothing can be proven of this model, or under this threat."""


class QueryOnlyError(InputError):
    """The model gives scores and nothing else."""


def require_count(name: str, value: object, minimum: int = 1) -> None:
    """Refuse anything but a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def require_number(name: str, value: object, *, positive: bool = False, below: float = math.inf) -> None:
    """Refuse anything but a finite number in [0, below), or in (0, below) if `positive`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and 0 <= value < below and not (positive and value == 0):  # type: ignore[operator]
        return
    lower = "above 0" if positive else "of at least 0"
    upper = f" and below {below:g}" if math.isfinite(below) else ""
    raise InputError(f"{name} must be a finite number {lower}{upper}, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def first_line(error: BaseException) -> str:
    """A library's error, shortened to fit inside one of our messages."""
    # Keras puts a heading above a layer's own message, and sets that in bold.
    text = re.sub(r"^Exception encountered when calling .*|\x1b\[\d+m", "", str(error))
    lines = text.strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
