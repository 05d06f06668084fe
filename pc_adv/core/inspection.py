"""A first look at a model, which decides whether to believe it and how it is attacked."""

from dataclasses import dataclass

import numpy as np

from pc_adv.core.attacks.base import classify
from pc_adv.core.errors import InputError, NoGradientError, QueryOnlyError
from pc_adv.core.examples import Examples
from pc_adv.core.gradient_checks import contradicts_differences, points_uphill
from pc_adv.core.results import NO_ANSWER
from pc_adv.core.victims import Victim

_EXAMPLES = 16
_USUAL_DEVIATIONS = 0.5, 20  # Of a trained classifier's logits.
_BATCH_TOLERANCE = 1e-2  # Of the logits' spread. Half precision stays below it.


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """What a few examples show.

    Attributes:
        randomness: How far two passes differ, as a share of the logits' spread.
        gradients: "exact"; "straight-through" if that revives zero ones; "zero" if nothing does; "misleading" if
            they do not point uphill; or "absent".
        surrogates: Its other backward passes.
        extent: The widest range of an input value: the bounds', or else the data's.
        has_blind_spots: Whether some examples have no gradient, whatever is tried.
        has_odd_scale: Whether its logits are so steep or so flat that the cross-entropy weighs the classes badly.
    """

    classes: int
    randomness: float
    gradients: str
    surrogates: tuple[str, ...]
    extent: float
    has_blind_spots: bool = False
    has_odd_scale: bool = False

    @property
    def is_white_box(self) -> bool:
        return self.gradients in ("exact", "straight-through", "misleading")


def inspect(
    victim: Victim, examples: Examples, channels: int | None, batch_size: int, *, with_gradients: bool = True
) -> Inspection:
    """Refuse a model that no figure would describe. Only the first `channels` of an input may change."""
    sample = examples.sample(min(max(batch_size, 2), _EXAMPLES if with_gradients else _EXAMPLES // 4))
    inputs = sample.inputs()
    # With the highest label, so that a foreign one is refused now, and not hours later.
    answers = classify(victim, inputs, np.full(len(inputs), examples.labels.max()))
    if (answers == NO_ANSWER).all():
        raise InputError("The model returns NaN or infinite scores. Check its weights and the inputs' scale.")
    randomness = victim.detect_randomness(inputs)
    if not victim.is_ours:
        _refuse_batch_dependence(victim, inputs)
    inputs, labels = inputs[answers != NO_ANSWER], sample.labels[answers != NO_ANSWER]
    extent = float(np.ptp(victim.bounds or inputs[..., :channels])) or 1.0
    gradients, is_blind = _gradients(victim.searched, inputs, labels, extent) if with_gradients else ("absent", False)
    return Inspection(
        classes=victim.classes,
        randomness=randomness if victim.is_random else 0.0,
        gradients=gradients,
        surrogates=victim.searched.surrogates(inputs) if gradients not in ("absent", "zero") else (),
        extent=extent,
        has_blind_spots=is_blind,
        has_odd_scale=gradients != "absent" and _has_odd_scale(victim, inputs),
    )


def gradient_faults(victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`[2, batch]`: whose gradient is zero throughout, and whose holds NaN or infinity."""
    gradient = _gradient(victim, inputs, labels).reshape(len(inputs), -1)
    return np.stack([~gradient.any(axis=1), ~np.isfinite(gradient).all(axis=1)])


def _refuse_batch_dependence(victim: Victim, inputs: np.ndarray) -> None:
    """Compare the first example's logits among the others with those among copies of itself."""
    passes = 8 if victim.is_random else 1
    mixed, alone = (
        np.nan_to_num([victim.logits(batch)[0] for _ in range(passes)])
        for batch in (inputs, np.repeat(inputs[:1], len(inputs), axis=0))
    )
    noise = np.sqrt(np.mean(mixed.var(axis=0) + alone.var(axis=0)))
    change = np.sqrt(np.mean(np.square(mixed.mean(axis=0) - alone.mean(axis=0))))
    if change > _BATCH_TOLERANCE * max(np.ptp(mixed), np.ptp(alone)) + 2 * noise:
        raise InputError(
            "An example's scores depend on the rest of its batch, so the model is probably in training mode. "
            "Call it with training=False, or after .eval() in PyTorch, and take no statistics over the batch."
        )


def _has_odd_scale(victim: Victim, inputs: np.ndarray) -> bool:
    if victim.outputs == "lengths":  # They are flat by design, and the published attacks take them as they are.
        return False
    low, high = _USUAL_DEVIATIONS
    return victim.classes > 2 and not low < np.median(victim.logits(inputs).std(axis=1)) < high


def _gradient(victim: Victim, inputs: np.ndarray, labels: np.ndarray, straight_through: bool = False) -> np.ndarray:
    try:
        return victim.gradient(inputs, labels, straight_through)
    except NoGradientError:
        return np.zeros_like(inputs)


def _count_blind(gradient: np.ndarray) -> int:
    return int(np.sum(~np.nan_to_num(gradient).reshape(len(gradient), -1).any(axis=1)))


def _gradients(victim: Victim, inputs: np.ndarray, labels: np.ndarray, extent: float) -> tuple[str, bool]:
    """Their kind, and whether any example has none."""
    try:
        kind, gradient = "exact", _gradient(victim, inputs, labels)
    except QueryOnlyError:
        return "absent", True
    if _count_blind(gradient):
        revived = _gradient(victim, inputs, labels, straight_through=True)
        if _count_blind(revived) < _count_blind(gradient):
            kind, gradient = "straight-through", revived
    trial = (victim, inputs, labels, gradient, extent)
    misleads = not victim.is_ours and not points_uphill(*trial)
    if getattr(victim.model, "gradient", None) and (misleads or contradicts_differences(*trial)):
        raise InputError(
            "The model's gradient function disagrees with finite differences of its scores. It must return the "
            "gradient of sum(scores * weights) by the inputs, through all preprocessing. Correct it, or remove it."
        )
    blind = _count_blind(gradient)
    return "zero" if blind == len(inputs) else "misleading" if misleads else kind, blind > 0
