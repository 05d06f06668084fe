"""Fitting clouds and threats to the input that a model takes."""

import numpy as np

from pc_adv.core.errors import InputError
from pc_adv.core.threats import NormBall, norm_ball
from pc_adv.core.victims import Victim
from pc_adv.data.geometry import normalise


def cloud_shape(victim: Victim) -> tuple[int | None, int]:
    """The point count, None if it is open, and the columns of the clouds that a model takes."""
    shape = victim.input_shape or (None, 3)
    if len(shape) != 2 or (shape[1] or 3) < 3:
        raise InputError(f"The model takes inputs of shape {shape}, which are not clouds, [points, 3].")
    return shape[0], shape[1] or 3


def synthetic_clouds(victim: Victim, count: int, points: int) -> np.ndarray:
    """Flat boxes of points that the model accepts."""
    clouds = np.random.default_rng(0).uniform(-1, 1, (count, points, cloud_shape(victim)[1])).astype(np.float32)
    clouds[..., :3] = [normalise(cloud[:, :3] * (1, 0.1, 0.5)) for cloud in clouds]
    return np.asarray(victim.clip(clouds))


def coordinate_ball(norm: str, epsilon: float, columns: int) -> NormBall:
    """The ball that moves points, and leaves further columns such as normals alone."""
    return norm_ball(norm, epsilon, channels=3 if columns > 3 else None)
