"""A first look at a model, which decides how it is attacked."""

from dataclasses import dataclass

import numpy as np

from pc_adv.core.attacks.base import classify
from pc_adv.core.errors import NoGradientError, QueryOnlyError, UndeclaredProbabilitiesError
from pc_adv.core.examples import Examples
from pc_adv.core.victims import Victim

_EXAMPLES = 16


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What a few examples show.

    Attributes:
        had_probabilities: Its scores were declared as logits, but sum to 1.
        randomness: How far two passes differ, as a share of the logits' spread.
        gradients: "exact"; "straight-through" if that revives zero ones; "zero" if nothing does; or "absent".
        surrogates: Its other backward passes.
        extent: The widest range of an input value: the bounds', or else the data's.
    """

    classes: int
    had_probabilities: bool
    randomness: float
    gradients: str
    surrogates: tuple[str, ...]
    extent: float

    @property
    def is_white_box(self) -> bool:
        return self.gradients in ("exact", "straight-through")


def inspect(victim: Victim, examples: Examples, channels: int | None) -> tuple[Victim, Inspection]:
    """The victim as it should be attacked, and why. Only the first `channels` of an input may change."""
    sample = examples.sample(_EXAMPLES)
    inputs, declared = sample.inputs(), victim.outputs
    try:
        classes = victim.scores(inputs).shape[1]
    except UndeclaredProbabilitiesError:
        victim = victim.declared_as("probabilities")
        classes = victim.scores(inputs).shape[1]
    randomness = victim.detect_randomness(inputs)
    classify(
        victim, inputs, np.full(len(inputs), examples.labels.max())
    )  # Refuses a foreign label now, not hours later.
    gradients = _kind_of_gradients(victim.searched, inputs, sample.labels)
    return victim, Inspection(
        classes=classes,
        had_probabilities=victim.outputs != declared,
        randomness=randomness if victim.is_random else 0.0,
        gradients=gradients,
        surrogates=victim.searched.surrogates(inputs) if gradients in ("exact", "straight-through") else (),
        extent=float(np.ptp(victim.bounds or inputs[..., :channels])),
    )


def gradient_faults(
    victim: Victim, inputs: np.ndarray, labels: np.ndarray, straight_through: bool = False
) -> np.ndarray:
    """`[2, batch]`: whose gradient is zero throughout, and whose holds NaN or infinity."""
    try:
        gradient = victim.gradient(inputs, labels, straight_through).reshape(len(inputs), -1)
    except NoGradientError:
        gradient = np.zeros((len(inputs), 1))
    return np.stack([~gradient.any(axis=1), ~np.isfinite(gradient).all(axis=1)])


def _kind_of_gradients(victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> str:
    try:
        zeros = gradient_faults(victim, inputs, labels)[0]
    except QueryOnlyError:
        return "absent"
    if zeros.any() and gradient_faults(victim, inputs, labels, straight_through=True)[0].sum() < zeros.sum():
        return "straight-through"
    return "zero" if zeros.all() else "exact"
