"""The trained models that experiments share, with the evaluations that were run on them."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pc_adv.attacks.base import Attack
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
from pc_adv.results.checkpoints import CARD_FILE
from pc_adv.results.formats import read_json
from pc_adv.results.parts import PARTS_FOLDER, PartsFolder
from pc_adv.results.result import RESULT_FILE, Result
from pc_adv.threats.balls import LinfBall
from pc_adv.training.recipe import Recipe
from pc_adv.victims.victim import Victim

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Design:
    """Which model of a regime."""

    pooling: str
    backbone: str = "pointnet"
    seed: int = 0


class StoredModel:
    """A run folder that is named after all that decides its weights. It is trained when it is first needed."""

    def __init__(self, root: Path, regime: Regime, design: Design, training: Examples, test: Examples) -> None:
        self.training, self.test = training, test
        self.recipe = replace(regime.recipe, seed=design.seed)
        self._architecture = choose_architecture({}, design.backbone, design.pooling) | dict(regime.sizes)
        key = _digest(self._architecture, _recipe_key(self.recipe), training.describe(), test.describe())
        self.folder = root / re.sub(r"[^\w-]", "-", f"{design.backbone}-{design.pooling}-{key}")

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

    @property
    def card(self) -> dict[str, Any]:
        return read_json(self._trained_folder() / CARD_FILE)

    def attacked(self, examples: Examples, attack: Attack, seed: int, epsilon: float = PAPER_EPSILON) -> Result:
        """`evaluate` in L-infinity, resumed or read back if it ran before."""
        settings = {name: value for name, value in attack.describe().items() if name != "title"}
        out = self._trained_folder() / f"{attack.name}-{_digest(settings, examples.describe(), seed, epsilon)}"
        return _once(
            out, Result.load, lambda: evaluate(self.victim, examples, attack, LinfBall(epsilon), seed=seed, out=out)
        )

    def audited(self, examples: Examples, seed: int, quick: bool) -> Audit:
        """The same for `audit`."""
        out = self._trained_folder() / f"audit-{_digest(examples.describe(), seed, quick, VERSION)}"
        return _once(out, Audit.load, lambda: audit(self.victim, examples, quick=quick, seed=seed, out=out))

    def _trained_folder(self) -> Path:
        if not self.is_trained:
            _ = self.victim
        return self.folder


def _once(out: Path, load: Callable[[Path], _Found], measure: Callable[[], _Found]) -> _Found:
    return (
        load(out) if (out / RESULT_FILE).exists() and not PartsFolder(out / PARTS_FOLDER).is_resumable() else measure()
    )


def _recipe_key(recipe: Recipe) -> dict[str, Any]:
    """Without the settings that no regime chooses, so that adding one leaves the trained models in use."""
    return {name: value for name, value in recipe.describe().items() if name not in ("objective", "threat", "sprint")}


def _digest(*settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]
