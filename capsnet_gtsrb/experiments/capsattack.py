"""Section 4 of the paper, on a sample of the test set in place of two images."""

from dataclasses import asdict
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from capsnet_gtsrb.attacks import verdict
from capsnet_gtsrb.attacks.capsattack import CapsAttack
from capsnet_gtsrb.data.images import to_levels
from capsnet_gtsrb.experiments.samples import Trial, load_for_each
from capsnet_gtsrb.viewing import probabilities_of
from pc_adv.auditing.comparison import paired
from pc_adv.data.examples import Examples
from pc_adv.results.intervals import interval
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log
from pc_adv.victims.victim import Victim

# Each budget's number of images and attack. Only the paper's goes on after a success.
BUDGETS = {
    "smoke": (2, CapsAttack(max_iterations=1)),
    "cpu": (86, CapsAttack()),
    "paper": (86, CapsAttack(until_d_max=True, max_iterations=200)),
}
_OVERSAMPLING = 3  # Enough to be left with the wanted number of images that every model gets right.
Attacks = list[dict[str, Any]]


def right_for_all(victims: dict[str, Victim], data: str, limit: int, seed: int) -> dict[str, Examples]:
    """Up to `limit` of the images that every model gets right, since only those can be attacked on equal terms."""
    samples = load_for_each(victims, data, _OVERSAMPLING * limit, seed)
    right = [
        probabilities_of(victim, to_levels(samples[name].inputs())).argmax(axis=1) == samples[name].labels
        for name, victim in victims.items()
    ]
    eligible = np.flatnonzero(np.all(right, axis=0))
    if len(eligible) == 0:
        raise InputError("No sampled image is classified correctly by all models. Check `data` and the class names.")
    if len(eligible) < limit:
        log.warning(f"Only {len(eligible)} sampled images are classified correctly by all the models.")
    first = next(iter(samples.values()))
    chosen = np.flatnonzero(np.isin(first.indices, first.subset(eligible).sample(limit, seed).indices))
    return {name: sample.subset(chosen) for name, sample in samples.items()}


def attack_all(trial: Trial, attack: CapsAttack, target: str) -> dict[str, Attacks]:
    """Attack every image on every model."""
    records = trial.open_records(experiment="capsattack", attack=asdict(attack), target=target)
    indices = next(iter(trial.samples.values())).indices
    images = {name: to_levels(sample.inputs()) for name, sample in trial.samples.items()}
    cells = {
        f"{name}/{index}": partial(_attack_one, victim, images[name][position], attack, target)
        for position, index in enumerate(indices)
        for name, victim in trial.victims.items()
    }
    records.fill("Attacking", cells)
    return {name: [records[f"{name}/{index}"] for index in indices] for name in trial.victims}


def _attack_one(victim: Victim, image: np.ndarray, attack: CapsAttack, target: str) -> dict[str, Any]:
    trace = attack.run(victim, image, target)

    def survives(changed: np.ndarray) -> dict[str, bool]:
        return {row["transform"]: row["survives"] for row in verdict.survival(victim, image, changed, trace.target)}

    first, last = trace.first(lambda own: own.label == trace.target), trace.iterates[-1]
    earlier = {"survives_at_first": survives(first.image)} if first and first is not last else {}
    history = [verdict.describe(iterate) for iterate in trace.iterates]
    return {"target": trace.target, "survives": survives(last.image), **earlier, "history": history}


def cost_of_success(attacks: Attacks, measure: str) -> np.ndarray:
    """Each attack's "distance" or "queries" when the target first won, and infinity where it never did."""
    firsts = ([row[measure] for row in one["history"] if row["label"] == one["target"]] for one in attacks)
    return np.array([min(values, default=np.inf) for values in firsts], float)


def growth_of_d(attacks: Attacks) -> np.ndarray:
    """Each attack's D per iteration."""
    return np.array([one["history"][-1]["distance"] / one["history"][-1]["iteration"] for one in attacks])


def summarise(attacks: Attacks, d_max: float) -> dict[str, Any]:
    """One model's figures, each as `{"value", "interval"}` at 95%. None stands for "beyond the attacks made"."""
    distances = cost_of_success(attacks, "distance")
    succeeded = [one for one in attacks if one["history"][-1]["label"] == one["target"]]
    return {
        "examples": len(attacks),
        "success": _share(np.isfinite(distances)),
        "success_within_d_max": _share(distances <= d_max),
        "median_distance": _median(distances),
        "median_queries": _median(cost_of_success(attacks, "queries")),
        "median_distance_per_iteration": _median(growth_of_d(attacks)),
        "survival": {name: _share(np.array([one["survives"][name] for one in succeeded])) for name in verdict.CHANNELS},
        "widening": _widening([one for one in succeeded if "survives_at_first" in one]),
    }


def _widening(attacks: Attacks) -> dict[str, Any]:
    """Section 3.1's claim, on the attacks that went on after a success: how many survive before and after that."""
    rows = {}
    for name in verdict.CHANNELS if attacks else ():
        before, after = (np.array([one[key][name] for one in attacks]) for key in ("survives_at_first", "survives"))
        rows[name] = {"examples": len(attacks), "before": int(before.sum()), "after": int(after.sum())}
        rows[name] |= paired(after, before)
    return rows


def compare(attacks: dict[str, Attacks]) -> list[dict[str, Any]]:
    """For each pair of models, on how many images each was fooled at the smaller D, with a two-sided sign test."""
    distances = {name: cost_of_success(own, "distance") for name, own in attacks.items()}
    rows = []
    for first, second in combinations(attacks, 2):
        sooner = [int(np.sum(distances[one] < distances[other])) for one, other in ((first, second), (second, first))]
        p_value = float(stats.binomtest(sooner[0], sum(sooner)).pvalue) if sum(sooner) else 1.0
        rows.append({"models": [first, second], "fooled_at_smaller_d": sooner, "p_value": p_value})
    return rows


def _share(flags: np.ndarray) -> dict[str, Any]:
    value = float(flags.mean()) if len(flags) else None
    return {"value": value, "interval": list(interval(int(flags.sum()), len(flags)))}


def _median(values: np.ndarray) -> dict[str, Any]:
    """The interval is from order statistics, so failed attacks count as infinite and nothing is assumed normal."""
    ranked = np.concatenate([[0], np.sort(values), [np.inf]])
    rank = int(stats.binom.ppf(0.025, len(values), 0.5))
    figures = np.median(values), ranked[rank], ranked[-1 - rank]
    value, low, high = (float(figure) if np.isfinite(figure) else None for figure in figures)
    return {"value": value, "interval": [low, high]}
