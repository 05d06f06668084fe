"""What the shared commands know of images, and the audit of a sign classifier."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from capsnet_gtsrb.attacks.square import Square
from capsnet_gtsrb.figures.evaluation import PICTURE_FILE, attack_figure
from capsnet_gtsrb.fitting import fitted
from capsnet_gtsrb.training.recipes import usual_ball
from capsnet_gtsrb.viewing import bounded
from pc_adv.core.attacks.pgd import ANNEALED
from pc_adv.core.auditing.outcome import Audit
from pc_adv.core.auditing.run import run_audit
from pc_adv.core.domains import Domain
from pc_adv.core.examples import Examples
from pc_adv.core.threats import NormBall
from pc_adv.core.victims import Victim, as_victim


def _explain(settings: dict[str, Any]) -> str:
    epsilon, (low, high) = settings["threat"]["epsilon"], settings["model"]["bounds"]
    if settings["threat"]["norm"] == "inf":
        change = (
            f"Every colour value of every pixel may change by up to {255 * epsilon / (high - low):.3g} of 255 levels."
        )
    else:
        change = f"An image may change by {epsilon:.4g} in all (the root of its values' squared changes' sum)."
    return f"{change} Values stay between {low:g} and {high:g}, and the main figure does not round them."


SIGNS = Domain(
    command="capsnet-gtsrb",
    rank=3,
    attacks={"square": Square(), "vote": replace(ANNEALED, surrogate="vote")},
    region_search=Square,
    apgd_targets=9,  # As in AutoAttack.
    explain=_explain,
    usual_mistakes="the range of values that the model expects (--bounds), its order of colours (--bgr)",
    picture_file=PICTURE_FILE,
    figure=attack_figure,
)


def audit(
    model: Victim | Callable[..., Any],
    examples: Examples,
    threat: NormBall | None = None,
    *,
    quick: bool = False,
    seed: int = 0,
    batch_size: int = 64,
    out: str | Path | None = None,
    overwrite: bool = False,
    shard: str | None = None,
) -> Audit:
    """As `pc_adv.audit`, for images.

    By default the images are brought to the range that suits the model, and each value may change by 8/255 of it.
    With a `threat` they stay as they are, and a model without bounds is taken to have 0 and 1.
    """
    # A threat is in the units of the examples as they are, so those then stay.
    victim, examples = (bounded(model), examples) if threat else fitted(as_victim(model), examples)
    return run_audit(
        SIGNS,
        victim,
        examples,
        threat or usual_ball(victim),
        quick=quick,
        seed=seed,
        batch_size=batch_size,
        out=out,
        overwrite=overwrite,
        shard=shard,
    )
