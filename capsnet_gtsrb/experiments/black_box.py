"""CapsAttack beside Square and SimBA, on the same images, targets and query budget."""

from functools import partial
from typing import Any

import numpy as np

from capsnet_gtsrb.attacks import perceptibility
from capsnet_gtsrb.attacks.capsattack import CapsAttack
from capsnet_gtsrb.attacks.square import Square
from capsnet_gtsrb.data.images import to_inputs, to_levels
from capsnet_gtsrb.experiments.samples import Trial
from capsnet_gtsrb.viewing import bounded, probabilities_of
from pc_adv.attacks.goals import Goal
from pc_adv.attacks.random_search import SimBA
from pc_adv.attacks.running import run_attack
from pc_adv.data.examples import Examples
from pc_adv.results.intervals import interval
from pc_adv.threats.balls import LinfBall
from pc_adv.victims.victim import Victim

# Each budget's number of images and CapsAttack, whose iterations decide the queries of all three.
BUDGETS = {
    "smoke": (2, CapsAttack(max_iterations=1)),
    "cpu": (20, CapsAttack(max_iterations=5)),
    "paper": (86, CapsAttack(max_iterations=50)),
}
_TITLES = ("CapsAttack", "Square", "SimBA")
Rows = list[dict[str, Any]]


def query_budget(attack: CapsAttack, channels: int = 3) -> int:
    """What CapsAttack spends if it uses all its iterations."""
    return 1 + attack.max_iterations * (2 * attack.candidates * channels + 1)


def compare_attacks(trial: Trial, attack: CapsAttack, target: str, seed: int) -> dict[str, Any]:
    """Each model's figures for each attack, and the queries that an image may take."""
    records = trial.open_records(experiment="black-box", attack=vars(attack), target=target, seed=seed)
    cells = {
        f"{name}/{title}": partial(_attack_all, bounded(victim), trial.samples[name], title, attack, target, seed)
        for name, victim in trial.victims.items()
        for title in _TITLES
    }
    records.fill("Attacking", cells)
    models = {name: {title: _summarise(records[f"{name}/{title}"]) for title in _TITLES} for name in trial.victims}
    return {"models": models, "queries": query_budget(attack)}


def _attack_all(victim: Victim, sample: Examples, title: str, attack: CapsAttack, target: str, seed: int) -> Rows:
    """Every result is judged and measured as an 8-bit image."""
    images, goal, (low, high) = to_levels(sample.inputs()), Goal(target), victim.spec.bounds or (0, 1)
    # CapsAttack has no radius. Square gets the usual one, and SimBA steps of its paper's 0.2. Both are whole levels.
    budget = query_budget(attack, images.shape[-1])
    attacks = (attack, 255), (Square(queries=budget), 8), (SimBA(queries=budget), 51)
    rival, levels = attacks[_TITLES.index(title)]
    ball, inputs = LinfBall(levels / 255 * (high - low)), to_inputs(images, (low, high))
    outcome = run_attack(rival, victim, ball, inputs, sample.labels, goal=goal, seed=seed, indices=sample.indices)
    found, queries = to_levels((outcome.adversarial - low) / (high - low)), outcome.queries.tolist()
    targets = goal.among(probabilities_of(victim, images), None)
    successes = (probabilities_of(victim, found).argmax(axis=1) == targets).tolist()
    return [
        {"success": success, "queries": spent, "distance": perceptibility.distance(image, changed, attack.window)}
        | perceptibility.norms(image, changed)
        for image, changed, success, spent in zip(images, found, successes, queries, strict=True)
    ]


def _summarise(rows: Rows) -> dict[str, Any]:
    """The medians are over the successes, and None if there are none."""
    won, count = [row for row in rows if row["success"]], len(rows)
    summary = {"examples": count, "success": len(won) / count, "success_interval": interval(len(won), count)}
    keys = ("queries", "distance", "l2", "linf")
    return summary | {f"median_{key}": float(np.median([row[key] for row in won])) if won else None for key in keys}
