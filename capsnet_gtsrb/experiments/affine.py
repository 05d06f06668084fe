"""Section 2 of the paper: what rotation, shift and zoom do to the classifiers."""

from functools import partial
from typing import Any

import numpy as np

from capsnet_gtsrb.data.images import to_inputs, to_levels
from capsnet_gtsrb.data.transforms import affine
from capsnet_gtsrb.experiments.samples import Trial
from capsnet_gtsrb.viewing import BATCH_SIZE, probabilities_of
from pc_adv.data.examples import Examples
from pc_adv.results.descriptions import answer_name
from pc_adv.results.intervals import interval
from pc_adv.victims.victim import Victim

_ARGUMENTS = {"rotation": ("degrees",), "shift": ("right", "down"), "zoom": ("zoom",)}
UNCHANGED = {"rotation": 0.0, "shift": 0.0, "zoom": 1.0}
AMOUNTS = {
    "rotation": (-45.0, -30.0, -15.0, 0.0, 15.0, 30.0, 45.0),
    "shift": (-6.0, -4.0, -2.0, 0.0, 2.0, 4.0, 6.0),
    "zoom": (0.6, 0.7, 0.85, 1.0, 1.2, 1.4, 1.6),
}


def transformed(inputs: np.ndarray, kind: str, amount: float, fill: str) -> np.ndarray:
    """Images in [0, 1] turned anticlockwise by degrees, shifted right and down by pixels, or zoomed; in 8 bits."""
    changes: dict[str, Any] = dict.fromkeys(_ARGUMENTS[kind], amount)
    return to_levels(affine(inputs, **changes, fill=fill))


def views_of(image: np.ndarray, amounts: dict[str, float], fill: str) -> dict[str, np.ndarray]:
    """A uint8 image and its transforms, by title: the columns of Figure 4."""
    inputs = to_inputs(image[None])
    changed = {f"{kind} {amount:g}": transformed(inputs, kind, amount, fill)[0] for kind, amount in amounts.items()}
    return {"original": image} | changed


def classify_views(victim: Victim, views: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """The model's answer to each view."""
    answers, names = probabilities_of(victim, np.stack(list(views.values()))), victim.spec.class_names
    return [
        {"transform": view, "label": label, "name": answer_name(label, names), "probability": float(row[label])}
        for view, row, label in zip(views, answers, answers.argmax(axis=1).tolist(), strict=True)
    ]


def accuracy_curves(trial: Trial, fill: str) -> list[dict[str, Any]]:
    """Each model's accuracy at each of `AMOUNTS`, with its 95% interval."""
    records, rows = trial.open_records(experiment="affine", fill=fill), []
    victims, samples = trial.victims, trial.samples
    points = [(name, kind, amount) for name in victims for kind, amounts in AMOUNTS.items() for amount in amounts]
    keys = [f"{name}/" + ("unchanged" if by == UNCHANGED[kind] else f"{kind}/{by:g}") for name, kind, by in points]
    counts = (partial(_count_right, victims[name], samples[name], kind, amount, fill) for name, kind, amount in points)
    records.fill("Classifying", dict(zip(keys, counts, strict=True)))
    for key, (name, kind, amount) in zip(keys, points, strict=True):
        right, count = records[key], len(samples[name])
        figures = {"examples": count, "accuracy": right / count, "interval": list(interval(right, count))}
        rows.append({"model": name, "transform": kind, "amount": amount, **figures})
    return rows


def _count_right(victim: Victim, examples: Examples, kind: str, amount: float, fill: str) -> int:
    right = 0
    for batch in examples.batches(BATCH_SIZE):
        answers = probabilities_of(victim, transformed(examples.inputs(batch), kind, amount, fill))
        right += int(np.sum(answers.argmax(axis=1) == examples.labels[batch]))
    return right
