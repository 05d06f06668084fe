"""Reasons to doubt an audit's figure. Each check is a function that returns its finding, or None."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pc_adv.evaluation.inspection import Inspection
from pc_adv.evaluation.readings import least_plausible_accuracy
from pc_adv.results.parts import Arrays

_SATURATED_GAP = 80  # Beyond it a float32 softmax gives the other classes nothing, or nearly so.
_NOTABLE_SHARE = 0.02  # Any further attack finds a few more examples by luck.


@dataclass(frozen=True)
class Finding:
    """One warning.

    Attributes:
        code: Its stable name.
        message: What it means for the result.
        weakens_result: Whether the true robust accuracy may be far lower for it. If not, the audit dealt with it.
    """

    code: str
    message: str
    evidence: str
    remedy: str
    weakens_result: bool = True


@dataclass(frozen=True)
class Evidence:
    """What the checks look at: an audit's settings and per-example arrays, and its domain's `usual_mistakes`."""

    inspection: Inspection
    settings: dict[str, Any]
    columns: Arrays
    usual_mistakes: str

    def count(self, flags: np.ndarray) -> str:
        return f"{flags.sum():,} of {len(flags):,} examples"

    @property
    def last_gradient_stage(self) -> int | None:
        stages = self.settings["suite"]["stages"]
        return max((number for number, stage in enumerate(stages) if stage["needs_gradient"]), default=None)


def _is_notable(flags: np.ndarray) -> bool:
    return bool(flags.sum() > max(2, _NOTABLE_SHARE * len(flags)))


def chance_accuracy(seen: Evidence) -> Finding | None:
    right, chance = seen.columns["clean_predictions"] == seen.columns["labels"], 1 / seen.inspection.classes
    if right.mean() >= least_plausible_accuracy(seen.inspection.classes):
        return None
    return Finding(
        "chance-accuracy",
        "Clean accuracy is near chance, so the model is very weak, or the data does not reach it as it expects.",
        f"{seen.count(right)} are right without any attack. Guessing gets {chance:.1%}.",
        f"Check {seen.usual_mistakes}, and the order of the classes (`class_names`).",
        weakens_result=False,
    )


def saturated_logits(seen: Evidence) -> Finding | None:
    gaps = seen.columns["logit_gaps"]
    if np.mean(gaps > _SATURATED_GAP) <= 0.1:
        return None
    model = seen.settings["model"]
    has_logits = model["outputs"] not in ("probabilities", "sigmoids") or "searched_before" in model
    outcome = "The audit's losses ignore that scale." if has_logits else "Probabilities of zero hide the gradient."
    return Finding(
        "saturated-logits",
        f"The model is so sure that its softmax saturates, and a plain cross-entropy attack stalls. {outcome}",
        f"The top logit leads by over {_SATURATED_GAP} on {seen.count(gaps > _SATURATED_GAP)}.",
        "Distrust figures from attacks on the plain softmax." if has_logits else "Audit it without its last softmax.",
        weakens_result=not has_logits,
    )


def zero_gradients(seen: Evidence) -> Finding | None:
    zeros = seen.columns.get("zero_gradients")
    if zeros is None or not (
        zeros.mean() > _NOTABLE_SHARE or seen.inspection.gradients in ("straight-through", "zero")
    ):
        return None
    is_revived = seen.inspection.gradients == "straight-through"
    outcome = " The audit passed gradients straight through its rounding, which is approximate." if is_revived else ""
    return Finding(
        "zero-gradients",
        f"The model hides its gradient, which stops gradient attacks but not attackers.{outcome}",
        f"The gradient is zero throughout on {seen.count(zeros)}.",
        "Audit it without the step that has no gradient too, or give it one through module:function.",
    )


def non_finite_gradients(seen: Evidence) -> Finding | None:
    faulty = seen.columns.get("non_finite_gradients")
    if faulty is None or not faulty.any():
        return None
    return Finding(
        "non-finite-gradients",
        "Some gradients are NaN or infinite. The attacks left those values where they were.",
        f"It happens on {seen.count(faulty)}.",
        "Look for a square root, norm or division at zero, and add a small constant there.",
    )


def randomised(seen: Evidence) -> Finding | None:
    if not seen.inspection.randomness:
        return None
    return Finding(
        "randomised",
        "The model is random. The audit averaged any gradients and took votes, but more passes may find more.",
        f"Two passes over the same inputs differ by up to {seen.inspection.randomness:.2%} of the logits' spread.",
        "Switch dropout off if it is on by mistake. Else try evaluate with more `draws`, and audit it without noise.",
    )


def query_only(seen: Evidence) -> Finding | None:
    if seen.inspection.is_white_box:
        return None
    return Finding(
        "query-only",
        "Only the model's scores could be used, so this result is weak evidence.",
        f"No gradient was available. An example got up to {seen.columns['queries'].max():,} queries.",
        "Audit the model's own file, or give the function a gradient.",
    )


def oblivious(seen: Evidence) -> Finding | None:
    if seen.settings["model"].get("attacker") != "oblivious":
        return None
    return Finding(
        "oblivious",
        "The attacks ignored the model's defence, so this result says nothing about an attacker who knows it.",
        f"The model is defended by {seen.settings['model']['defence']}.",
        "Run the audit without `oblivious`.",
    )


def targeted(seen: Evidence) -> Finding | None:
    if "goal" not in seen.settings:
        return None
    return Finding(
        "targeted",
        "Only one wrong class counted, so the model is less robust than this against an attacker who takes any.",
        f"The goal was {seen.settings['goal']['words']}. Examples of that class could not fall.",
        "Run the audit without a `target`.",
    )


def weak_suite(seen: Evidence) -> Finding | None:
    suite = seen.settings["suite"]
    if not suite["is_weak"]:
        return None
    return Finding(
        "weak-suite",
        "The suite lacks attacks that even the quick audit runs.",
        f"It was {suite['name']}, version {suite['version']}, of which {len(suite['stages'])} stages ran.",
        "Begin your suite with the stages of the quick or the standard one.",
    )


def approximated_gradients(seen: Evidence) -> Finding | None:
    model = seen.settings["model"]
    if not model.get("approximated_gradient") or model["attacker"] == "oblivious":
        return None
    return Finding(
        "approximated-gradients",
        "The defence has no gradient, so the backward pass took it for the identity. A closer match may find more.",
        f"{model['defence']} declares that it is not differentiable.",
        "Write the defence in keras.ops, with a smooth stand-in for the step that has no gradient.",
    )


def black_box_stronger(seen: Evidence) -> Finding | None:
    last = seen.last_gradient_stage
    broken = seen.columns["broken_by"] > (np.inf if last is None else last)
    if not (seen.inspection.gradients == "misleading" or _is_notable(broken)):
        return None
    return Finding(
        "black-box-stronger",
        "A search without gradients beat the gradient attacks, so the model's gradients mislead.",
        f"It broke {seen.count(broken)} that all of them had left.",
        f"Evaluate {seen.settings['attacks'][-1]['title']} with more `queries`.",
    )


def not_converged(seen: Evidence) -> Finding | None:
    longest = seen.last_gradient_stage
    if not longest or not _is_notable(broken := seen.columns["broken_by"] == longest):
        return None
    return Finding(
        "not-converged",
        "More steps were still helping, so a longer attack will probably find more.",
        f"{seen.settings['attacks'][longest]['title']} broke {seen.count(broken)} that all shorter runs had left.",
        "Run the standard suite." if seen.settings["quick"] else "Evaluate with `attack='apgd'` `steps=1000`.",
    )


def large_radius_survivors(seen: Evidence) -> Finding | None:
    radius = seen.settings["curve"]["unbounded_radius"]
    if not radius or not (survivors := np.isinf(seen.columns["broken_at"])).any() or "goal" in seen.settings:
        return None
    return Finding(
        "large-radius-survivors",
        "Some examples hold even when the attacker may replace the whole input, so the attacks fail on this model.",
        f"{seen.count(survivors)} hold at a radius of {radius:.4g}.",
        "Look for a step that masks gradients, and check that the model's answer depends on its input.",
    )


_CHECKS: list[Callable[[Evidence], Finding | None]] = [
    chance_accuracy,
    oblivious,
    targeted,
    weak_suite,
    approximated_gradients,
    query_only,
    zero_gradients,
    non_finite_gradients,
    randomised,
    black_box_stronger,
    not_converged,
    large_radius_survivors,
    saturated_logits,
]


def findings_of(seen: Evidence) -> list[Finding]:
    return [finding for check in _CHECKS if (finding := check(seen))]
