"""The figures on a model's card."""

import math
from typing import Any

import keras

from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.evaluation import evaluate
from pc_adv.core.examples import Examples
from pc_adv.core.results import Result, interval
from pc_adv.core.threats import NormBall
from pc_adv.core.victims import Victim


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


def summary_of(card: dict[str, Any], result: Result) -> dict[str, Any]:
    """The attack's summary, with the card's clean accuracy, which may be of more examples."""
    summary, count = result.summary(), card["clean_examples"]
    accuracy = card["clean_accuracy"]
    clean = {"clean_accuracy": accuracy, "clean_interval": list(interval(round(accuracy * count), count))}
    return summary | clean | {"examples": count, "robust_examples": summary["examples"]}
