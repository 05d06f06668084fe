"""Stored settings and figures in words. Importing this does not load TensorFlow."""

from collections.abc import Sequence
from typing import Any

_TITLES = {"cw": "C&W", "simba": "SimBA", "square": "Square", "patches": "Patch search", "evolution": "Evolution"}
_STEPPED_TITLES = {"drop": "Saliency in {} rounds", "add": "Copied points under PGD-{}", "gather": "Gather PGD-{}"}


def describe_threat(threat: dict[str, Any]) -> str:
    if threat.get("kind") == "drop":
        return f"up to {threat['count']} points dropped"
    if threat.get("kind") == "add":
        return f"up to {threat['count']} points added within {threat['epsilon']:.4g} of the cloud"
    return f"{'L-infinity' if threat['norm'] == 'inf' else 'L2'} radius {threat['epsilon']:.4g}"


def attack_name(attack: dict[str, Any]) -> str:
    """Such as "PGD-200"."""
    name = _TITLES.get(attack["name"], attack["name"].upper())
    return _STEPPED_TITLES.get(attack["name"], name + "-{}").format(attack["steps"]) if "steps" in attack else str(name)


def describe_attack(attack: dict[str, Any]) -> str:
    """Its name, and whatever sets it apart from a plain run."""
    if attack["name"] == "gather":
        aim = f"Equation 6, {attack['rounds']} values of beta" if attack["objective"] == "adv" else "the gather loss"
        return f"PGD-{attack['steps']} on {aim}"
    details = {
        f"{attack.get('queries', 0):,} queries": "queries" in attack,
        "momentum": attack.get("momentum") and attack["name"] == "pgd",
        f"{attack.get('rounds')} values of lambda": attack["name"] == "cw",
        f"{attack.get('targets')} targets": attack.get("targets"),
        f"{attack.get('restarts')} starts": attack.get("restarts", 1) > 1,
        f"{attack.get('draws')} draws a gradient": (attack.get("draws") or 1) > 1,
        f"{attack.get('surrogate')} backward pass": attack.get("surrogate"),
        "straight through rounding": attack.get("straight_through"),
    }
    loss = (
        f" on the {attack['loss'].replace('scaled-', 'scaled ').replace('dlr', 'DLR loss')}" if "loss" in attack else ""
    )
    own = ", ".join([attack_name(attack) + loss, *(detail for detail, applies in details.items() if applies)])
    return "; then ".join([own, *map(describe_attack, attack.get("then", ()))])


def describe_attacker(model: dict[str, Any]) -> str | None:
    """What the attacker knew, from a result's description of a model. None if it has no defence."""
    if "defence" not in model:
        return None
    if model["attacker"] == "oblivious":
        return f"The attacker was oblivious: it ignored {model['defence']}, which flatters the defence."
    return f"The attacker was adaptive: it knew of {model['defence']}."


def describe_accuracy(accuracy: float, interval: list[float]) -> str:
    return f"{accuracy:.1%} ({interval[0]:.1%} to {interval[1]:.1%})"


def answer_name(label: int, class_names: Sequence[str] | None) -> str:
    """A class's name, or its number if it has none. A negative label stands for NaN scores."""
    if label < 0:
        return "no answer (NaN)"
    return class_names[label] if class_names and label < len(class_names) else f"class {label}"


def remarks_on(summary: dict[str, Any]) -> list[str]:
    """What a reader of a result's figures must also know: how the data was read, and what NaN and rounding did."""
    settings, remarks = summary["settings"], []
    if reading := settings.get("reading"):
        remarks.append(f"The data is read with {', '.join(filter(None, map(reading.get, ('words', 'class_order'))))}.")
    if summary.get("nan_examples"):
        remarks.append(f"The scores are NaN or infinite on {summary['nan_examples']:,} examples, which count as wrong.")
    if "rounded_accuracy" in summary:
        accuracy = describe_accuracy(summary["rounded_accuracy"], summary["rounded_interval"])
        remarks.append(f"With the attacked images rounded to 8 bits, {accuracy} hold.")
    if settings.get("hides_gradients"):
        remarks.append("Some examples have no gradient, so the figure is weak evidence. An audit says more.")
    return remarks
