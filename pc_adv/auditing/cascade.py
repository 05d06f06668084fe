"""A suite as it applies to one model and one threat, and running that on one batch."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pc_adv.attacks.base import Attack
from pc_adv.attacks.goals import Goal
from pc_adv.attacks.pgd import ANNEALED
from pc_adv.attacks.running import MISCLASSIFIED, UNBROKEN, Outcome, adaptive_attacks, attack_in_turn, make_task
from pc_adv.attacks.tasks import Task
from pc_adv.attacks.transfer import Surrogate, Transfer
from pc_adv.auditing.domains import Domain, OtherThreats
from pc_adv.auditing.suites import NAMES, Stage, Suite
from pc_adv.certification.proofs import proven
from pc_adv.data.examples import Examples
from pc_adv.evaluation.batches import as_arrays
from pc_adv.evaluation.inspection import Inspection, gradient_faults
from pc_adv.evaluation.rounding import rounded_predictions
from pc_adv.results.descriptions import describe_attack
from pc_adv.results.parts import Arrays
from pc_adv.support.errors import InputError, NotBoundedError
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat
from pc_adv.threats.guided import GuidedThreat, SweptThreat
from pc_adv.victims.victim import Victim

_SMALLER, _LARGER = (0.5, 0.25), (2.0, 4.0)  # The curve's other radii, in epsilons.


class Cascade:
    """An audit's attacks.

    Args:
        sample: A task of a few examples, on which the attacks say whether they can run.
        surrogates: The models that its attacks may transfer from.
        brief: Leave out the other threats and the curve. Neither changes the main figure.

    Attributes:
        stages: Those of the suite that can run, with the settings that suit the model.
        skipped: The others, each with its reason.
        skips: Whether any stage spares the examples that are far from falling.
        no_proof: Why nothing can be certified, or None if it can.
        curve_attack: The one short attack at the curve's other radii.
        unbounded_radius: For a ball, one that lets any input become any other. Nothing should survive it.
    """

    def __init__(
        self,
        domain: Domain,
        suite: Suite,
        victim: Victim,
        seen: Inspection,
        sample: Task,
        surrogates: Sequence[Surrogate] = (),
        brief: bool = False,
    ) -> None:
        self.victim, self.seen, self.threat, self._sample = victim, seen, sample.threat, sample
        self._surrogates = surrogates
        self.suite, threat, quick = suite, sample.threat, suite.is_quick
        is_plain = seen.gradients == "exact" and not (seen.is_doubtful or seen.randomness or victim.abilities.defence)
        self._may_skip = is_plain and isinstance(threat, NormBall)
        self.stages, self.skipped = self._runnable(suite)
        if not self.stages:
            reasons = " ".join(dict.fromkeys(row["reason"] for row in self.skipped))
            raise InputError(f"No attack of the suite {suite.name} can run. {reasons}")
        if suite.name in NAMES and suite != domain.suite(suite.name):
            raise InputError(f"The name {suite.name} belongs to a built-in suite. Give your own suite another.")
        self.no_proof: str | None = None
        try:
            proven(victim, threat, sample.inputs, sample.labels)
        except NotBoundedError as error:
            self.no_proof = str(error)
        own = {stage.attack for stage in self.stages}
        self.is_weak = not own >= {stage.attack for stage in self._runnable(domain.suite("quick"))[0]}
        search = replace(domain.fallbacks(threat)[0], queries=200 if quick else 1000)
        smooth = "smooth" if "smooth" in seen.surrogates else None
        short = self._suited(replace(ANNEALED, steps=10 if quick else 30, surrogate=smooth))
        self.curve_attack = short if seen.is_white_box else search
        if isinstance(threat, GuidedThreat) or not threat.is_continuous:  # The general ones would fall far short.
            self.curve_attack = self.stages[0].attack
        self._after_rounding = self._suited(ANNEALED) if seen.is_white_box else search
        transfers = [stage.attack for stage in self.stages if isinstance(stage.attack, Transfer)]
        self._before_curve: list[Attack] = [*transfers[: len(surrogates)]] if seen.is_doubtful else []
        if not threat.is_continuous:  # Saliency alone leaves a curve over dropped points nearly flat.
            self._before_curve += [stage.attack for stage in self.stages[1:2]]
        self._resized = self._other_radii((1.0,) if brief else (*_SMALLER, 1.0, *_LARGER))
        self.unbounded_radius: float | None = None
        if isinstance(threat, NormBall):
            free_values = math.prod(sample.inputs[0][..., sample.free_channels].shape)
            spanning = seen.extent * threat.epsilon / threat.even_share(free_values)
            self.unbounded_radius = max(spanning, 2 * max(_LARGER) * threat.epsilon)
        has_others = seen.is_white_box and not brief
        others = domain.other_threats(victim, sample.inputs.shape[1:], threat, quick) if has_others else {}
        self.skips = any(stage.reach for stage in self.stages)
        self.other_threats: OtherThreats = {
            name: ([Stage(self._suited(own.attack), reach=own.reach if self.skips else None) for own in stages], other)
            for name, (stages, other) in others.items()
        }

    def describe(self) -> dict[str, Any]:
        stages = [
            {"name": stage.name, "needs_gradient": stage.attack.needs_gradient}
            | ({"reach": stage.reach._asdict()} if stage.reach else {})
            for stage in self.stages
        ]
        suite = {"name": self.suite.name, "version": self.suite.version, "stages": stages, "skipped": self.skipped}
        others, field = self.other_threats.items(), self.threat.graded_by
        graded = {} if field == "epsilon" else {"graded_by": field}
        radii = {"radii": sorted(self._resized), **graded, "unbounded_radius": self.unbounded_radius}
        return {
            "threat": self.threat.describe(),
            "suite": suite | {"is_weak": self.is_weak},
            "attacks": [stage.attack.describe() for stage in self.stages],
            "curve": {"attack": self.curve_attack.describe(), **radii},
            "other_threats": {
                name: {"attack": first.attack.describe(), "then": [own.attack.describe() for own in rest]}
                | {"threat": other.describe()}
                for name, ((first, *rest), other) in others
            },
            "quick": self.suite.is_quick,
        } | ({"is_swept": True} if isinstance(self.threat, SweptThreat) else {})

    def measure(self, goal: Goal | None, seed: int, batch: Examples) -> Arrays:
        """Everything that the report needs to know of these examples."""
        victim = self.victim
        task, clean = make_task(victim, self.threat, batch.inputs(), batch.labels, goal, seed, batch.indices)
        proofs = {} if self.no_proof else {"certified": proven(victim, self.threat, task.inputs, task.labels)}
        worst = self._run(self.stages, task, clean, proofs.get("certified", False))
        arrays = as_arrays(worst) | proofs | {"broken_by": worst.broken_by, "stage_seconds": worst.seconds[None]}
        arrays["tried"] = worst.tried
        arrays |= rounded_predictions(self._after_rounding, victim, task, worst)
        if self._resized:
            arrays["broken_at"] = self._smallest_radii(task, worst.broken_by)
        for name, (stages, threat) in self.other_threats.items():
            outcome = self._run(stages, replace(task, threat=threat), clean)
            arrays |= {f"predictions_{name}": outcome.predictions, f"adversarial_inputs_{name}": outcome.adversarial}
        arrays["logit_gaps"] = np.diff(np.sort(victim.logits(task.inputs), axis=1)[:, -2:], axis=1)[:, 0]
        if self.seen.gradients != "absent":
            arrays["zero_gradients"], arrays["non_finite_gradients"] = gradient_faults(task)
        return arrays

    def _run(self, stages: list[Stage], task: Task, clean: np.ndarray, proofs: np.ndarray | bool = False) -> Outcome:
        attacks, streams, reaches = zip(*((stage.attack, stage.stream, stage.reach) for stage in stages), strict=True)
        return attack_in_turn(attacks, self.victim, task, clean, streams, proofs, reaches)

    def _suited(self, attack: Attack) -> Attack:
        return attack.suited_to(self.seen.classes, straight_through=self.seen.gradients == "straight-through")

    def _runnable(self, suite: Suite) -> tuple[list[Stage], list[dict[str, str]]]:
        stages, skipped = [], []
        for stage in (own for own in cast(Sequence[Stage], suite.stages) if own.when(self.seen, self.threat)):
            attacks, obstacle = self._attacks_of(stage)
            for attack in attacks:
                try:
                    if obstacle:
                        raise InputError(obstacle)
                    attack.check(self._sample)
                    stages.append(Stage(attack, stage.name, reach=stage.reach if self._may_skip else None))
                except InputError as error:
                    title = stage.name or describe_attack(attack.describe())
                    title = "Transfer" if stage.transfers and obstacle else title
                    skipped.append({"attack": title, "reason": str(error)})
        return list(dict.fromkeys(stages)), [row for number, row in enumerate(skipped) if row not in skipped[:number]]

    def _attacks_of(self, stage: Stage) -> tuple[list[Attack], str | None]:
        """Those that a stage stands for on this model, and why they cannot run, if that is known already."""
        attack: Any = stage.attack
        if stage.transfers and self._surrogates:
            transfers = (Transfer.of(attack, source, self._sample) for source in self._surrogates)
            return [own for own in transfers if own], None
        if stage.transfers:
            return [attack] * self.seen.is_doubtful, "No shipped model knows these classes. Give a `surrogate`."
        if attack.needs_gradient and not self.seen.is_white_box:
            reason = f"There is no usable gradient. {self.victim.abilities.no_gradient}".strip()
            return [self._suited(attack)] * (not stage.aims_at_defence), reason
        aimed = adaptive_attacks(attack, self.victim) if stage.aims_at_defence else [attack]
        return list(map(self._suited, aimed)), None

    def _other_radii(self, shares: Sequence[float]) -> dict[float, Threat]:
        """The threat at each of the curve's radii that it accepts."""
        resized = {}
        for share in shares if hasattr(self.threat, self.threat.graded_by) else ():
            with suppress(InputError):
                replace(self._sample, threat=(own := self.threat.resized(self.threat.amount * share))).start()
                resized[own.amount] = own
        return resized

    def _smallest_radii(self, task: Task, broken_by: np.ndarray) -> np.ndarray:
        """The smallest radius tried at which each example falls: 0 if it is wrong anyway, infinity if it never does."""
        epsilon = self.threat.amount
        radii = np.select([broken_by == MISCLASSIFIED, broken_by == UNBROKEN], [0, np.inf], epsilon)

        def try_radius(threat: Threat, where: float, *attacks: Attack) -> None:
            if len(rows := np.flatnonzero(radii == where)):
                own = replace(task.rows(rows), threat=threat)
                outcome = attack_in_turn(
                    [*self._before_curve, self.curve_attack, *attacks], self.victim, own, own.labels
                )
                radii[rows[outcome.success]] = threat.amount

        above = epsilon
        for radius, threat in self._resized.items():
            if radius != epsilon:
                try_radius(threat, above if radius < epsilon else np.inf)
            above = radius
        if self.unbounded_radius:  # A survivor is evidence of masked gradients only if the whole suite fails too.
            unbounded = replace(cast(NormBall, self.threat), epsilon=self.unbounded_radius)
            try_radius(unbounded, np.inf, *(stage.attack for stage in self.stages))
        return radii
