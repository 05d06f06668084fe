"""The figures on a model's card."""

import math
from pathlib import Path
from typing import Any

import keras

from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.auditing.outcome import Audit
from pc_adv.core.errors import InputError
from pc_adv.core.evaluation import evaluate
from pc_adv.core.examples import Examples
from pc_adv.core.files import first_difference
from pc_adv.core.results import AUDIT_FILE, Result, interval
from pc_adv.core.threats import NormBall
from pc_adv.core.victims import Victim

ROTATED = ", rotated"  # Ends the name of test data that was turned at random.


def trainable_parameters(model: keras.Model) -> int:
    """The count that the paper's Table 5 gives."""
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def identity(victim: Victim) -> dict[str, Any]:
    """A Keras model's size and hash."""
    return {"parameters": trainable_parameters(victim.model), "sha256": victim.sha256}


def card_figures(
    victim: Victim, test: Examples, attacked: Examples, threat: NormBall, seed: int
) -> tuple[dict[str, Any], Result]:
    """Clean accuracy on `test` and PGD-200 on `attacked`, which is a sample of it, and that attack's result."""
    result = evaluate(victim, attacked, PGD(steps=200), threat, seed=seed)
    clean = result if len(attacked) == len(test) else evaluate(victim, test)
    figures = {
        "clean_accuracy": clean.clean_accuracy,
        "clean_examples": len(test),
        "pgd_accuracy": result.robust_accuracy,
        "pgd_examples": len(attacked),
        "pgd_interval": result.summary()["robust_interval"],
        "pgd_threat": threat.describe(),
    }
    return figures | ({"pgd_attacker": "adaptive"} if victim.defence else {}), result


def with_result(card: dict[str, Any], folder: Path, *, overwrite: bool) -> dict[str, Any]:
    """The card with the figures of the full audit or the PGD-200 in `folder`. Those on rotated data are `rotated_`."""
    audit = Audit.load(folder) if (folder / AUDIT_FILE).exists() else None
    summary = (audit.result if audit else Result.load(folder)).summary()
    if reason := _unfit_for(card, summary["settings"], is_audit=audit is not None):
        raise InputError(f"{folder} does not belong on this card: {reason}.")
    prefix = "rotated_" if summary["settings"]["data"]["name"].endswith(ROTATED) else ""
    kind, count = prefix + ("audit" if audit else "pgd"), summary["examples"]
    if card.get(f"{kind}_examples", 0) >= count and not overwrite:
        raise InputError(
            f"The card's {kind}_accuracy is of {card[f'{kind}_examples']:,} examples, and {folder} has {count:,}. "
            "Pass --overwrite to replace it."
        )
    figures = {f"{kind}_{name}": summary[f"robust_{name}"] for name in ("accuracy", "interval")}
    figures[f"{kind}_examples"] = count
    if audit:
        figures[f"{kind}_warnings"] = [finding.code for finding in audit.warnings]
    if count > card.get(f"{prefix}clean_examples", 0):
        figures |= {f"{prefix}clean_accuracy": summary["clean_accuracy"], f"{prefix}clean_examples": count}
    return card | figures


def _unfit_for(card: dict[str, Any], settings: dict[str, Any], *, is_audit: bool) -> str | None:
    if settings["model"]["sha256"] != card["model"]["sha256"]:
        return "it measured other weights"
    data, test = settings["data"], card["data"]["test"]
    if (data["name"].removesuffix(ROTATED), data["shape"]) != (test["name"], test["shape"]):
        return f"it measured {data['name']} of shape {data['shape']}, not {test['name']} of shape {test['shape']}"
    if settings["threat"] != card.get("pgd_threat"):
        return "its threat is not the card's"
    if settings["model"].get("attacker") == "oblivious" or settings.get("quick"):
        return "an oblivious attack or a quick audit would flatter the model"
    attack = {} if is_audit else {name: value for name, value in settings["attack"].items() if name != "then"}
    difference = attack and first_difference(attack, PGD().describe())
    return "its attack is not the paper's PGD-200" if difference else None


def summary_of(card: dict[str, Any], result: Result) -> dict[str, Any]:
    """The attack's summary, with the card's clean accuracy, which may be of more examples."""
    summary, count = result.summary(), card["clean_examples"]
    accuracy = card["clean_accuracy"]
    clean = {"clean_accuracy": accuracy, "clean_interval": list(interval(round(accuracy * count), count))}
    return summary | clean | {"examples": count, "robust_examples": summary["examples"]}
