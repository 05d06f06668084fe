"""What the shared commands know of clouds, and the audit of a cloud classifier."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.access import Access
from pc_adv.attacks.triage import Reach
from pc_adv.auditing.domains import Domain, OtherThreats
from pc_adv.auditing.outcome import Audit
from pc_adv.auditing.run import run_audit
from pc_adv.auditing.suites import Stage, Suite
from pc_adv.clouds.attacks.carlini_wagner import CarliniWagner
from pc_adv.clouds.attacks.patches import Patches
from pc_adv.clouds.attacks.point_count import AddPoints, DropPatches, DropPoints
from pc_adv.clouds.data.frames import typical_radius
from pc_adv.clouds.data.published import CLASS_ORDERS
from pc_adv.clouds.fitting import bridges, coordinate_ball, load_for, radius_for
from pc_adv.clouds.loading import load_victim
from pc_adv.clouds.pictures import Row, attack_figure, gallery
from pc_adv.clouds.threats.catalogue import THREATS
from pc_adv.clouds.threats.point_count import AddedPoints, DroppedPoints, usual_count
from pc_adv.data.examples import Examples
from pc_adv.results.pictures import attack_title
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import AnyModel, Victim, as_victim


def _other_threats(victim: Victim, shape: tuple[int, ...], ball: Threat, quick: bool) -> OtherThreats:
    if not isinstance(ball, NormBall):
        return {}
    count = usual_count(shape[0])
    threats: OtherThreats = {"drop": (_drop_stages(not quick), DroppedPoints(count))}
    if not victim.spec.fixed_length:
        adding = [Stage(exact := AddPoints(steps=10 if quick else 50))]
        if "smooth" in Access(victim).surrogates(shape):
            adding = [Stage(smooth := replace(exact, surrogate="smooth")), Stage(exact, reach=Reach(0.5))]
            adding += [Stage(replace(smooth, loss="margin", targets=2), reach=Reach(0.25))] * (not quick)
        threats["add"] = adding, AddedPoints(count, ball.even_share(3 * shape[0]))
    return threats if shape[0] > 1 else {}


def _drop_stages(is_full: bool) -> list[Stage]:
    longer = [Stage(DropPoints(steps=50), reach=Reach(0.25)), Stage(DropPatches(), reach=Reach(0.4))]
    return [Stage(DropPoints()), Stage(DropPatches(queries=100)), *longer * is_full]


def _own_stages(is_full: bool) -> list[Stage]:
    attacks = (stage.attack for stage in _drop_stages(is_full))
    return [Stage(own, when=lambda _, threat: isinstance(threat, DroppedPoints)) for own in attacks]


def _explain(settings: dict[str, Any]) -> str:
    epsilon, (points, columns) = settings["threat"]["epsilon"], settings["data"]["shape"]
    if settings["threat"]["norm"] == "inf":
        move = f"Each of a cloud's {points:,} points may move by up to {epsilon:.4g} along each axis"
    else:
        move = f"A cloud's {points:,} points may move by {epsilon:.4g} in all (the root of their squared moves' sum)"
    rest = " Further columns, such as normals, stay as they are." * bool(columns > 3 and settings["threat"]["channels"])
    reading = settings.get("reading", {})
    if reading.get("rescaled"):
        return f"{move}, after it is centred and rescaled to a radius of 1. That is not in the stored units.{rest}"
    radius = reading.get("typical_radius")
    scale = f", in which a typical cloud has a radius of {radius:g}" if radius else ""
    return f"{move}, in the data's own units{scale}.{rest}"


def _figure(clean: Examples, clouds: np.ndarray, answers: np.ndarray, settings: dict[str, Any]) -> Figure:
    return attack_figure(clean, [Row("Attacked", clouds, answers)], attack_title(settings))


CLOUDS = Domain(
    batch_size=32,
    threats=THREATS,
    attacks={own.name: own for own in (Patches(), CarliniWagner(), DropPoints(), DropPatches(), AddPoints())},
    region_search=Patches,
    backward_passes=("smooth",),
    apgd_targets=3,  # Each costs more than on an image, and further ones rarely break a cloud.
    explain=_explain,
    usual_mistakes="which axis is vertical (`up`), whether the clouds are centred and scaled (`rescale`)",
    figure=_figure,
    gallery=gallery,
    own_stages=_own_stages,
    load_victim=load_victim,
    training_data=partial(load_for, split="train", insist=True),
    shipped_surrogates=("robust", "pointnet"),
    shipped_classes=CLASS_ORDERS["ModelNet40"],
    bridges=bridges,
    untested="rotation, occlusion, sensor noise, and stray points far from the object",
    other_threats=_other_threats,
)


def get_suite(name: str = "standard") -> Suite:
    """The "standard", "quick" or "exhaustive" suite for clouds, whose `stages` may begin one of your own."""
    return CLOUDS.suite(name)


def audit(
    model: AnyModel, examples: Examples, threat: Threat | Sequence[Threat] | None = None, **options: Any
) -> Audit:
    """Run a suite of attacks, keep the worst case for each cloud, and check whether to believe the result.

    Args:
        model: A victim, or anything that `Victim` takes.
        threat: By default each coordinate may move by 0.05 of the typical cloud's radius. A list of
            threats gives a `Profile`.

    Keyword Args:
        quick (bool): Run the quick suite, which has fewer and shorter attacks than the standard one.
        suite (Suite | str): Run this one instead. A built-in one may be given by its name.
        surrogates (dict): Models by name, whose adversarial examples are tried on this one too. By default a model
            without a usable gradient meets those of the shipped models that know its classes.
        goal (Goal): The class to reach. By default any wrong class is a success.
        seed (int): Decides all random numbers; 0 by default.
        batch_size (int): By default 32, or 128 for a model with a fast path on a CPU.
        out (str | Path): A folder for `report.html`, `audit.json` and the adversarial clouds, and to resume from.
        overwrite (bool): Replace a result that is already in `out`.
        shard (str): "I/N" audits and returns that share alone, and leaves it in `out` for the `merge` command.
    """
    if threat is None:
        threat = coordinate_ball("inf", radius_for(examples, None), examples.shape[-1])
    examples = examples.noting(typical_radius=typical_radius(examples))
    return run_audit(CLOUDS, as_victim(model), examples, threat, **options)
