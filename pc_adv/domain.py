"""What the shared commands know of clouds, and the audit of a cloud classifier."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks import AddedPoints, AddPoints, CarliniWagner, DroppedPoints, DropPoints, Patches
from pc_adv.core.auditing.outcome import Audit
from pc_adv.core.auditing.run import run_audit
from pc_adv.core.domains import Domain, OtherThreats
from pc_adv.core.examples import Examples
from pc_adv.core.pictures import attack_title
from pc_adv.core.threats import NormBall
from pc_adv.core.victims import Victim, as_victim
from pc_adv.data.frames import typical_radius
from pc_adv.fitting import coordinate_ball, radius_for
from pc_adv.pictures import PICTURE_FILE, Row, attack_figure


def usual_count(points: int) -> int:
    """How many points are dropped or added by default: a twentieth."""
    return max(1, points // 20)


def _other_threats(victim: Victim, shape: tuple[int, ...], ball: NormBall, quick: bool) -> OtherThreats:
    count = usual_count(shape[0])
    threats: OtherThreats = {"drop": (DropPoints(steps=5 if quick else 10), DroppedPoints(count))}
    if not (victim.input_shape and victim.input_shape[0]):
        threats["add"] = AddPoints(steps=10 if quick else 50), AddedPoints(count, ball.even_share(3 * shape[0]))
    return threats if shape[0] > 1 else {}


def _explain(settings: dict[str, Any]) -> str:
    epsilon, (points, columns) = settings["threat"]["epsilon"], settings["data"]["shape"]
    if settings["threat"]["norm"] == "inf":
        move = f"Each of a cloud's {points:,} points may move by up to {epsilon:.4g} along each axis"
    else:
        move = f"A cloud's {points:,} points may move by {epsilon:.4g} in all (the root of their squared moves' sum)"
    rest = (
        " Further columns, such as normals, stay as they are." if columns > 3 and settings["threat"]["channels"] else ""
    )
    reading = settings.get("reading", {})
    if reading.get("rescaled"):
        return f"{move}, after it is centred and rescaled to a radius of 1. That is not in the stored units.{rest}"
    scale = (
        f", in which a typical cloud has a radius of {reading['typical_radius']:g}"
        if "typical_radius" in reading
        else ""
    )
    return f"{move}, in the data's own units{scale}.{rest}"


def _figure(clean: Examples, clouds: np.ndarray, answers: np.ndarray, settings: dict[str, Any]) -> Figure:
    return attack_figure(clean, [Row("Attacked", clouds, answers)], attack_title(settings))


CLOUDS = Domain(
    command="pc-adv",
    rank=2,
    attacks={"patches": Patches(), "cw": CarliniWagner(), "drop": DropPoints(), "add": AddPoints()},
    region_search=Patches,
    apgd_targets=3,  # Each costs more than on an image, and further ones rarely break a cloud.
    explain=_explain,
    usual_mistakes="which axis is vertical (--up), whether the clouds are centred and scaled (--rescale)",
    picture_file=PICTURE_FILE,
    figure=_figure,
    other_threats=_other_threats,
)


def audit(
    model: Victim | Callable[..., Any],
    examples: Examples,
    threat: NormBall | None = None,
    *,
    quick: bool = False,
    seed: int = 0,
    batch_size: int = 32,
    out: str | Path | None = None,
    overwrite: bool = False,
    shard: str | None = None,
) -> Audit:
    """Run a cascade of attacks, keep the worst case for each cloud, and check whether to believe the result.

    Args:
        model: A victim, or a Keras model or function that `Victim` takes.
        threat: By default each coordinate may move by 0.05 of the typical cloud's radius.
        quick: Fewer and shorter attacks.
        out: A folder for `report.html`, `audit.json` and the adversarial clouds. A killed audit resumes from it.
        overwrite: Replace a result that is already in `out`.
        shard: "I/N" audits and returns that share alone, and leaves it in `out` for the `merge` command.
    """
    return run_audit(
        CLOUDS,
        as_victim(model),
        examples.noting(typical_radius=typical_radius(examples)),
        threat or coordinate_ball("inf", radius_for(examples, None), examples.shape[-1]),
        quick=quick,
        seed=seed,
        batch_size=batch_size,
        out=out,
        overwrite=overwrite,
        shard=shard,
    )
