"""Paired differences between audits of the same examples."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtri

from pc_adv.auditing.outcome import Audit
from pc_adv.support.errors import InputError


def compare(audits: Mapping[str, Audit]) -> dict[str, Any]:
    """The `models` and their `pairs`, for finished audits by their models' names.

    Each pair has the first model's robust accuracy minus the second's as `difference`, with its 95% `interval` and
    its `p_value`. `adjusted_p_value` allows for the number of pairs, by Holm's method. The same for clean accuracy
    stands under `clean`.
    """
    if len(audits) < 2:
        raise InputError("A comparison needs at least two models.")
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
    (kind, size), (other_kind, other_size) = map(_threat, (one.settings, other.settings))
    return None if kind == other_kind and math.isclose(size, other_size, rel_tol=0.02) else "other threats or goals"


def _threat(settings: dict[str, Any]) -> tuple[Any, float]:
    """Its kind, and its size. A ball's is a share of the inputs' own scale, which may differ between the models."""
    threat, reading = settings["threat"], settings.get("reading", {})
    scale = reading.get("typical_radius") or float(np.ptp(settings["model"]["bounds"] or (0, 1)))
    kind = {key: value for key, value in threat.items() if key not in ("epsilon", "words", "channels")}
    return (kind, settings.get("goal", {}).get("words")), threat.get("epsilon", 0) / (scale if "norm" in threat else 1)
