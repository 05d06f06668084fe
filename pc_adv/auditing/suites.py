"""Which attacks an audit runs."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pc_adv.attacks.apgd import APGD
from pc_adv.attacks.base import Attack
from pc_adv.attacks.estimation import SPSA
from pc_adv.attacks.guided import GuidedPGD, GuidedSearch
from pc_adv.attacks.pgd import ANNEALED, PGD
from pc_adv.attacks.random_search import RandomSearch, RegionSearch
from pc_adv.attacks.triage import Reach
from pc_adv.evaluation.inspection import Inspection
from pc_adv.support.errors import InputError, require_choice, require_count
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat
from pc_adv.threats.guided import GuidedThreat, SweptThreat

VERSION = 3  # Of the built-in suites. It rises whenever their attacks change.
NAMES = ("standard", "quick", "exhaustive")
# On training examples of four hardened models, the long attacks broke nothing that the short ones had left more than
# 23% of its margin. Those with the shortest reach broke nothing that the others left.
NEAR, NEAREST = Reach(0.25, least=2), Reach(0.05)
Condition = Callable[[Inspection, Threat], bool]


@dataclass(frozen=True)
class Stage:
    """One attack of a suite.

    Args:
        name: What the report calls the stage. Its random starts follow this name, never its position. Without one
            it is called after its attack, and starts exactly where `evaluate` starts that attack.
        when: Whether the stage suits a model, from what a first look at it showed and from the threat.
        aims_at_defence: Run the attacks that the model's defence calls for, with this attack's budget, in its place.
        transfers: Run the attack on each of the audit's surrogates, and try the results on the model.
        reach: Under a norm ball, run it only on the examples that have come this near to falling. A model whose
            gradient is in any doubt, or that is random or defended, meets it on all of them.
    """

    attack: Attack
    name: str | None = None
    when: Condition = field(default=lambda seen, threat: True, kw_only=True, compare=False, repr=False)
    aims_at_defence: bool = field(default=False, kw_only=True)
    transfers: bool = field(default=False, kw_only=True)
    reach: Reach | None = field(default=None, kw_only=True)

    @property
    def stream(self) -> int:
        """What sets its seeds apart."""
        return zlib.crc32(self.name.encode()) >> 1 if self.name else 0


@dataclass(frozen=True)
class Suite:
    """A named, versioned list of attacks. Each runs on the examples that all before it have left.

    >>> import pc_adv
    >>> quick = pc_adv.get_suite("quick")
    >>> longer = Suite("longer", 1, [*quick.stages, PGD(steps=1000), Stage(PGD(steps=1000), "second try")])
    >>> len(longer.stages) - len(quick.stages)
    2

    Args:
        version: Raise it when the stages change, so that old figures are not compared with new ones.
        stages: Each is a `Stage`, or just an attack.
    """

    name: str
    version: int
    stages: Sequence[Stage | Attack]

    def __post_init__(self) -> None:
        require_count("A suite's version", self.version)
        stages = tuple(Stage(stage) if isinstance(stage, Attack) else stage for stage in self.stages)
        if not stages or not all(isinstance(stage, Stage) and isinstance(stage.attack, Attack) for stage in stages):
            raise InputError(f"The suite {self.name} needs a list of attacks or stages, such as [pc_adv.PGD()].")
        object.__setattr__(self, "stages", stages)

    @property
    def is_quick(self) -> bool:
        """Whether the curve and the other threats get short attacks too."""
        return self.name.partition("+")[0] == "quick"

    def followed_by(self, *attacks: Attack) -> "Suite":
        """This suite and then those attacks, under a name that says so."""
        return Suite("+".join([self.name, *(own.name for own in attacks)]), self.version, [*self.stages, *attacks])


def built_in_suite(
    name: str,
    region_search: type[RegionSearch],
    passes: Sequence[str],
    targets: int,
    own_stages: Callable[[bool], Sequence[Stage]],
) -> Suite:
    """The "quick" suite, or the "standard" one, which has all of its stages and more. Cheap attacks come first.

    The "exhaustive" one is the standard one with each stage on every example that still holds.

    Args:
        region_search: The domain's form of the Square attack.
        passes: The other backward passes that its models may have.
        targets: How many classes the targeted APGD aims at.
        own_stages: From whether the suite is not the quick one, to the stages for the domain's own threats.
    """
    require_choice("`suite`", name, NAMES)
    is_full, aimed = name != "quick", replace(ANNEALED, loss="margin")

    def other_passes(steps: int, reach: Reach | None = None) -> list[Stage]:
        usual = replace(ANNEALED, steps=steps)
        stages = [Stage(replace(usual, surrogate=own), when=_having(own), reach=reach) for own in passes]
        return [*stages, Stage(usual, aims_at_defence=True)]

    def aimed_at(classes: int, steps: int, reach: Reach | None = None) -> list[Stage]:
        exact = replace(aimed, steps=steps, targets=classes)
        smooth = Stage(replace(exact, surrogate="smooth"), when=_both(_has_choice, _having("smooth")), reach=reach)
        return [smooth, Stage(exact, when=_both(_has_choice, _has_no_smooth_pass), reach=reach)]

    def scores_only(searches: int, estimates: int) -> list[Stage]:
        ball, other = region_search(queries=searches), RandomSearch(queries=searches)
        stages = [Stage(ball, when=_both(_is_ball, _doubts)), Stage(other, when=_both(_is_unguided, _doubts))]
        return [*stages, Stage(SPSA(queries=estimates), when=_doubts)]

    # A few parameters, such as angles, have many local optima, which a random search covers and a gradient does not.
    budgets = (200, 1000) if is_full else (200,)
    stages = [Stage(RandomSearch(queries=queries), when=_is_unguided) for queries in budgets]
    stages += [Stage(replace(ANNEALED, steps=10)), *other_passes(30), *aimed_at(2, 30), Stage(ANNEALED, reach=NEAR)]
    if is_full:
        stages += [
            Stage(PGD(), aims_at_defence=True),  # Its small steps get through GvG's mask where annealed ones do not.
            *aimed_at(9, 10),  # A class that is unlikely at first may be the easiest to reach.
            aimed_at(3, 100, NEAR)[0],
            Stage(replace(aimed, steps=50, targets=5), when=_has_choice, reach=NEAR),
            *other_passes(100, NEAR),
            *aimed_at(15, 30, Reach(0.15)),
            Stage(APGD(loss="scaled-cross-entropy"), reach=Reach(0.15)),
            Stage(APGD(loss="dlr", targets=targets), when=_has_choice, reach=NEAREST),
            Stage(PGD(), reach=NEAREST),
            Stage(replace(ANNEALED, steps=300), reach=NEAREST),
        ]
    carried = [replace(ANNEALED, steps=30), replace(ANNEALED, steps=30, surrogate="smooth")]
    carried += [replace(aimed, steps=30, targets=2), *([ANNEALED, PGD(), replace(aimed, targets=5)] if is_full else ())]
    stages += [Stage(attack, transfers=True) for attack in carried]
    is_checkable = _both(_is_ball, lambda seen, _: seen.is_white_box)
    for queries, reach in zip(budgets, (NEAREST._replace(least=2), NEAREST), strict=False):
        stages.append(Stage(region_search(queries=queries), when=is_checkable, reach=reach))
    stages += [*scores_only(1000, 500), *(scores_only(5000, 2000) if is_full else ())]
    general = [replace(stage, when=_both(stage.when, _suits_general_attacks)) for stage in stages]
    general = [replace(stage, reach=None) for stage in general] if name == "exhaustive" else general
    before, after = _guided_stages(is_full)
    return Suite(name, VERSION, [*before, *own_stages(is_full), *general, *after])


def _guided_stages(is_full: bool) -> tuple[list[Stage], list[Stage]]:
    """For threats that say where to look: those that come before the general stages, and those that follow them."""
    runs = [GuidedPGD(steps=20, restarts=2, guesses=32), *[GuidedPGD(restarts=8, guesses=200)] * is_full]
    runs += [GuidedPGD(restarts=2, loss="margin", targets=5)] * is_full
    is_steered, before = _both(_is_guided, _suits_general_attacks), []
    for run in runs:
        before.append(Stage(replace(run, surrogate="smooth"), when=_both(is_steered, _having("smooth"))))
        before.append(Stage(run, when=_both(is_steered, _has_no_smooth_pass)))
    after = [Stage(GuidedSearch(queries=queries), when=_is_guided) for queries in (100, *[1000] * is_full)]
    return before, [*after, Stage(GuidedSearch(queries=5000 if is_full else 1000), when=_both(is_steered, _doubts))]


def _is_guided(_: Inspection, threat: Threat) -> bool:
    return isinstance(threat, GuidedThreat)


def _suits_general_attacks(_: Inspection, threat: Threat) -> bool:
    return threat.is_continuous and not isinstance(threat, SweptThreat)


def _both(first: Condition, second: Condition) -> Condition:
    return lambda seen, threat: first(seen, threat) and second(seen, threat)


def _having(surrogate: str) -> Condition:
    return lambda seen, _: surrogate in seen.surrogates


def _has_no_smooth_pass(seen: Inspection, _: Threat) -> bool:
    return "smooth" not in seen.surrogates


def _has_choice(seen: Inspection, _: Threat) -> bool:
    """With one wrong class, a run that is aimed at it would only repeat an unaimed one."""
    return seen.classes > 2


def _doubts(seen: Inspection, _: Threat) -> bool:
    return seen.is_doubtful


def _is_ball(_: Inspection, threat: Threat) -> bool:
    return isinstance(threat, NormBall)


def _is_unguided(_: Inspection, threat: Threat) -> bool:
    return not isinstance(threat, NormBall | GuidedThreat)
