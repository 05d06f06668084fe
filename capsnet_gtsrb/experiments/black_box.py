"""CapsAttack beside Square and SimBA, on the same images, targets and query budget."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from capsnet_gtsrb.attacks import perceptibility
from capsnet_gtsrb.attacks.capsattack import CapsAttack, choose_target
from capsnet_gtsrb.attacks.square import Square
from capsnet_gtsrb.data.images import to_inputs, to_levels
from capsnet_gtsrb.viewing import bounded, probabilities_of
from pc_adv.core import environment
from pc_adv.core.attacks.base import run_attack
from pc_adv.core.attacks.query import QueryAttack
from pc_adv.core.attacks.random_search import SimBA
from pc_adv.core.examples import Examples
from pc_adv.core.records import Records
from pc_adv.core.results import interval
from pc_adv.core.terminal import progress_bar
from pc_adv.core.threats import LinfBall
from pc_adv.core.victims import Victim

# Each budget's number of images and CapsAttack iterations, which decide the queries of all three.
BUDGETS = {"smoke": (2, 1), "cpu": (20, 5), "paper": (86, 50)}
_RANKS = {"second": 2, "fifth": 5}
# CapsAttack has no radius. Square gets the usual one, and SimBA steps of its paper's 0.2. Both are whole levels.
_RIVALS: dict[str, tuple[QueryAttack, int]] = {"Square": (Square(), 8), "SimBA": (SimBA(), 51)}
Rows = list[dict[str, Any]]


def query_budget(attack: CapsAttack, channels: int = 3) -> int:
    """What CapsAttack spends if it uses all its iterations."""
    return 1 + attack.max_iterations * (2 * attack.candidates * channels + 1)


def compare_attacks(
    victims: dict[str, Victim],
    samples: dict[str, Examples],
    attack: CapsAttack,
    target: str,
    seed: int,
    out: Path,
    overwrite: bool,
) -> dict[str, dict[str, Any]]:
    """Each model's figures for each attack. Finished cells are kept in `out`."""
    models = {name: {**victim.describe(), "data": samples[name].describe()} for name, victim in victims.items()}
    settings = {"experiment": "black-box", "models": models, "attack": vars(attack), "target": target, "seed": seed}
    records = Records(out, settings, overwrite=overwrite)
    records.cell("environment", lambda: {"versions": environment.versions(), "hardware": environment.hardware()})
    summaries: dict[str, dict[str, Any]] = {name: {} for name in victims}
    with progress_bar("Attacking", len(victims) * (1 + len(_RIVALS))) as update:
        for name, victim in victims.items():
            for title in ("CapsAttack", *_RIVALS):
                measure = partial(_attack_all, bounded(victim), samples[name], title, attack, target, seed)
                summaries[name][title] = _summarise(records.cell(f"{name}/{title}", measure))
                update(advance=1)
    return summaries


def _attack_all(victim: Victim, sample: Examples, title: str, attack: CapsAttack, target: str, seed: int) -> Rows:
    """Every result is judged and measured as an 8-bit image."""
    images = to_levels(sample.inputs())
    targets = [choose_target(target, row, None) for row in probabilities_of(victim, images)]
    if title == "CapsAttack":
        ends = [attack.run(victim, image, label).iterates[-1] for image, label in zip(images, targets, strict=True)]
        found, queries = np.stack([end.image for end in ends]), [end.queries for end in ends]
    else:
        (rival, levels), (low, high) = _RIVALS[title], victim.bounds or (0, 1)
        rival = replace(rival, queries=query_budget(attack, images.shape[-1]), target_rank=_RANKS[target])
        ball, inputs = LinfBall(levels / 255 * (high - low)), to_inputs(images, victim.bounds)
        outcome = run_attack(rival, victim, ball, inputs, sample.labels, seed=seed, indices=sample.indices)
        found, queries = to_levels((outcome.adversarial - low) / (high - low)), outcome.queries.tolist()
    successes = (probabilities_of(victim, found).argmax(axis=1) == targets).tolist()
    return [
        {"success": success, "queries": spent, "distance": perceptibility.distance(image, changed, attack.window)}
        | perceptibility.norms(image, changed)
        for image, changed, success, spent in zip(images, found, successes, queries, strict=True)
    ]


def _summarise(rows: Rows) -> dict[str, Any]:
    """The medians are over the successes, and None if there are none."""
    won = [row for row in rows if row["success"]]
    summary = {
        "examples": len(rows),
        "success": len(won) / len(rows),
        "success_interval": interval(len(won), len(rows)),
    }
    keys = ("queries", "distance", "l2", "linf")
    return summary | {f"median_{key}": float(np.median([row[key] for row in won])) if won else None for key in keys}
