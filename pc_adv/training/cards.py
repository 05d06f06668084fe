"""A model's card: what it is, how it was made, and what has been measured of it."""

import math
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import keras

from pc_adv.attacks.pgd import PGD
from pc_adv.auditing.outcome import load_finished
from pc_adv.backend import environment
from pc_adv.certification.proofs import proven
from pc_adv.data.examples import Examples
from pc_adv.evaluation.run import attack_name, evaluate
from pc_adv.results.checkpoints import CARD_FILE
from pc_adv.results.formats import parsed, write_json
from pc_adv.results.intervals import interval
from pc_adv.results.measurements import AVERAGE, PROOF, ROTATED, Measurement, card_figures
from pc_adv.results.result import Result
from pc_adv.support.errors import InputError
from pc_adv.threats.base import Threat
from pc_adv.victims.adapter import weights_hash
from pc_adv.victims.victim import Victim


def trainable_parameters(model: keras.Model) -> int:
    """The count that the paper's Table 5 gives."""
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def identity(model: keras.Model) -> dict[str, Any]:
    return {"parameters": trainable_parameters(model), "sha256": weights_hash(model.weights)}


def write_card(
    folder: Path, domain: str, network: keras.Model, measurements: Sequence[Measurement], **facts: Any
) -> dict[str, Any]:
    """Store the card, which marks a run as finished. `facts` has at least "model", "recipe", "data" and "terms"."""
    card = {"domain": domain, "model": identity(network) | facts.pop("model"), **card_figures(measurements), **facts}
    card |= {"hardware": environment.hardware(), "versions": environment.versions()}
    card["terms"] = card["terms"] or "Those of the data that it was trained on."
    write_json(folder / CARD_FILE, card)
    return card


def first_measurements(
    victim: Victim, test: Examples, attacked: Examples, threat: Threat, seed: int
) -> tuple[list[Measurement], Result]:
    """Clean accuracy on `test` and PGD-200 on `attacked`, which is a sample of it, and that attack's result."""
    result = evaluate(victim, attacked, PGD(), threat, seed=seed)
    clean = result if len(attacked) == len(test) else evaluate(victim, test)
    return [measurements_in(clean.summary())[0], measurements_in(result.summary())[1]], result


def proof_measurement(victim: Victim, test: Examples, threat: Threat) -> Measurement:
    """The share of `test` that is proven."""
    count = sum(proven(victim, threat, test.inputs(batch), test.labels[batch]).sum() for batch in test.batches(64))
    figures: dict[str, Any] = {"accuracy": count / len(test), "interval": list(interval(int(count), len(test)))}
    return Measurement(threat=threat.describe(), suite=PROOF, sample=_sample(test.describe()), **figures)


def _sample(data: dict[str, Any]) -> dict[str, Any]:
    return {name: data[name] for name in ("name", "examples", "sha256")}


def measurements_in(summary: dict[str, Any]) -> list[Measurement]:
    """The clean figure of a result's or an audit's summary, any that is proven, and last any under attack."""
    settings = summary["settings"]
    sample = _sample(settings["data"])
    clean = Measurement(sample=sample, accuracy=summary["clean_accuracy"], interval=summary["clean_interval"])
    if not settings["threat"]:
        return [clean]
    if "mean_accuracy" in summary:
        mean = {"accuracy": summary["mean_accuracy"], "interval": summary["mean_interval"]}
        return [clean, Measurement(threat=settings["threat"], suite=AVERAGE, sample=sample, **mean)]
    if not (suite := settings.get("suite")):
        suite = {"name": attack_name(settings["attack"]), "version": None}
    robust = Measurement(
        threat=settings["threat"],
        suite=suite["name"],
        version=suite["version"],
        sample=sample,
        accuracy=summary["robust_accuracy"],
        interval=summary["robust_interval"],
        attacker=settings["model"].get("attacker"),
        warnings=[warning["code"] for warning in summary.get("warnings", ())],
    )
    if "certified_accuracy" not in summary:
        return [clean, robust]
    figures = {"accuracy": summary["certified_accuracy"], "interval": summary["certified_interval"]}
    return [clean, Measurement(threat=settings["threat"], suite=PROOF, sample=sample, **figures), robust]


def with_result(card: dict[str, Any], folder: Path, *, overwrite: bool) -> dict[str, Any]:
    """The card with the figures of the audit or the evaluation in `folder`, or of each part of a profile."""
    summary = load_finished(folder).summary()
    if parts := summary["settings"].get("parts"):
        return reduce(lambda own, name: with_result(own, folder / name, overwrite=overwrite), parts, card)
    if reason := _unfit_for(card, summary["settings"]):
        raise InputError(f"{folder} does not belong on this card: {reason}.")
    listed, found = parsed(list[Measurement], card["measurements"], Path(CARD_FILE)), measurements_in(summary)
    for new in found:
        old = next(filter(new.measures_as, listed), None)
        if old is None:
            listed.append(new)
        elif old.sample["examples"] < new.sample["examples"] or (overwrite and new is found[-1]):
            listed[listed.index(old)] = new
        elif new is found[-1]:
            raise InputError(
                f"The card has that figure of {old.sample['examples']:,} examples, and {folder} has "
                f"{new.sample['examples']:,}. Pass `overwrite` to replace it."
            )
    return card | card_figures(listed)


def _unfit_for(card: dict[str, Any], settings: dict[str, Any]) -> str | None:
    model, data, test = settings["model"], settings["data"], card["data"]["test"]
    if model["sha256"] != card["model"]["sha256"] or "defence_settings" in model:
        return "it measured other weights, or these behind another defence"
    if (data["name"].removesuffix(ROTATED), data["shape"]) != (test["name"], test["shape"]):
        return f"it measured {data['name']} of shape {data['shape']}, not {test['name']} of shape {test['shape']}"
    is_lenient = model.get("attacker") == "oblivious" or "goal" in settings
    return "an oblivious or a targeted attack would flatter the model" if is_lenient else None


def summary_of(card: dict[str, Any], result: Result) -> dict[str, Any]:
    """The attack's summary, with the card's clean accuracy, which may be of more examples."""
    summary, clean = result.summary(), {name: card[name] for name in ("clean_accuracy", "clean_interval")}
    if card.get("certified_examples") == card["clean_examples"]:
        clean |= {name: card[name] for name in ("certified_accuracy", "certified_interval")}
    return summary | clean | {"examples": card["clean_examples"], "robust_examples": summary["examples"]}
