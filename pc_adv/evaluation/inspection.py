"""A first look at a model, which decides whether to believe it and how it is attacked."""

from dataclasses import dataclass

import numpy as np

from pc_adv.attacks.access import Access
from pc_adv.attacks.running import classify, make_task
from pc_adv.attacks.tasks import Task
from pc_adv.data.examples import Examples
from pc_adv.evaluation.gradient_checks import contradicts_differences, points_uphill
from pc_adv.results.result import NO_ANSWER
from pc_adv.support.errors import InputError, NoGradientError
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat
from pc_adv.threats.guided import GuidedThreat
from pc_adv.victims.victim import Victim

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

    @property
    def is_doubtful(self) -> bool:
        """Whether attacks that need no gradient must make up for those that do."""
        return not self.is_white_box or self.has_blind_spots or self.gradients == "misleading"


def inspect(
    victim: Victim, examples: Examples, threat: Threat | None, batch_size: int, *, with_gradients: bool = True
) -> Inspection:
    """Refuse a model that no figure would describe. Gradients are those that an attack under `threat` would get."""
    sample = examples.sample(min(max(batch_size, 2), _EXAMPLES if with_gradients else _EXAMPLES // 4))
    inputs = sample.inputs()
    # With the highest label, so that a foreign one is refused now, and not hours later.
    answers = classify(victim, inputs, np.full(len(inputs), examples.labels.max()))
    if (answers == NO_ANSWER).all():
        raise InputError("The model returns NaN or infinite scores. Check its weights and the inputs' scale.")
    randomness = victim.passes.detect_randomness(inputs)
    if not victim.abilities.is_ours:
        _refuse_batch_dependence(victim, inputs)
    inputs, labels = inputs[answers != NO_ANSWER], sample.labels[answers != NO_ANSWER]
    extent = float(np.ptp(victim.spec.bounds or inputs[..., : getattr(threat, "channels", None)])) or 1.0
    gradients, is_blind = "absent", False
    if with_gradients and threat and (threat.is_differentiable or not threat.is_continuous):
        gradients, is_blind = _gradients(make_task(victim, threat, inputs, labels)[0], extent)
    return Inspection(
        classes=victim.spec.classes,
        randomness=randomness if victim.abilities.is_random else 0.0,
        gradients=gradients,
        surrogates=Access(victim).surrogates(examples.shape) if gradients not in ("absent", "zero") else (),
        extent=extent,
        has_blind_spots=is_blind,
        has_odd_scale=gradients != "absent" and _has_odd_scale(victim, inputs),
    )


def gradient_faults(task: Task, straight_through: bool = False) -> np.ndarray:
    """`[2, batch]`: whose gradient by the threat's parameters is zero throughout, and whose holds NaN or infinity."""
    # Another threat's gradient may well vanish where it changes nothing, and its attacks start elsewhere.
    is_own = task.threat.is_continuous and not isinstance(task.threat, NormBall | GuidedThreat)
    try:
        by_inputs = _gradient(task, straight_through)
        gradient = task.gradient(task.random_start(), straight_through=straight_through) if is_own else by_inputs
    except NoGradientError:
        gradient = by_inputs = np.zeros_like(task.inputs)
    by_inputs, gradient = (values.reshape(len(values), -1) for values in (by_inputs, gradient))
    return np.stack([~np.nan_to_num(gradient).any(axis=1), ~np.isfinite(by_inputs).all(axis=1)])


def _refuse_batch_dependence(victim: Victim, inputs: np.ndarray) -> None:
    """Compare the first example's logits among the others with those among copies of itself."""
    passes = 8 if victim.abilities.is_random else 1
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
    if victim.spec.outputs == "lengths":  # They are flat by design, and the published attacks take them as they are.
        return False
    low, high = _USUAL_DEVIATIONS
    return victim.spec.classes > 2 and not low < np.median(victim.logits(inputs).std(axis=1)) < high


def _gradient(task: Task, straight_through: bool) -> np.ndarray:
    return task.access.gradient(task.inputs, task.labels, straight_through)


def _gradients(task: Task, extent: float) -> tuple[str, bool]:
    """Their kind, and whether any example has none."""
    victim = task.access.victim
    if not victim.abilities.gradient:
        return "absent", True
    kind, blind = "exact", gradient_faults(task)[0].sum()
    if blind and (revived := gradient_faults(task, straight_through=True)[0].sum()) < blind:
        kind, blind = "straight-through", revived
    misleads, is_hand_written = False, getattr(victim.passes.adapter, "gradient", None)
    if not victim.abilities.is_ours and (blind < len(task.labels) or is_hand_written):
        trial = (victim, task.inputs, task.labels, _gradient(task, kind == "straight-through"), extent)
        misleads = not points_uphill(*trial)
        if is_hand_written and (misleads or contradicts_differences(*trial)):
            raise InputError(
                "The model's gradient function disagrees with finite differences of its scores. It must return the "
                "gradient of sum(scores * weights) by the inputs, through all preprocessing. Correct it, or remove it."
            )
    return "zero" if blind == len(task.labels) else "misleading" if misleads else kind, bool(blind)
