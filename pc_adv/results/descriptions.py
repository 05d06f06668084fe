"""Stored settings and figures in words. Importing this does not load TensorFlow."""

from collections.abc import Sequence
from typing import Any


def describe_attack(attack: dict[str, Any]) -> str:
    """Its title, such as "PGD-200", and whatever sets it apart from a plain run."""
    details = {
        f"{attack.get('queries') or 0:,} queries": attack.get("queries"),
        "momentum": attack.get("momentum") and attack["name"] == "pgd",
        f"{attack.get('targets')} targets": attack.get("targets"),
        f"{attack.get('restarts')} restarts": attack.get("restarts") not in (None, 1),
        f"gradients averaged over {attack.get('draws')} passes": attack.get("draws") not in (None, 1),
        f"{attack.get('surrogate')} backward pass": attack.get("surrogate"),
        "straight through rounding": attack.get("straight_through"),
    }
    title = attack["title"]
    if "loss" in attack and " on " not in title:
        title += f" on the {str(attack['loss']).replace('scaled-', 'scaled ').replace('dlr', 'DLR loss')}"
    own = ", ".join([title, *(detail for detail, applies in details.items() if applies)])
    return "; then ".join([own, *map(describe_attack, attack.get("then", ()))])


def describe_attacker(model: dict[str, Any]) -> str | None:
    """What the attacker knew, from a result's description of a model. None if it has no defence."""
    if "defence" not in model:
        return None
    if model["attacker"] == "oblivious":
        return f"The attacker was oblivious: it ignored {model['defence']}, which flatters the defence."
    return f"The attacker was adaptive: it knew of {model['defence']}."


def describe_difference(pair: dict[str, Any]) -> str:
    """A paired difference and its interval, in points."""
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * own for own in (pair["difference"], *pair["interval"])))


def describe_accuracy(accuracy: float, interval: list[float]) -> str:
    return f"{accuracy:.1%} ({interval[0]:.1%} to {interval[1]:.1%})"


def answer_name(label: int, class_names: Sequence[str] | None) -> str:
    """A class's name, or its number if it has none. A negative label stands for NaN scores."""
    if label < 0:
        return "no answer (NaN)"
    return class_names[label] if class_names and label < len(class_names) else f"class {label}"


def remarks_on(summary: dict[str, Any]) -> list[str]:
    """What a reader of a result's figures must also know: how the data was read, and what the attacker knew."""
    settings, remarks = summary["settings"], []
    if reading := settings.get("reading"):
        remarks.append(f"The data is read with {', '.join(filter(None, map(reading.get, ('words', 'class_order'))))}.")
    if settings["threat"] and (attacker := describe_attacker(settings["model"])):
        remarks.append(attacker)
    if (threat := settings["threat"]) and any("norm" not in own for own in threat.get("threats", [threat])):
        remarks.append("Physical threats are simulated on stored data. Nothing was tried on a real object or sensor.")
    if settings["model"].get("is_random"):
        remarks.append("The model is random, so each label is a vote over several passes.")
    if goal := settings.get("goal"):
        remarks.append(f"The attacker had to reach {goal['words']}. Other wrong answers did not count.")
    if summary.get("nan_examples"):
        remarks.append(f"The scores are NaN or infinite on {summary['nan_examples']:,} examples, which count as wrong.")
    if "rounded_accuracy" in summary:
        accuracy = describe_accuracy(summary["rounded_accuracy"], summary["rounded_interval"])
        remarks.append(f"With the attacked images rounded to 8 bits, {accuracy} hold.")
    if settings.get("hides_gradients"):
        remarks.append("Some examples have no gradient, so the figure is weak evidence. An audit says more.")
    return remarks
