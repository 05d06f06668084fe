"""What the shared commands know of images, and the audit of a sign classifier."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from capsnet_gtsrb.attacks.capsattack import CapsAttack
from capsnet_gtsrb.attacks.lasting_sticker import LastingSticker
from capsnet_gtsrb.attacks.square import Square
from capsnet_gtsrb.data.classes import GTSRB_CLASSES, HAZARDS
from capsnet_gtsrb.figures.attack import attack_figure, gallery
from capsnet_gtsrb.fitting import bridges, fitted, load_for
from capsnet_gtsrb.models.loading import load_victim
from capsnet_gtsrb.threats.catalogue import THREATS
from capsnet_gtsrb.threats.sticker import Sticker
from capsnet_gtsrb.training.recipes import usual_ball
from capsnet_gtsrb.viewing import bounded
from pc_adv.attacks.pgd import ANNEALED
from pc_adv.auditing.domains import Domain, OtherThreats
from pc_adv.auditing.outcome import Audit
from pc_adv.auditing.run import run_audit
from pc_adv.auditing.suites import Stage, Suite
from pc_adv.data.examples import Examples
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import AnyModel, Victim, as_victim


def _explain(settings: dict[str, Any]) -> str:
    epsilon, (low, high) = settings["threat"]["epsilon"], settings["model"]["bounds"]
    if settings["threat"]["norm"] == "inf":
        change = f"Each colour of each pixel may change by up to {255 * epsilon / (high - low):.3g} of 255 levels."
    else:
        change = f"An image may change by {epsilon:.4g} in all (the root of its values' squared changes' sum)."
    return f"{change} Values stay between {low:g} and {high:g}, and the main figure does not round them."


def _lasting_attack(quick: bool) -> LastingSticker:
    return LastingSticker(steps=20, restarts=1, guesses=32) if quick else LastingSticker()


def _own_stages(is_full: bool) -> list[Stage]:
    return [Stage(_lasting_attack(not is_full), when=lambda _, threat: isinstance(threat, Sticker) and threat.lasting)]


def _other_threats(victim: Victim, shape: tuple[int, ...], threat: Threat, quick: bool) -> OtherThreats:
    """A sticker that fools one photograph is the worst case, and one that lasts is what could be printed."""
    is_plain = isinstance(threat, Sticker) and not threat.lasting
    stages = [Stage(_lasting_attack(quick))]
    return {"lasting": (stages, replace(cast(Sticker, threat), lasting=True))} if is_plain else {}


SIGNS = Domain(
    batch_size=64,
    threats=THREATS,
    attacks={"square": Square(), "capsattack": CapsAttack(), "vote": replace(ANNEALED, surrogate="vote")}
    | {"lasting": LastingSticker()},
    region_search=Square,
    backward_passes=("smooth", "vote"),
    apgd_targets=9,  # As in AutoAttack.
    explain=_explain,
    usual_mistakes="the range of values that the model expects (`bounds`), its order of colours (`bgr`)",
    figure=attack_figure,
    gallery=gallery,
    own_stages=_own_stages,
    other_threats=_other_threats,
    load_victim=load_victim,
    training_data=partial(load_for, split="train", insist=True),
    shipped_surrogates=("lenet", "vgg"),
    shipped_classes=GTSRB_CLASSES,
    bridges=bridges,
    untested="stickers, shadows, other viewpoints, blur, weather and night",
    hazards=HAZARDS,
)


def get_suite(name: str = "standard") -> Suite:
    """The "standard", "quick" or "exhaustive" suite for images, whose `stages` may begin one of your own."""
    return SIGNS.suite(name)


def audit(
    model: AnyModel, examples: Examples, threat: Threat | Sequence[Threat] | None = None, **options: Any
) -> Audit:
    """As `pc_adv.audit`, for images, and in batches twice as large.

    By default the images are brought to the range that suits the model, and each value may change by 8/255 of it.
    A `threat` is in the units of the examples, so they then stay as they are. A model without bounds gets 0 and 1.
    """
    victim, examples = (bounded(model), examples) if threat else fitted(as_victim(model), examples)
    return run_audit(SIGNS, victim, examples, usual_ball(victim) if threat is None else threat, **options)
