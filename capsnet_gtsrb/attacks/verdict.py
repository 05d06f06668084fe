"""What a CapsAttack achieved, judged afresh from the two files that it saved."""

import io
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from capsnet_gtsrb.attacks import perceptibility
from capsnet_gtsrb.attacks.capsattack import CapsAttack, Iterate, Trace, gap
from capsnet_gtsrb.data.images import from_picture, read_image, to_picture, write_image
from capsnet_gtsrb.viewing import probabilities_of
from pc_adv.backend import environment
from pc_adv.results.descriptions import answer_name
from pc_adv.victims.victim import Victim

ORIGINAL_FILE, ADVERSARIAL_FILE = "original.png", "adversarial.png"


def _through_jpeg(quality: int, image: np.ndarray) -> np.ndarray:
    buffer = io.BytesIO()
    to_picture(image).save(buffer, "JPEG", quality=quality)
    return from_picture(Image.open(buffer), image.shape)


def _through_size(scale: float, image: np.ndarray) -> np.ndarray:
    height, width = (max(1, round(scale * side)) for side in image.shape[:2])
    return from_picture(to_picture(from_picture(to_picture(image), (height, width, image.shape[2]))), image.shape)


# What an image may pass through on its way to a model. JPEG has Pillow's default 4:2:0 colour, as cameras do.
CHANNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"JPEG {quality}": partial(_through_jpeg, quality) for quality in (95, 75, 50)},
    **{f"resizing x{scale:g} and back": partial(_through_size, scale) for scale in (2, 0.75)},
}


def survival(victim: Victim, original: np.ndarray, adversarial: np.ndarray, target: int) -> list[dict[str, Any]]:
    """The labels of both images after compression or resizing. The original's shows what the change alone does."""
    rows = []
    for name, change in CHANNELS.items():
        clean, attacked = probabilities_of(victim, np.stack([change(original), change(adversarial)])).argmax(axis=1)
        labels = {"original_label": int(clean), "label": int(attacked)}
        rows.append({"transform": name, **labels, "survives": bool(attacked == target)})
    return rows


def milestones(trace: Trace, d_max: float) -> dict[str, Iterate | None]:
    """The iterates at which the label first changed, the target first won, and D first reached D_MAX."""
    return {
        "first_misclassification": trace.first(lambda iterate: iterate.label != trace.iterates[0].label),
        "first_success": trace.first(lambda iterate: iterate.label == trace.target),
        "at_d_max": trace.first(lambda iterate: iterate.distance >= d_max),
    }


def save_and_judge(folder: Path, victim: Victim, attack: CapsAttack, trace: Trace) -> dict[str, Any]:
    """Write the first and last image into `folder`, read them back, and report on what was read."""
    images = []
    for name, iterate in ((ORIGINAL_FILE, trace.iterates[0]), (ADVERSARIAL_FILE, trace.iterates[-1])):
        write_image(folder / name, iterate.image)
        images.append(read_image(folder / name, iterate.image.shape))
    original, adversarial = images
    before, after = (probabilities_of(victim, image[None])[0] for image in images)
    labels = {"original": int(before.argmax()), "target": trace.target, "final": int(after.argmax())}
    distance = perceptibility.distance(original, adversarial, attack.window)
    return {
        **{f"{role}_label": label for role, label in labels.items()},
        **{f"{role}_name": answer_name(label, victim.spec.class_names) for role, label in labels.items()},
        "original_probability": float(before.max()),
        "final_probability": float(after.max()),
        "success": labels["final"] == trace.target,
        "within_d_max": distance <= attack.d_max,
        "iterations": trace.iterates[-1].iteration,
        "queries": trace.iterates[-1].queries,
        "distance": distance,
        **perceptibility.norms(original, adversarial),
        "gap": gap(after, trace.target),
        "survival": survival(victim, original, adversarial, trace.target),
        **{name: iterate and describe(iterate) for name, iterate in milestones(trace, attack.d_max).items()},
        "history": [describe(iterate) for iterate in trace.iterates],
        "settings": {"model": victim.describe(), "attack": asdict(attack), "versions": environment.versions()},
    }


def describe(iterate: Iterate) -> dict[str, float]:
    """An iterate's figures, without its arrays."""
    return {name: getattr(iterate, name) for name in ("iteration", "label", "gap", "distance", "queries")}
