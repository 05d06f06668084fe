"""Which attacks an audit runs, and running them on one batch."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pc_adv.core.attacks.adaptive import further_attacks
from pc_adv.core.attacks.apgd import APGD
from pc_adv.core.attacks.base import Attack, Outcome, attack_classified, classify, example_seeds
from pc_adv.core.attacks.estimation import SPSA
from pc_adv.core.attacks.pgd import ANNEALED, PGD
from pc_adv.core.domains import Domain, OtherThreats
from pc_adv.core.evaluation import as_arrays
from pc_adv.core.examples import Examples
from pc_adv.core.inspection import Inspection, gradient_faults
from pc_adv.core.parts import Arrays
from pc_adv.core.rounding import Rounding
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim

_SMALLER, _LARGER = (0.5, 0.25), (2.0, 4.0)  # The curve's other radii, in epsilons.
MISCLASSIFIED, UNBROKEN = -1, -2  # In `broken_by`, which otherwise holds a stage's number.


@dataclass(frozen=True)
class Cascade:
    """An audit's attacks.

    Attributes:
        stages: In order. The last gradient attack is the longest, and the score-based ones follow it.
        scout: The attack at the curve's other radii.
        vast_radius: One that lets any input become any other, at which nothing should survive.
        rounding: For images, what finds out which attacks survive being saved.
    """

    threat: NormBall
    stages: Sequence[Attack]
    scout: Attack
    vast_radius: float
    other_threats: OtherThreats
    rounding: Rounding | None

    @property
    def radii(self) -> list[float]:
        return sorted(self.threat.epsilon * share for share in (*_SMALLER, 1.0, *_LARGER))

    def describe(self) -> dict[str, Any]:
        others = self.other_threats.items()
        return {
            "threat": self.threat.describe(),
            "attacks": [attack.describe() for attack in self.stages],
            "curve": {"attack": self.scout.describe(), "radii": self.radii, "vast_radius": self.vast_radius},
            "other_threats": {name: {"attack": a.describe(), "threat": t.describe()} for name, (a, t) in others},
        }

    def measure(self, victim: Victim, inspection: Inspection, seed: int, batch: Examples) -> Arrays:
        """Everything that the report needs to know of these examples."""
        inputs, labels = batch.inputs(), batch.labels
        seeds, clean = example_seeds(seed, batch.indices), classify(victim, inputs, labels)

        def run(attack: Attack, threat: Threat, rows: np.ndarray) -> Outcome:
            # With the seeds of `evaluate`, so that no stage can do better there, or in a quick audit, than here.
            return attack_classified(attack, victim, threat, inputs[rows], labels[rows], seeds[rows], clean[rows])

        everything = np.arange(len(batch))
        arrays = self._worst_case(partial(run, threat=self.threat), inputs, clean, clean == labels)
        if self.rounding:
            found = arrays["adversarial_inputs"], arrays["adversarial_predictions"]
            arrays["rounded_predictions"] = self.rounding.predictions(inputs, labels, seeds, *found)
        arrays["broken_at"] = self._smallest_radii(run, arrays["broken_by"])
        for name, (attack, threat) in self.other_threats.items():
            outcome = run(attack, threat, everything)
            arrays |= {f"predictions_{name}": outcome.predictions, f"adversarial_inputs_{name}": outcome.adversarial}
        top_two = np.sort(victim.logits(inputs), axis=1)[:, -2:]
        arrays["logit_gaps"] = top_two[:, 1] - top_two[:, 0]
        if inspection.gradients != "absent":
            arrays["zero_gradients"], arrays["non_finite_gradients"] = gradient_faults(victim.searched, inputs, labels)
        return arrays

    def _worst_case(self, run: Any, inputs: np.ndarray, clean: np.ndarray, is_right: np.ndarray) -> Arrays:
        """Each stage attacks only what all before it have left. An example that holds keeps the first one's try."""
        zeros = np.zeros(len(inputs), np.int64)
        worst = Outcome(inputs.copy(), clean, clean.copy(), ~is_right, zeros.astype(np.float32), zeros)
        broken_by, seconds = np.where(is_right, UNBROKEN, MISCLASSIFIED), np.zeros((1, len(self.stages)))
        for number, attack in enumerate(self.stages):
            rows, started = np.flatnonzero(broken_by == UNBROKEN), time.perf_counter()
            if len(rows) == 0:
                break
            outcome = run(attack, rows=rows)
            kept = outcome.success | (number == 0)
            for name in ("adversarial", "predictions", "distances"):
                getattr(worst, name)[rows[kept]] = getattr(outcome, name)[kept]
            worst.queries[rows] += outcome.queries
            broken_by[rows[outcome.success]], seconds[0, number] = number, time.perf_counter() - started
        return as_arrays(worst) | {"broken_by": broken_by, "stage_seconds": seconds}

    def _smallest_radii(self, run: Any, broken_by: np.ndarray) -> np.ndarray:
        """The smallest radius tried at which each example falls: 0 if it is wrong anyway, infinity if it never does."""
        epsilon = self.threat.epsilon
        radii = np.select([broken_by == MISCLASSIFIED, broken_by == UNBROKEN], [0, np.inf], epsilon)

        def try_radius(radius: float, where: float, attack: Attack = self.scout) -> None:
            if len(rows := np.flatnonzero(radii == where)):
                radii[rows[run(attack, replace(self.threat, epsilon=radius), rows).success]] = radius

        for share, above in zip(_SMALLER, (1.0, *_SMALLER), strict=False):
            try_radius(share * epsilon, above * epsilon)
        for radius in (*(share * epsilon for share in _LARGER), self.vast_radius):
            try_radius(radius, np.inf)
        for attack in self.stages:  # The scout is weak. A survivor is evidence of masking only if these fail too.
            try_radius(self.vast_radius, np.inf, attack)
        return radii


