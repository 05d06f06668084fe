"""The clouds that a model takes."""

import numpy as np

from pc_adv.support.errors import InputError
from pc_adv.victims.victim import Victim

PAPER_POINTS = 1024


def cloud_shape(victim: Victim) -> tuple[int | None, int]:
    """The point count, None if it is open, and the columns."""
    shape = victim.spec.shape or (None, 3)
    if len(shape) != 2 or (shape[1] or 3) < 3:
        raise InputError(f"The model takes inputs of shape {shape}, which are not clouds, [points, 3].")
    return shape[0], shape[1] or 3


def usual_points(victim: Victim) -> int:
    """The count that the model insists on, or else that it is meant for, or else the paper's."""
    return cloud_shape(victim)[0] or victim.spec.points or PAPER_POINTS


def synthetic_clouds(victim: Victim, count: int, points: int) -> np.ndarray:
    """Flat boxes of points, centred and scaled into the unit sphere, that the model accepts."""
    clouds = np.random.default_rng(0).uniform(-1, 1, (count, points, cloud_shape(victim)[1])).astype(np.float32)
    boxes = (clouds[..., :3] - clouds[..., :3].mean(axis=1, keepdims=True)) * (1, 0.1, 0.5)
    clouds[..., :3] = boxes / np.linalg.norm(boxes, axis=2, keepdims=True).max(axis=1, keepdims=True).clip(1e-9)
    return np.asarray(victim.spec.clip(clouds))
