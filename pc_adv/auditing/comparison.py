"""Paired differences between audits of the same examples."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtri

from pc_adv.auditing.outcome import Audit
from pc_adv.support.errors import InputError

_FITTED = ("channels", "bounds", "bgr", "vertical", "replacing")  # These follow the model, and not the attacker.


def compare(audits: Mapping[str, Audit]) -> dict[str, Any]:
    """The `models` and their `pairs`, for finished audits by their models' names.

    Each pair has the first model's robust accuracy minus the second's as `difference`, with its 95% `interval` and
    its `p_value`. `adjusted_p_value` allows for the number of pairs, by Holm's method. The same for clean accuracy
    stands under `clean`.
    """
    if len(audits) < 2:
        raise InputError("A comparison needs at least two models.")
    if any(audit.result.adversarial_predictions is None for audit in audits.values()):
        raise InputError("A comparison needs a worst-case threat. Give one beside the corruptions.")
    results = {name: audit.result for name, audit in audits.items()}
    pairs = []
    for (first, ahead), (second, behind) in combinations(results.items(), 2):
        if reason := _mismatch(audits[first], audits[second]):
            raise InputError(f"The audits of {first} and {second} have {reason}, so they do not pair up.")
        robust = paired(*(np.asarray(own.adversarial_predictions == own.labels) for own in (ahead, behind)))
        clean = paired(*(own.clean_predictions == own.labels for own in (ahead, behind)))
        pairs.append({"first": first, "second": second, **robust, "clean": clean})
    highest = 0.0
    for rank, pair in enumerate(sorted(pairs, key=lambda own: own["p_value"])):
        pair["adjusted_p_value"] = highest = max(highest, min(1.0, (len(pairs) - rank) * pair["p_value"]))
    return {"models": [_row(name, audit) for name, audit in audits.items()], "pairs": pairs}


def paired(first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """For two booleans an example: Bonett and Price's interval (2012), and McNemar's exact two-sided test.

    >>> own = paired(np.arange(100) < 60, np.arange(100) < 50)
    >>> own["difference"], round(own["p_value"], 5)
    (0.1, 0.00195)
    """
    wins, losses, count = int(np.sum(first & ~second)), int(np.sum(second & ~first)), len(first)
    centre, disagreement = (wins - losses) / (count + 2), (wins + losses + 2) / (count + 2)
    margin = float(ndtri(0.975)) * math.sqrt((disagreement - centre**2) / (count + 2))
    return {
        "difference": (wins - losses) / count,
        "interval": [max(-1.0, centre - margin), min(1.0, centre + margin)],
        "p_value": min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5))),
    }


def _row(name: str, audit: Audit) -> dict[str, Any]:
    summary = audit.summary()
    figures = ("examples", "clean_accuracy", "clean_interval", "robust_accuracy", "robust_interval", "passed")
    facts = {"sha256": summary["settings"]["model"]["sha256"], "threat": summary["settings"]["threat"]["words"]}
    facts |= {"threats": summary["threats"]} if "threats" in summary else {}
    return {"name": name, **{key: summary[key] for key in figures}, **facts, "weaknesses": audit.weaknesses}


def _mismatch(first: Audit, second: Audit) -> str | None:
    one, other = first.result, second.result
    labels = set(zip(one.labels.tolist(), other.labels.tolist(), strict=False))  # Models may number classes otherwise.
    is_alike = len(labels) == len(set(one.labels)) == len(set(other.labels))
    if (
        not (is_alike and np.array_equal(one.indices, other.indices))
        or one.settings["data"]["name"] != other.settings["data"]["name"]
    ):
        return "other examples"
    threats = list(map(_threats, (one.settings, other.settings)))
    is_same = len(threats[0]) == len(threats[1]) and all(
        kind == other_kind and math.isclose(size, other_size, rel_tol=0.02)
        for (kind, size), (other_kind, other_size) in zip(*threats, strict=True)
    )
    return None if is_same else "other threats or goals"


def _threats(settings: dict[str, Any]) -> list[tuple[Any, float]]:
    """Each one's kind and size. A ball's is a share of the inputs' own scale, which may differ between the models."""
    reading, goal, found = settings.get("reading", {}), settings.get("goal", {}).get("words"), []
    scale = reading.get("typical_radius") or float(np.ptp(settings["model"]["bounds"] or (0, 1)))
    for threat in settings["threat"].get("threats", [settings["threat"]]):
        kind = {key: value for key, value in threat.items() if key not in ("epsilon", "words", *_FITTED)}
        found.append(((kind, goal), threat.get("epsilon", 0) / (scale if "norm" in threat else 1)))
    return found
