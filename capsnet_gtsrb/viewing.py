"""Showing 8-bit images to any victim, whatever its input size and range."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from capsnet_gtsrb.data.images import SIGN_SHAPE, to_inputs
from pc_adv.core.errors import InputError
from pc_adv.core.fast_path import Probes
from pc_adv.core.victims import Victim, as_victim

BATCH_SIZE = 100  # Enough to keep the CapsuleNet's 140 MB of weights busy, and its activations under 1 GB.


def bounded(model: Victim | Callable[..., Any]) -> Victim:
    """The model as a victim, whose inputs lie in [0, 1] unless it says otherwise."""
    return as_victim(model).within((0.0, 1.0))


def image_shape(victim: Victim) -> tuple[int, ...]:
    """The height, width and channels that the model takes. An open axis gets GTSRB's size."""
    shape = victim.input_shape or SIGN_SHAPE
    if len(shape) != 3 or shape[2] not in (None, 1, 3):
        raise InputError(f"The model takes inputs of shape {shape}, which are not images, [height, width, 3 or 1].")
    return tuple(size or usual for size, usual in zip(shape, SIGN_SHAPE, strict=True))


def probabilities_of(victim: Victim, images: np.ndarray) -> np.ndarray:
    """The victim's probabilities, `[images, classes]`, for any number of uint8 images."""
    batches = (images[start : start + BATCH_SIZE] for start in range(0, len(images), BATCH_SIZE))
    return np.concatenate([victim.probabilities(to_inputs(batch, victim.bounds)) for batch in batches])


def probes_of(victim: Victim) -> Probes:
    """The victim's `probe_function`, for a uint8 image and new values in 8-bit levels."""
    probe, scaled = victim.probe_function(BATCH_SIZE), partial(to_inputs, bounds=victim.bounds)
    return lambda image, positions, levels: probe(scaled(image), positions, scaled(levels))
