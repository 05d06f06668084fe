"""Reasons to doubt an audit's figure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pc_adv.evaluation.inspection import Inspection
from pc_adv.evaluation.readings import least_plausible_accuracy
from pc_adv.results.descriptions import describe_attack
from pc_adv.results.parts import Arrays
from pc_adv.threats.balls import NORMS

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

    def final_runs(self) -> list[int]:
        """The stages that should have found next to nothing more.

        They are the last gradient attack and, in a ball, each run that has a shorter one of its kind before it and only
        shorter ones after it. Where the exact gradient is masked, the last attack fails however much a smooth or
        adaptive one still finds.
        """
        kinds = dict[tuple[Any, ...], dict[int, int]]()
        in_ball = self.settings["attacks"] if self.settings["threat"].get("norm") in NORMS else ()
        for number, attack in enumerate(in_ball):
            if {"steps", "surrogate", "targets"} <= attack.keys() and "from" not in attack:
                kind = re.sub(r"\d", "", attack["title"]), attack["surrogate"], bool(attack["targets"])
                kinds.setdefault(kind, {})[number] = attack["steps"]
        longer = [
            number
            for runs in kinds.values()
            for number, steps in runs.items()
            if any(own < steps for other, own in runs.items() if other < number)
            and all(own < steps for other, own in runs.items() if other > number)
        ]
        return [*filter(None, [self.last_gradient_stage]), *longer]


def findings_of(seen: Evidence) -> list[Finding]:
    """What the figure leaves out comes first, and then the signs that the attacks fell short."""
    return [finding for check in (_scope, _gradients, _outcomes, _saturation) for finding in check(seen)]


def _is_notable(flags: np.ndarray) -> bool:
    return bool(flags.sum() > max(2, _NOTABLE_SHARE * len(flags)))


def _scope(seen: Evidence) -> Iterator[Finding]:
    """Whether the audit asked the question that its reader will take it to answer."""
    model, suite, classes = seen.settings["model"], seen.settings["suite"], seen.inspection.classes
    right = seen.columns["clean_predictions"] == seen.columns["labels"]
    if right.mean() < least_plausible_accuracy(classes):
        yield Finding(
            "chance-accuracy",
            "Clean accuracy is near chance, so the model is very weak, or the data does not reach it as it expects.",
            f"{seen.count(right)} are right without any attack. Guessing gets {1 / classes:.1%}.",
            f"Check {seen.usual_mistakes}, and the order of the classes (`class_names`).",
            weakens_result=False,
        )
    if model.get("attacker") == "oblivious":
        yield Finding(
            "oblivious",
            "The attacks ignored the model's defence, so this result says nothing about an attacker who knows it.",
            f"The model is defended by {model['defence']}.",
            "Run the audit without `oblivious`.",
        )
    if "goal" in seen.settings:
        yield Finding(
            "targeted",
            "Only one wrong class counted, so the model is less robust than this against an attacker who takes any.",
            f"The goal was {seen.settings['goal']['words']}. Examples of that class could not fall.",
            "Run the audit without a `target`.",
        )
    if suite["is_weak"]:
        yield Finding(
            "weak-suite",
            "The suite lacks attacks that even the quick audit runs.",
            f"It was {suite['name']}, version {suite['version']}, of which {len(suite['stages'])} stages ran.",
            "Begin your suite with the stages of the quick or the standard one.",
        )


def _gradients(seen: Evidence) -> Iterator[Finding]:
    """Whether the attacks had a gradient to follow."""
    model, kind, columns = seen.settings["model"], seen.inspection.gradients, seen.columns
    if model.get("approximated_gradient") and model["attacker"] != "oblivious":
        yield Finding(
            "approximated-gradients",
            "The defence has no gradient, so the backward pass took it for the identity. A closer match may find more.",
            f"{model['defence']} declares that it is not differentiable.",
            "Write the defence in keras.ops, with a smooth stand-in for the step that has no gradient.",
        )
    if not (seen.inspection.is_white_box or seen.settings.get("is_swept")):
        transfers = sum("from" in attack for attack in seen.settings["attacks"])
        yield Finding(
            "query-only",
            "The model's own gradient could not be used, so this result is weak evidence.",
            f"An example got up to {columns['queries'].max():,} queries, and {transfers or 'no'} transfer attacks.",
            "Audit the model in a form that has a gradient, or give that as `surrogate`.",
        )
    if kind in ("straight-through", "zero") or np.mean(columns.get("zero_gradients", 0)) > _NOTABLE_SHARE:
        revived = "" if kind != "straight-through" else " The audit passed it straight through, which is approximate."
        yield Finding(
            "zero-gradients",
            f"The model hides its gradient, which stops gradient attacks but not attackers.{revived}",
            f"The gradient is zero throughout on {seen.count(columns['zero_gradients'])}.",
            "Audit it without the step that has no gradient too, or give it one through module:function.",
        )
    if np.any(columns.get("non_finite_gradients", False)):
        yield Finding(
            "non-finite-gradients",
            "Some gradients are NaN or infinite. The attacks left those values where they were.",
            f"It happens on {seen.count(columns['non_finite_gradients'])}.",
            "Look for a square root, norm or division at zero, and add a small constant there.",
        )
    if randomness := seen.inspection.randomness:
        yield Finding(
            "randomised",
            "The model is random. The audit averaged any gradients and took votes, but more passes may find more.",
            f"Two passes over the same inputs differ by up to {randomness:.2%} of the logits' spread.",
            "Switch off any dropout left on by mistake. Else evaluate with more `draws`, and audit it without noise.",
        )


def _outcomes(seen: Evidence) -> Iterator[Finding]:
    """Whether it looks wrong which attacks broke which examples."""
    settings, broken_by, last = seen.settings, seen.columns["broken_by"], seen.last_gradient_stage
    broken = broken_by > (np.inf if last is None else last)
    if _is_notable(broken) or seen.inspection.gradients == "misleading":
        yield Finding(
            "black-box-stronger",
            "A search without gradients beat the gradient attacks, so the model's gradients mislead.",
            f"It broke {seen.count(broken)} that all of them had left.",
            f"Evaluate {settings['attacks'][-1]['title']} with more `queries`.",
        )
    final = max(seen.final_runs(), key=lambda number: np.sum(broken_by == number), default=None)
    if final and _is_notable(broken := broken_by == final):
        attack = settings["attacks"][final]
        longer = f"Evaluate with `attack='{attack.get('surrogate') or 'apgd'}'` `steps=1000`."
        yield Finding(
            "not-converged",
            "More steps were still helping, so a longer attack will probably find more.",
            f"{describe_attack(attack)} broke {seen.count(broken)} that all earlier runs had left.",
            "Run the standard suite." if settings["quick"] else longer,
        )
    radius = settings["curve"]["unbounded_radius"]
    if radius and "goal" not in settings and (survivors := np.isinf(seen.columns["broken_at"])).any():
        yield Finding(
            "large-radius-survivors",
            "Some examples hold even when the attacker may replace the whole input, so the attacks fail on this model.",
            f"{seen.count(survivors)} hold at a radius of {radius:.4g}.",
            "Look for a step that masks gradients, and check that the model's answer depends on its input.",
        )


def _saturation(seen: Evidence) -> Iterator[Finding]:
    model, is_saturated = seen.settings["model"], seen.columns["logit_gaps"] > _SATURATED_GAP
    has_logits = model["outputs"] not in ("probabilities", "sigmoids") or "searched_before" in model
    outcome = "The audit's losses ignore that scale." if has_logits else "Probabilities of zero hide the gradient."
    if is_saturated.mean() > 0.1:
        yield Finding(
            "saturated-logits",
            f"The model is so sure that its softmax saturates, and a plain cross-entropy attack stalls. {outcome}",
            f"The top logit leads by over {_SATURATED_GAP} on {seen.count(is_saturated)}.",
            "Distrust attacks on the plain softmax." if has_logits else "Audit it without its last softmax.",
            weakens_result=not has_logits,
        )
