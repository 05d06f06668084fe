"""What clouds and signs each tell the shared commands about themselves."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.apgd import APGD
from pc_adv.attacks.base import Attack
from pc_adv.attacks.estimation import NES, SPSA
from pc_adv.attacks.guided import GuidedPGD, GuidedSearch
from pc_adv.attacks.pgd import ANNEALED, BIM, FGSM, MIM, PGD
from pc_adv.attacks.query import QueryAttack
from pc_adv.attacks.random_search import Evolution, RandomSearch, RegionSearch, SimBA
from pc_adv.attacks.transfer import Bridge
from pc_adv.auditing.suites import Stage, Suite, built_in_suite
from pc_adv.data.examples import Examples
from pc_adv.results.pictures import one_of_each_class
from pc_adv.results.result import ADVERSARIAL_FILE, CleanRows, Result
from pc_adv.support.plugins import build_plugin
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat
from pc_adv.threats.guided import GuidedThreat
from pc_adv.victims.victim import Victim

OtherThreats = dict[str, tuple[list[Stage], Threat]]  # Each with the stages that it meets in turn.

ATTACKS: dict[str, Attack] = {
    **{attack.name: attack for attack in (PGD(), FGSM(), BIM(), MIM(), APGD())},
    "apgd-t": APGD(loss="dlr", targets=9),
    "annealed": ANNEALED,
    "smooth": replace(ANNEALED, surrogate="smooth"),
    "straight-through": replace(ANNEALED, straight_through=True),
    **{attack.name: attack for attack in (SPSA(), NES(), Evolution(), SimBA(), RandomSearch())},
    **{attack.name: attack for attack in (GuidedPGD(), GuidedSearch())},
}


class Panel(NamedTuple):
    """One picture of a row: what is `shown`, and the `clean` example that it came from."""

    clean: np.ndarray
    shown: np.ndarray
    caption: str
    colour: str


@dataclass(frozen=True, kw_only=True)
class Domain:
    """One kind of input.

    Attributes:
        threats: Those that commands offer by name, beside the norm balls.
        attacks: Those that commands offer by name, beside the general ones.
        region_search: Its form of the Square attack.
        backward_passes: The other ones that its models may have.
        apgd_targets: How many classes an audit's targeted APGD aims at.
        explain: From a result's settings to its norm ball in plain words.
        usual_mistakes: What to check when clean accuracy is near chance.
        figure: From clean examples, their attacked inputs, the labels of those and the settings, to a picture.
        gallery: From panels and the settings, to one row of pictures.
        own_stages: As for `built_in_suite`. Whether one applies depends on the threat alone.
        training_data: From a model and a data set's name or path, to both as they meet, with the training examples.
        shipped_surrogates: The models that an audit transfers from by default. They know the `shipped_classes`.
        bridges: From the audited model, its examples and a surrogate, to the ways in which that may want them.
        untested: What can also happen to such inputs, for the report's list of what an audit leaves out.
        hazards: Dangerous outcomes, the gravest first, each with a test of the true class's name and the answer's.
        other_threats: From the victim, an example's shape, the threat and whether to be quick, to further rows.
    """

    batch_size: int
    threats: Mapping[str, Threat]
    attacks: Mapping[str, Attack]
    region_search: type[RegionSearch]
    backward_passes: Sequence[str]
    apgd_targets: int
    explain: Callable[[dict[str, Any]], str]
    usual_mistakes: str
    figure: Callable[[Examples, np.ndarray, np.ndarray, dict[str, Any]], Figure]
    gallery: Callable[[Sequence[Panel], dict[str, Any]], Figure]
    own_stages: Callable[[bool], Sequence[Stage]]
    load_victim: Callable[[str], Victim]
    training_data: Callable[[Victim, str], tuple[Victim, Examples]]
    shipped_surrogates: Sequence[str]
    shipped_classes: Sequence[str]
    bridges: Callable[[Victim, Examples, Victim], Sequence[Bridge]]
    untested: str
    hazards: Mapping[str, Callable[[str, str], bool]] = field(default_factory=dict)
    other_threats: Callable[[Victim, tuple[int, ...], Threat, bool], OtherThreats] = lambda *_: {}

    def attack(self, name: str, **changes: Any) -> Attack:
        """The one of that name, or a user's `module:Class`, with these settings."""
        return build_plugin(name, Attack, {**ATTACKS, **self.attacks}, **changes)

    def suite(self, name: str) -> Suite:
        return built_in_suite(name, self.region_search, self.backward_passes, self.apgd_targets, self.own_stages)

    def hazard(self, truth: str, answer: str) -> str | None:
        """Why it is dangerous to take one class for the other, where their names show that."""
        names = [re.sub(r"[\s_-]+", " ", name.casefold()) for name in (truth, answer)]
        return next((words for words, applies in self.hazards.items() if applies(*names)), None)

    def fallbacks(self, threat: Threat | None) -> tuple[QueryAttack, ...]:
        """What follows a gradient attack where some examples have no gradient."""
        other = GuidedSearch() if isinstance(threat, GuidedThreat) else RandomSearch()
        return self.region_search() if isinstance(threat, NormBall) else other, SPSA()

    def usual_attack(self, threat: Threat, victim: Victim) -> str:
        """The name of the one that `evaluate` runs if it is not told."""
        own = [stage.attack for stage in self.own_stages(False) if stage.when(cast(Any, None), threat)]
        own += [GuidedPGD(), GuidedSearch()][not threat.suits_pgd :] if isinstance(threat, GuidedThreat) else []
        usable = (attack.name for attack in own if victim.abilities.gradient or not attack.needs_gradient)
        return next(usable, "pgd" if threat.is_differentiable else "random")

    def stored_figure(
        self, folder: Path, result: Result, clean_rows: CleanRows, class_names: Sequence[str] | None
    ) -> Figure:
        """A few of the adversarial inputs in `folder`, beside the clean ones at the same positions."""
        assert result.adversarial_predictions is not None
        shown = one_of_each_class(result.labels, result.clean_predictions == result.labels)
        clean = Examples(clean_rows(shown), result.labels[shown], class_names=class_names)
        attacked = np.load(folder / ADVERSARIAL_FILE, mmap_mode="r")[shown]
        return self.figure(clean, attacked, result.adversarial_predictions[shown], result.settings)
