"""Fitting clouds and threats to the input that a model takes."""

from pathlib import Path

import numpy as np

from pc_adv.core.arrays import allocate
from pc_adv.core.cards import ROTATED
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.terminal import tell
from pc_adv.core.threats import NormBall, norm_ball
from pc_adv.core.victims import Victim
from pc_adv.data.augmentation import rotate_about_y
from pc_adv.data.datasets import load_data
from pc_adv.data.geometry import normalise


def cloud_shape(victim: Victim) -> tuple[int | None, int]:
    """The point count, None if it is open, and the columns of the clouds that a model takes."""
    shape = victim.input_shape or (None, 3)
    if len(shape) != 2 or (shape[1] or 3) < 3:
        raise InputError(f"The model takes inputs of shape {shape}, which are not clouds, [points, 3].")
    return shape[0], shape[1] or 3


def load_for(
    victim: Victim, data: str, *, points: int | None = None, up: str | None = None, variant: str | None = None
) -> Examples:
    """Test data with the model's point count, columns and labels."""
    fixed_points, columns = cloud_shape(victim)
    own_points = None if Path(data).is_file() else victim.points
    examples = load_data(data, points=points or fixed_points or own_points, up=up, variant=variant)
    if points and examples.shape[0] < points:
        tell(f"{data} has only {examples.shape[0]:,} points a cloud, so that many are used.")
    # A function does not say what it takes, so it is given every column that the user stored.
    examples = examples.cropped(slice(None), slice(columns if victim.input_shape else None))
    return examples.relabelled(victim.class_names)


def rotated(examples: Examples, seed: int) -> Examples:
    """Each cloud turned about the vertical by its own random angle."""
    if examples.shape[1] > 3:
        raise InputError("It is unknown how the columns after the third would turn with a cloud. Leave out --rotate.")
    clouds, random = allocate((len(examples), *examples.shape)), np.random.default_rng(seed)
    for batch in examples.batches(256):
        clouds[batch] = rotate_about_y(examples.inputs(batch), random)
    return Examples(clouds, examples.labels, class_names=examples.class_names, name=examples.name + ROTATED)


def synthetic_clouds(victim: Victim, count: int, points: int) -> np.ndarray:
    """Flat boxes of points that the model accepts."""
    clouds = np.random.default_rng(0).uniform(-1, 1, (count, points, cloud_shape(victim)[1])).astype(np.float32)
    clouds[..., :3] = [normalise(cloud[:, :3] * (1, 0.1, 0.5)) for cloud in clouds]
    return np.asarray(victim.clip(clouds))


def coordinate_ball(norm: str, epsilon: float, columns: int) -> NormBall:
    """The ball that moves points, and leaves further columns such as normals alone."""
    return norm_ball(norm, epsilon, channels=3 if columns > 3 else None)