def plan_cascade(
    domain: Domain, victim: Victim, inspection: Inspection, threat: NormBall, shape: tuple[int, ...], quick: bool
) -> Cascade:
    """The attacks for this model, cheap ones first."""
    free_values = math.prod(shape[:-1]) * min(shape[-1], threat.channels or shape[-1])
    vast = max(inspection.extent * threat.epsilon / threat.even_share(free_values), 2 * max(_LARGER) * threat.epsilon)
    if not inspection.is_white_box:
        scout = domain.region_search(queries=200 if quick else 1000)
        return Cascade(
            threat, _score_stages(domain, quick), scout, vast, {}, Rounding.for_images(victim, threat, scout, shape)
        )

    def adapted(attack: Any) -> Any:
        return replace(attack, straight_through=inspection.gradients == "straight-through")

    others = {name: (adapted(a), t) for name, (a, t) in domain.other_threats(victim, shape, threat, quick).items()}
    white_box = map(adapted, _gradient_stages(domain, victim, inspection, quick))
    checks: list[Attack] = [domain.region_search(queries=queries) for queries in ((200,) if quick else (200, 1000))]
    if inspection.has_blind_spots or inspection.gradients == "misleading":
        checks = [checks[0], *_score_stages(domain, quick)]
    scout, rounding = (
        adapted(replace(ANNEALED, steps=10 if quick else 30)),
        Rounding.for_images(victim, threat, adapted(ANNEALED), shape),
    )
    return Cascade(threat, [*white_box, *checks], scout, vast, others, rounding)


def _score_stages(domain: Domain, quick: bool) -> list[Attack]:
    short: list[Attack] = [domain.region_search(queries=1000), SPSA(queries=500)]
    return short if quick else [*short, domain.region_search(queries=5000), SPSA(queries=2000)]


def _gradient_stages(domain: Domain, victim: Victim, inspection: Inspection, quick: bool) -> list[Attack]:
    """The quick audit's, and after them the rest of the full one's."""

    def other_passes(steps: int) -> list[Attack]:
        usual = replace(ANNEALED, steps=steps)
        return [*(replace(usual, surrogate=name) for name in inspection.surrogates), *further_attacks(usual, victim)]

    aimed, smooth = replace(ANNEALED, loss="margin"), "smooth" if "smooth" in inspection.surrogates else None
    stages = [
        replace(ANNEALED, steps=10),
        *other_passes(30),
        replace(aimed, steps=30, targets=2, surrogate=smooth),
        ANNEALED,
    ]
    if not quick:
        stages += [*other_passes(100), *([replace(aimed, targets=3, surrogate=smooth)] if smooth else [])]
        stages += [
            APGD(loss="scaled-cross-entropy"),
            replace(aimed, steps=50, targets=5),
            APGD(loss="dlr", targets=domain.apgd_targets),
        ]
        stages += [PGD(), replace(ANNEALED, steps=300)]
    # With one wrong class, a run that is aimed at it would only repeat an unaimed one.
    kept = (stage for stage in stages if inspection.classes > 2 or not getattr(stage, "targets", 0))
    return [stage.for_classes(inspection.classes) for stage in kept]
