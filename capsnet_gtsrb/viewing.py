"""Showing 8-bit images to any victim, whatever its input size and range."""

from functools import partial

import numpy as np

from capsnet_gtsrb.data.images import SIGN_SHAPE, to_inputs
from pc_adv import backend
from pc_adv.support.errors import InputError
from pc_adv.victims.abilities import Probes
from pc_adv.victims.victim import AnyModel, Victim, as_victim

BATCH_SIZE = 100  # Enough to keep the CapsuleNet's 140 MB of weights busy, and its activations under 1 GB.


def bounded(model: AnyModel) -> Victim:
    """The model as a victim, whose inputs lie in [0, 1] unless it says otherwise."""
    victim = as_victim(model)
    return victim.declaring(bounds=victim.spec.bounds or (0.0, 1.0))


def image_shape(victim: Victim) -> tuple[int, ...]:
    """The height, width and channels that the model takes. An open axis gets GTSRB's size."""
    shape = victim.spec.shape or SIGN_SHAPE
    if len(shape) != 3 or shape[2] not in (None, 1, 3):
        raise InputError(f"The model takes inputs of shape {shape}, which are not images, [height, width, 3 or 1].")
    return tuple(size or usual for size, usual in zip(shape, SIGN_SHAPE, strict=True))


def probabilities_of(victim: Victim, images: np.ndarray) -> np.ndarray:
    """The victim's probabilities, `[images, classes]`, for any number of uint8 images."""
    batches = (images[start : start + BATCH_SIZE] for start in range(0, len(images), BATCH_SIZE))
    return np.concatenate([victim.probabilities(to_inputs(batch, victim.spec.bounds)) for batch in batches])


def probes_of(victim: Victim) -> Probes:
    """A function to the probabilities for copies of a uint8 image that each have one value replaced by a new level.

    Make it once for each attack: that is when a model with a quicker way to them copies its weights.
    """
    shortcut = None if backend.device_names() or not victim.abilities.probes else victim.abilities.probes()
    scaled = partial(to_inputs, bounds=victim.spec.bounds)

    def probe(image: np.ndarray, positions: np.ndarray, levels: np.ndarray) -> np.ndarray:
        if shortcut:
            return victim.passes.outputs.as_probabilities(shortcut(scaled(image), positions, scaled(levels)))
        answers = []
        for batch in (slice(start, start + BATCH_SIZE) for start in range(0, len(positions), BATCH_SIZE)):
            copies = np.tile(image.ravel(), (len(positions[batch]), 1))
            copies[np.arange(len(copies)), positions[batch]] = levels[batch]
            answers.append(probabilities_of(victim, copies.reshape(-1, *image.shape)))
        return np.concatenate(answers)

    return probe
