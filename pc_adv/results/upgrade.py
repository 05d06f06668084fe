"""From format version 1 to the present one. No other module knows what earlier releases stored."""

from collections.abc import Iterator
from typing import Any

from pc_adv.results.intervals import interval_of

_RECIPE_DEFAULTS = {"precision": "float32", "update": "adam", "smooth": False, "sprint": False, "threat": None}
_RECIPE_DEFAULTS |= {"more_threats": [], "balance": 0.0}
_CLOUD_DEFAULTS = {"doubled_share": 0.0, "mirror": False, "stretch": 0.0, "corrupted": 0.0}
_TITLES = {"patches": "Patch search", "square": "Square", "simba": "SimBA", "evolution": "Evolution"}
_TITLES |= {"drop": "Saliency in {steps} rounds", "add": "Copied points under PGD-{steps}"}
_TITLES |= {"adv": "PGD-{steps} on Equation 6, {rounds} values of beta", "gather": "PGD-{steps} on the gather loss"}
_TITLES |= {"cw": "C&W-{steps} with {rounds} values of lambda"}
_BULK = ("per_example", "cells")


def upgrade(node: Any) -> Any:
    """A file's content, or any part of it. Version 1 does not name its parts, so their keys tell them apart."""
    if isinstance(node, list):
        return list(map(upgrade, node))
    if not isinstance(node, dict):
        return node
    node = {key: value if key in _BULK else upgrade(value) for key, value in node.items()}
    if "schedule" in node and "epsilon" in node:
        defaults = _RECIPE_DEFAULTS | (_CLOUD_DEFAULTS if "coarse_points" in node else {"wide_signs": False})
        return defaults | node | {"objective": "adversarial" if node["epsilon"] else "plain"}
    if node.keys() >= {"norm", "epsilon"} or node.keys() >= {"kind", "count"}:
        return _threat(node)
    if "name" in node and node.keys() & {"steps", "queries"}:
        usual = node["name"].upper() + "-{steps}" * ("steps" in node)
        title = _TITLES.get(node.get("objective", node["name"]), usual).format(**node)
        return {key: value for key, value in node.items() if (key, value) != ("target_rank", None)} | {"title": title}
    if node.keys() >= {"attacks", "curve", "quick"}:
        stages = [{"name": None, "needs_gradient": "steps" in attack} for attack in node["attacks"]]
        suite = {"name": "quick" if node["quick"] else "standard", "version": 1, "stages": stages, "skipped": []}
        node["curve"]["unbounded_radius"] = node["curve"].pop("vast_radius")
        return node | {"suite": suite | {"is_weak": False}}
    if node.keys() >= {"domain", "model", "data"}:
        return node | {"measurements": [*_measurements(node, ""), *_measurements(node, "rotated_")]}
    if "per_example" in node:
        files = ["result.json", *_files_beside(node["settings"])]
        return {"files": files, **node, "per_example": dict(node["per_example"])}
    if "iterates" in node:
        return {"settings": node["settings"], "cells": {str(row["iteration"]): row for row in node["iterates"]}}
    return node | {"suite_version": 1} if node.get("experiment") == "claims" else node


def _threat(old: dict[str, Any]) -> dict[str, Any]:
    if "norm" in old:
        name, title = ("linf", "L-infinity") if old["norm"] == "inf" else ("l2", "L2")
        return {"name": name, **old, "words": f"{title} radius {old['epsilon']:.4g}"}
    change = f"added within {old['epsilon']:.4g} of the cloud" if "epsilon" in old else "dropped"
    return {"name": old.pop("kind"), **old, "words": f"up to {old['count']} points {change}"}


def _measurements(card: dict[str, Any], prefix: str) -> Iterator[dict[str, Any]]:
    for kind, suite, version in (("clean", None, None), ("pgd", "PGD-200", None), ("audit", "standard", 1)):
        if (accuracy := card.get(f"{prefix}{kind}_accuracy")) is not None:
            examples = card[f"{prefix}{kind}_examples"]
            yield {
                "threat": suite and card["pgd_threat"],
                "suite": suite,
                "version": version,
                "sample": {"name": card["data"]["test"]["name"] + (prefix and ", rotated"), "examples": examples},
                "accuracy": accuracy,
                "interval": interval_of(accuracy, examples),
                "attacker": suite and card.get("pgd_attacker"),
                "warnings": card.get(f"{prefix}{kind}_warnings", []),
            }


def _files_beside(settings: dict[str, Any]) -> list[str]:
    if "attacks" in settings:
        others = (f"adversarial-{name}.npy" for name in settings["other_threats"])
        return ["adversarial.npy", "audit.json", "report.html", *others]
    picture = "signs.png" if len(settings["data"]["shape"]) == 3 else "clouds.png"
    return ["adversarial.npy", picture] if settings["attack"] else []
