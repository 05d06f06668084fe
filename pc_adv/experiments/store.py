"""The trained models that experiments share, with the evaluations that were run on them."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.attacks.base import Attack
from pc_adv.attacks.pgd import PGD
from pc_adv.auditing.outcome import Audit
from pc_adv.auditing.suites import VERSION
from pc_adv.clouds.domain import audit
from pc_adv.clouds.fitting import PAPER_EPSILON
from pc_adv.clouds.loading import load_victim
from pc_adv.clouds.training.architecture import build_classifier, choose_architecture
from pc_adv.clouds.training.run import train
from pc_adv.data.examples import Examples
from pc_adv.evaluation.run import evaluate
from pc_adv.experiments.regimes import Regime
from pc_adv.experiments.study import Columns, column, measure_in_batches, without_stopping
from pc_adv.results.checkpoints import CARD_FILE
from pc_adv.results.formats import read_json
from pc_adv.results.journal import settings_digest
from pc_adv.results.parts import PARTS_FOLDER, PartsFolder
from pc_adv.results.records import Records
from pc_adv.results.result import RESULT_FILE, Result
from pc_adv.threats.balls import LinfBall
from pc_adv.training.folder import RunFolder
from pc_adv.victims.victim import Victim

_UPDATE_PASSES = 2.2  # A training update costs about this many gradients of the input.
# No regime sets these, so adding one leaves the trained models in use.
_UNCHOSEN = ("objective", "threat", "more_threats", "balance", "sprint", "mirror", "stretch", "corrupted")


class StoredModel:
    """A run folder that is named after all that decides its weights. It is trained when it is first needed."""

    def __init__(
        self, root: Path, regime: Regime, training: Examples, test: Examples, pooling: str, backbone: str, seed: int
    ) -> None:
        self.training, self.test, self.recipe = training, test, replace(regime.recipe, seed=seed)
        self._architecture = choose_architecture({}, backbone, pooling) | dict(regime.sizes)
        recipe = {name: value for name, value in self.recipe.describe().items() if name not in _UNCHOSEN}
        key = settings_digest(self._architecture, recipe, training.describe(), test.describe())
        self.folder = root / re.sub(r"[^\w-]", "-", f"{backbone}-{pooling}-{key}")

    def passes_to_train(self) -> float:
        """What its training has yet to cost, in gradients of one cloud."""
        attacks = sum(self.recipe.steps * self.recipe.is_attacked(epoch) for epoch in range(self.recipe.epochs))
        return 0 if self.is_trained else len(self.training) * (attacks + _UPDATE_PASSES * self.recipe.epochs)

    @property
    def is_trained(self) -> bool:
        return (self.folder / CARD_FILE).exists()

    def untrained(self) -> Victim:
        points = self.training.shape[0]
        return Victim(build_classifier(self._architecture, self.training.classes, points, self.recipe.seed))

    @cached_property
    def victim(self) -> Victim:
        if self.is_trained:
            return load_victim(self.folder)
        victim = self.untrained()
        train(victim, self.training, self.test, self.recipe, out=self.folder, attack_limit=1)
        return victim

    def card(self) -> dict[str, Any]:
        if not self.is_trained:
            _ = self.victim
        return read_json(self.folder / CARD_FILE)

    def history(self) -> list[dict[str, float]]:
        """Each epoch's metrics, once it is trained."""
        return list(read_json(RunFolder(self.folder).history)["epochs"])

    def attacked(self, examples: Examples, attack: Attack, seed: int, epsilon: float = PAPER_EPSILON) -> Result:
        """`evaluate` in L-infinity, resumed or read back if it ran before."""
        settings = {name: value for name, value in attack.describe().items() if name != "title"}
        out = self.folder / f"{attack.name}-{settings_digest(settings, examples.describe(), seed, epsilon)}"
        if _is_finished(out):
            return Result.load(out)
        return evaluate(self.victim, examples, attack, LinfBall(epsilon), seed=seed, out=out)

    def held_at_last_step(self, examples: Examples, seed: int) -> tuple[np.ndarray, float]:
        """Which examples are right after all 200 steps of PGD, whatever happened on the way, and the further seconds.

        Those that were right at every step need no second run, since it would take the same path.
        """
        holds = np.asarray(self.attacked(examples, PGD(), seed).adversarial_predictions == examples.labels)
        if holds.all():
            return holds, 0.0
        fallen, run = examples.subset(np.flatnonzero(~holds)), PGD().last_iterate
        settings = {"data": fallen.describe(), "seed": seed}
        records = Records(self.folder / f"last-step-{settings_digest(settings)}", settings)

        def measure(batch: slice) -> Columns:
            own = fallen.subset(batch)
            attacked = without_stopping(run, self.victim, own, seed)
            return {"holds": self.victim.predictions(attacked) == own.labels}

        measure_in_batches(records, "PGD", fallen, measure)
        holds[~holds] = column(records, "PGD", "holds")
        return holds, sum(records[key]["seconds"] for key in records)

    def audited(self, examples: Examples, seed: int, quick: bool) -> Audit:
        """The same for the main figure of `audit`."""
        out = self.folder / f"audit-{settings_digest(examples.describe(), seed, quick, VERSION)}"
        if _is_finished(out):
            return Audit.load(out)
        return audit(self.victim, examples, quick=quick, seed=seed, out=out, brief=True)


def _is_finished(out: Path) -> bool:
    return (out / RESULT_FILE).exists() and not PartsFolder(out / PARTS_FOLDER).is_resumable()
